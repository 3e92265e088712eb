"""Small graphs, and ways to compare what was trained on them."""

import json
import re

import numpy as np
import scipy.sparse as sp
import torch
from safetensors.torch import load_file

from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.splits import Splits
from inl_scale.methods.table import METHODS


def toy_parts(
    count=90, features=6, classes=3, *, multilabel=False, sparse=False, weighted=False, regression=False, seed=0
):
    """Node 0 is a hub and node 1 has no edges. The first 60% train, and the next 20% validate."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % classes
    x = random.normal(size=(count, features)) + random.normal(size=(classes, features))[y]
    if sparse:
        x = sp.csr_matrix(x * (random.random(x.shape) < 0.05))
    if multilabel:
        y = np.where(random.random((count, classes)) < 0.1, -1, np.eye(classes)[y]).astype(np.int8)
    ends = np.hstack(
        [random.integers(count, size=(2, 3 * count)), [np.zeros(count // 2, int), np.arange(0, count - 1, 2)]]
    )
    ends[1, : 2 * count] += (ends[0, : 2 * count] - ends[1, : 2 * count]) % classes  # most edges stay in a class
    ends = ends[:, (ends < count).all(axis=0)]
    ends = ends[:, (ends != 1).all(axis=0)]
    parts = np.split(np.arange(count), [int(0.6 * count), int(0.8 * count)])
    nodes = Nodes(
        ids=np.array([f"n{index}" for index in range(count)]),
        splits=Splits.of(dict(zip(("train", "valid", "test"), parts)), count),
        x=x,
        y=y,
        classes=[f"c{index}" for index in range(classes)],
        domain=random.choice(3, count, p=[0.5, 0.3, 0.2]),
        domains=["a", "b", "c"],
    )
    if regression:
        nodes.y = np.where(random.random(count) < 0.1, np.nan, 10.0 * y - 15 + random.normal(size=count))
        nodes.classes = []
    return nodes, Edges(*ends, weight=random.uniform(0.2, 3, ends.shape[1]) if weighted else None)


def shifted_parts(count, shortcut_in_validation=True, multilabel=False, tied=0.8):
    """Eight more features, and more edges, follow an environment that mostly equals the class until the test set."""
    (nodes, edges), random = toy_parts(count, multilabel=multilabel), np.random.default_rng(1)
    follows = (random.random(count) < tied) & (np.arange(count) < (0.8 if shortcut_in_validation else 0.6) * count)
    nodes.domain = np.where(follows, np.arange(count) % 3, random.integers(3, size=count))
    variant = 3 * np.tile(np.eye(3), 3)[nodes.domain, :8] + random.normal(size=(count, 8))
    nodes.x, order = np.hstack([nodes.x, variant]), np.lexsort((random.random(count), nodes.domain))
    return nodes, [edges, *(Edges(order[:-gap], order[gap:]) for gap in (1, 2, 3))]


def shifted_store(path, count=400):
    return write_store(path, *shifted_parts(count))


def toy_store(path, directed=False, edge_features=False, **options):
    nodes, edges = toy_parts(**options)
    edges.features = np.stack([np.sin(edges.source * edges.target), (edges.source + edges.target) % 3], axis=1)
    return write_store(path, nodes, [edges], directed=directed, edge_features=["a", "b"] * edge_features)


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def last_checkpoint(run):
    return sorted((run / "checkpoints").glob("step-*"))[-1]


AS_BYTES = "model_file|optimization"


def assert_same_run(ours, theirs, tolerance=1e-8):
    """The kept model, and every tensor of the last checkpoint: all networks, optimisers and the table."""
    for find in (lambda run: run / "model.safetensors", last_checkpoint):
        left, right = (
            {name: value for name, value in load_file(find(run)).items() if not re.search(AS_BYTES, name)}
            for run in (ours, theirs)
        )
        torch.testing.assert_close(left, right, atol=tolerance, rtol=0)
    assert [line["epoch"] for line in history(ours)] == list(range(1, len(history(theirs)) + 1))


NETWORK_METHODS = [name for name, method in METHODS.items() if not method.fitter]


def village_parts(count=1200, classes=3, seed=0, **options):
    """Features say little, and nodes of one class form small cliques. The splits are at random."""
    (nodes, _), random = toy_parts(count, classes=classes, seed=seed, **options), np.random.default_rng(seed)
    nodes.x = 0.15 * nodes.x + random.normal(size=nodes.x.shape)
    order = np.lexsort((random.random(count), np.arange(count) % classes))
    return nodes, [Edges(order[:-gap], order[gap:]) for gap in (1, 2)]
