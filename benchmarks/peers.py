"""An ERM step with its sampling, and inference of every node, beside tuned PyG and DGL with GraphBolt.

python -m benchmarks.peers --pyg ENV/bin/python --dgl ENV/bin/python --write

launch/environment.yml and benchmarks/dgl.yml describe the two environments. Times are CPU time on one thread.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import GAT, GIN, GraphSAGE

from benchmarks.common import ROOT, markdown, publish, saved, store_of, with_machine
from benchmarks.peer_common import WARM_STEPS, cpu_seconds
from benchmarks.processes import in_new_process
from harness.trainers import trainer_for
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.loader.plan import step_count
from inl_scale.ops.memory import limited_threads, reuse_freed_memory
from inl_scale.ops.sparse import dense
from inl_scale.training.job import training_conditions
from inl_scale.utils.registry import MODULE, using_model

WIDE = {"hidden": 256, "batch_size": 1024}
SHAPES = {
    "standard": (partial(store_of, "papers-like", nodes=1_000_000), WIDE | {"fanout": (15, 10, 5)}),
    "proteins-like": (partial(store_of, "proteins-like"), WIDE | {"fanout": (25, 10)}),
}
STOCK = {"sage": GraphSAGE, "gin": GIN, "gat": partial(GAT, add_self_loops=False)}
STEPS = 5


def stock_network(layer, settings, inputs, outputs):
    """Return PyG's model with the peer's depth. It has no head, so it does a little less work than the peer."""
    return STOCK[layer](inputs, settings["hidden"], len(settings["fanout"]), outputs, dropout=0.2)


def ours(path, settings, layer):
    reuse_freed_memory()
    store = Store(path)
    model = partial(stock_network, layer, settings) if layer else None
    backbone = {"backbone": MODULE if layer else "sage", "layers": len(settings["fanout"])}
    with limited_threads(1), using_model(model):
        trainer = trainer_for(store, method="erm", **backbone, **settings)
        with training_conditions(trainer.config, trainer.group):
            plan = [step for epoch in range(1, 9) for step in trainer.plan(epoch)][: WARM_STEPS + STEPS]
            seconds = [cpu_seconds(lambda step=step: list(trainer.train([step], 0))) for step in plan]
            rows = partial(Evaluator(store).rows, trainer.model.eval(), None)
            rows(np.arange(1))
            inference = cpu_seconds(lambda: rows(np.arange(store.num_nodes)))
    return {"step": statistics.median(seconds[WARM_STEPS:]), "inference": inference}


@contextmanager
def exported(store):
    """Write the training graph and the whole graph as arrays, and give their folder and the number of outputs."""
    schema = trainer_for(store, method="erm", backbone="sage").model.schema
    training_nodes = store.labelled("train")
    targets = schema.task.targets(store.labels_of(training_nodes))
    y = np.zeros((store.num_nodes, *targets.shape[1:]), np.float32 if targets.ndim == 2 else np.int64)
    y[training_nodes] = targets
    arrays = {"y": y, "training_nodes": training_nodes.astype(np.int64)}
    for prefix, tier in (("training_", store.tier_of("train")), ("", store.last_tier)):
        view = View(store, schema, tier, torch.float32)
        arrays[f"{prefix}indptr"] = np.r_[0, view.degree.numpy().cumsum()]
        arrays[f"{prefix}indices"] = view.incoming(view.all_nodes())[1]
    arrays["x"] = dense(view.features(view.all_nodes()))
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        yield folder, len(schema.task.classes)


def side_by_side(shape, peers, rounds, precision="full", layer=None):
    """Return the median seconds of each contender, which take turns in processes of their own."""
    make_store, settings = SHAPES[shape]
    store = make_store()
    settings = settings | {"precision": precision}
    found = {name: [] for name in ("ours", *peers)}
    with exported(store) as (folder, outputs):
        nodes = len(store.labelled("train"))
        seeds = nodes // step_count(nodes, settings["batch_size"])  # our steps divide an epoch evenly
        job = json.dumps(settings | {"batch_size": seeds, "outputs": outputs, "steps": STEPS, "layer": layer or "sage"})
        for _ in range(rounds):
            found["ours"].append(in_new_process(ours, store.path, settings, layer))
            for name, python in peers.items():
                command = [python, "-m", f"benchmarks.peer_{name}", folder, job]
                found[name].append(json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1]))
    return {
        name: {what: statistics.median(each[what] for each in turns) for what in ("step", "inference")}
        for name, turns in found.items()
    }


def rows_of(title, found):
    for what in ("step", "inference"):
        seconds = [each[what] for each in found.values()]
        yield f"{title}: {what}", *(f"{each:.3g}" for each in seconds), f"{min(seconds[1:]) / seconds[0]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pyg", required=True, help="a Python that has pyg-lib")
    parser.add_argument("--dgl", required=True, help="a Python that has DGL")
    parser.add_argument("--precisions", nargs="+", default=["full", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()

    peers = {"pyg": arguments.pyg, "dgl": arguments.dgl}
    rows = [("CPU seconds", "Ours", "PyG", "DGL", "Speed-up over the faster peer")]
    for shape in ("standard", "proteins-like"):
        for precision in arguments.precisions:
            measure = partial(side_by_side, shape, peers, arguments.rounds, precision)
            rows += rows_of(
                f"{shape}, {'float32' if precision == 'full' else precision}",
                saved(f"peers {shape} {precision}", measure),
            )
    publish("performance.md", "peers", with_machine(markdown(rows)), arguments.write)

    rows = [("CPU seconds", "Ours, under `--model`", "Hand-trimmed PyG", "Speed-up")]
    for layer in STOCK:
        measure = partial(side_by_side, "standard", {"pyg": arguments.pyg}, arguments.rounds, layer=layer)
        rows += rows_of(layer, saved(f"peers stock {layer}", measure))
    publish("performance.md", "stock", markdown(rows), arguments.write)


if __name__ == "__main__":
    main()
