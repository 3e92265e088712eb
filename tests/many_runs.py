"""Run under torchrun: every training job listed in a JSON file, in one process group."""

import json
import sys
from pathlib import Path

import inl_scale
from inl_scale.graph import view
from inl_scale.inference import subgraph
from inl_scale.invariance import edge_draws

SMALL_CHUNKS = [(view, "CHUNK_EDGES", 2048), (view, "CHUNK_NODES", 128), (subgraph, "NODES_IN_A_PIECE", 400)]


def run(jobs):
    for job in jobs:
        job, whole = dict(job), edge_draws.WHOLE_GRAPH_ENTRIES
        edge_draws.WHOLE_GRAPH_ENTRIES = job.pop("whole_graph_entries", whole)
        inl_scale.train(**job)
        edge_draws.WHOLE_GRAPH_ENTRIES = whole
        inl_scale.predict(job["out"], job["data"], f"{job['out']}.parquet")


if __name__ == "__main__":
    for change in SMALL_CHUNKS:  # so that workers share validation and prediction too
        setattr(*change)
    run(json.loads(Path(sys.argv[1]).read_text()))
