"""The PyG peer's whole epoch beside ours, with its own loader at its best count of workers. It needs pyg-lib.

ENV/bin/python -m benchmarks.peer_epoch --write
"""

import argparse
import time

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

from benchmarks import steps
from benchmarks.common import PROTEINS, markdown, publish, saved, store_of, with_machine
from benchmarks.cores import default_epoch, use_cores
from benchmarks.processes import in_new_process
from harness.pyg_peer import PygPeer
from inl_scale.graph.store import Store
from inl_scale.ops.blocks import Blocks
from inl_scale.utils.machine import usable_cores

TIMED_STEPS = 12


def graph_of(trainer):
    view = trainer.context.view
    nodes = view.all_nodes()
    source = torch.cat([view.incoming(chunk)[1] for chunk in view.chunks(nodes)])
    edge_index = torch.stack([source, torch.repeat_interleave(view.degree.long())])
    tables = {"x": view.features(nodes), "summary": trainer.loader.source.summary, "degree": view.degree.float()}
    # PyG gathers arrays faster than tensors.
    return Data(edge_index=edge_index, **{name: table.numpy() for name, table in tables.items()})


def seconds_a_step(trainer, data, workers):
    """Random environments cost no inference, so each is just the next batch."""
    count = PROTEINS["environments"]
    loader = NeighborLoader(
        data,
        list(PROTEINS["fanout"]),
        input_nodes=torch.from_numpy(trainer.context.nodes),
        batch_size=PROTEINS["batch_size"] // count,
        shuffle=True,
        is_sorted=True,
        num_workers=workers,
        filter_per_worker=True,
    )
    peer = PygPeer(trainer).train()
    batches = iter(loader)

    def inputs():
        batch = next(batches)
        blocks = Blocks.of(batch, batch.n_id, batch.x, batch.degree[: -batch.num_sampled_nodes[-1]], batch.degree)
        blocks.summary = batch.summary
        return blocks, batch.x, batch.edge_index

    marks = []
    for _ in range(2 + TIMED_STEPS):
        peer.step([inputs() for _ in range(count)])
        marks.append(time.perf_counter())
    return (marks[-1] - marks[1]) / TIMED_STEPS


def on_cores(path, cores):
    use_cores(cores)
    store = Store(path)
    trainer, _ = steps.ours(store, None, method="inl", **PROTEINS)
    data = graph_of(trainer)
    by_workers = [len(trainer.plan(1)) * seconds_a_step(trainer, data, workers) for workers in range(cores + 1)]
    return {"peer": by_workers, "ours": default_epoch(store)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    arguments = parser.parse_args()
    path = store_of("proteins-like").path
    rows = [("Cores", "PyG's epoch, s", "Its loader's workers", "Our default epoch, s", "Ratio")]
    for cores in (1, usable_cores()):
        found = saved(f"peer epoch {cores}", lambda cores=cores: in_new_process(on_cores, path, cores))
        best = min(found["peer"])
        ours = found["ours"]
        rows.append((cores, f"{best:.1f}", found["peer"].index(best), f"{ours:.1f}", f"{best / ours:.1f}"))
    publish("performance.md", "peer-epoch", with_machine(markdown(rows)), arguments.write)


if __name__ == "__main__":
    main()
