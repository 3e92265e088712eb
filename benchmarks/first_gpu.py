"""For a first GPU: checks CUDA's results against the CPU's, and times our step beside tuned PyG's.

    python -m benchmarks.first_gpu

It needs no Ray, pytest, compiled extension or download. What it has not begun within --minutes is left out.
"""

import argparse
import itertools
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from benchmarks import steps
from benchmarks.common import PROTEINS, STANDARD, markdown
from harness.trainers import never_waits, take_steps, trainer_for
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group

EXACT = {"dtype": "float64", "dropout": 0, "fanout": (4, 3), "batch_size": 64, "micro_batch": 20, "hidden": 8}
EXACT |= {"method": "inl", "cluster_steps": 2, "penalty": 1.0, "penalty_every": 2}
BACKBONES = ("ensemble", "gcn", "sage", "gat", "gcnii", "gpr", "residual", "edge-gated")
IN_BFLOAT16 = {f"{method}, bfloat16": {"method": method, "precision": "bfloat16"} for method in ("erm", "inl")}


def gives_the_cpus_weights(store, device, **settings):
    weights = []
    for own in (torch.device("cpu"), device):
        trainer = trainer_for(store, Group(device=own), **EXACT | settings)
        trainer.refresh(1)
        take_steps(trainer)
        weights.append(trainer.model.cpu().state_dict())
    torch.testing.assert_close(*weights, atol=1e-7, rtol=0)


def own_loop_gives_the_cpus_gradient(device):
    data = Data(x=torch.randn(50, 4).double(), edge_index=torch.randint(50, (2, 300)), env=torch.arange(50) % 3)
    batch = next(iter(inl_scale.NeighborLoader(data, [3, 3], batch_size=20)))
    model = inl_scale.Masked(GraphSAGE(4, 8, 2, 1), 4).double()
    gradients = []
    for own in ("cpu", device):
        losses = model.to(own)(batch.to(own).x, batch.edge_index)[:20, 0].square()
        penalty = inl_scale.gradient_variance(losses, batch.env[:20], model.parameters())
        gradients.append([each.cpu() for each in torch.autograd.grad(penalty, list(model.parameters()))])
    torch.testing.assert_close(*gradients)


def trains_and_predicts(store, device, folder, **settings):
    out = tempfile.mkdtemp(dir=folder)
    run = inl_scale.train(store, out, device=device.type, epochs=2, quiet=True, **settings)
    on_cpu = inl_scale.evaluate(out, store, device="cpu")["scores"]
    torch.testing.assert_close(run.scores, on_cpu, atol=0.02, rtol=0)


def checks(store, device, folder):
    yield "the public penalty", partial(own_loop_gives_the_cpus_gradient, device)
    for backbone, resident in itertools.product(BACKBONES, (True, False)):
        name = f"{backbone}, with the graph on the {'GPU' if resident else 'host'}"
        yield name, partial(gives_the_cpus_weights, store, device, backbone=backbone, layers=2, resident=resident)
    for backbone in ("gcn", "sage") * (device.type == "cuda"):
        yield f"{backbone} never waits", partial(never_waits, store, device, backbone=backbone)
    for method in ("erm", "irm", "vrex", "groupdro", "eerm", "gil", "inl", "inl-plus"):
        yield method, partial(trains_and_predicts, store, device, folder, method=method)
    for precision in ("tf32", "bfloat16"):
        yield precision, partial(trains_and_predicts, store, device, folder, method="inl", precision=precision)


def timings(store, settings, device, **variants):
    seconds = steps.measure(store, settings, variants, 8, device.type)
    rows = [(name, f"{1000 * value:.1f}") for name, value in seconds.items()]
    print(markdown([("Exact step, without sampling", "ms"), *rows]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries this program")
    parser.add_argument("--minutes", type=float, default=7)
    parser.add_argument("--scale", type=float, default=1, help="of proteins-like")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device: install a CUDA build of torch")
    deadline = time.monotonic() + 60 * arguments.minutes
    device = torch.device("cuda", 0) if arguments.device == "cuda" else torch.device("cpu")
    not_passed = 0
    with tempfile.TemporaryDirectory() as folder:
        small = Store(inl_scale.generate("proteins-like", Path(folder, "small"), scale=0.003, edge_features=True))
        large = Store(inl_scale.generate("proteins-like", Path(folder, "large"), scale=arguments.scale))
        variants = IN_BFLOAT16 if device.type == "cuda" else {}
        jobs = [("proteins-like", partial(timings, large, PROTEINS, device, **variants))]
        jobs += checks(small, device, folder)
        if device.type == "cuda":
            papers = Store(inl_scale.generate("papers-like", Path(folder, "papers"), nodes=1_000_000))
            jobs.append(("the standard shape", partial(timings, papers, STANDARD, device, **variants)))
            jobs.append(("--compile", partial(timings, large, PROTEINS, device, compiled={"compile": True})))
        for name, job in jobs:
            outcome = "left out"
            try:
                if time.monotonic() < deadline:
                    job()
                    outcome = "passed"
            except Exception:
                outcome = f"FAILED\n{traceback.format_exc()}"
            not_passed += outcome != "passed"
            print(f"{name}: {outcome}", flush=True)
    sys.exit(bool(not_passed))


if __name__ == "__main__":
    main()
