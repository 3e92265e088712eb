"""Validation apart from the labelled nodes, for a graph whose own validation nodes lie among them.

Whole communities of the training and validation nodes are held out, and the edges to them are cut. They then stand
to the rest as a new region, school or species would.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from inl_scale.config.tasks import TaskSettings
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import at_most
from inl_scale.ops.keys import stream
from inl_scale.tasks.table import task_storing
from inl_scale.utils.errors import InputError

COMMUNITIES = 48
SMALLEST_COMMUNITY = 20
HELD_OUT_SHARE = 0.3
REFINING_ROUNDS = 40
RESOLUTION = 4  # of modularity: over 1, it keeps the communities small
MOST_ENTRIES = 4_000_000  # a larger graph is stood in for by a random part of its nodes
MOST_NODES = 200_000


def visible_part(store: Store, tier: int) -> tuple[np.ndarray, sp.csr_matrix]:
    """Some nodes, and the adjacency among them, whose values are the entries in the store, from 1."""
    adjacency = store.adjacency
    count = store.manifest.tier_sizes[tier]
    share = min(1.0, MOST_ENTRIES / max(1, adjacency.degree[tier, :count].sum())) ** 0.5
    nodes = at_most(np.arange(count), min(MOST_NODES, round(share * count)))
    degree = adjacency.degree[tier, nodes]
    bounds = np.concatenate([[0], degree.cumsum()])
    entries = np.repeat(adjacency.indptr[nodes] - bounds[:-1], degree) + np.arange(bounds[-1])
    return nodes, sp.csr_matrix((entries + 1, adjacency.indices[entries], bounds), (len(nodes), count))[:, nodes]


def _communities(adjacency: sp.csr_matrix, random: np.random.Generator) -> np.ndarray:
    """Regions that grow from random nodes, and then trade nodes along their borders so that few edges cross."""
    graph = ((adjacency + adjacency.T) > 0).astype(np.float32).tocsr()
    size = graph.shape[0]
    count = int(np.clip(size // SMALLEST_COMMUNITY, 3, COMMUNITIES))
    centres = random.choice(size, min(count, size), replace=False)
    _, _, nearest = csgraph.dijkstra(graph, indices=centres, unweighted=True, min_only=True, return_predecessors=True)
    component = csgraph.connected_components(graph)[1]
    community = np.where(nearest < 0, component % count, np.searchsorted(np.sort(centres), nearest))
    degree = graph.getnnz(axis=1)
    for _ in range(REFINING_ROUNDS):
        # A node's gain in modularity from joining each. Only some move at once, or neighbours would swap for ever.
        moving = np.flatnonzero((random.random(size) < 0.3) & (degree > 0))
        members = sp.csr_matrix((np.ones(size, np.float32), (np.arange(size), community)), (size, count))
        shares = np.bincount(community, degree, count) / max(1, degree.sum())
        gain = (graph[moving] @ members).toarray() - RESOLUTION * degree[moving, None] * shares
        community[moving] = gain.argmax(axis=1)
    return community


def some_communities(adjacency: sp.csr_matrix, seed: int) -> np.ndarray:
    """A mask of the nodes in some communities."""
    random = stream(seed, "communities")
    community = _communities(adjacency, random)
    sizes = np.bincount(community)
    order = random.permutation(len(sizes))
    held_out = []
    room = HELD_OUT_SHARE * len(community)
    for each in order:
        if sizes[each] <= room + 0.05 * len(community) and room > 0:
            held_out.append(each)
            room -= sizes[each]
    return np.isin(community, held_out)


def _last_of_their_class(labels: np.ndarray, usable: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """A mask of the nodes of any class that training would otherwise lose."""
    classes = task_storing(labels).groupings(labels)[0]
    return usable & ~np.isin(classes, classes[usable & ~held_out])


def with_communities_held_out(store: Store, out: Path, seed: int) -> Store:
    """A store of what validation may see, whose own 'valid' split is the held-out communities."""
    tier = store.tier_of(VALID)
    nodes, adjacency = visible_part(store, tier)
    held_out = some_communities(adjacency, seed)
    usable = np.isin(nodes, np.concatenate([store.labelled(TRAIN), store.labelled(VALID)]))
    if store.labels.ndim == 1 and store.manifest.classes:  # a class that only validation has would be a new output
        usable &= np.isin(store.labels[nodes], store.labels[store.labelled(TRAIN)])
    held_out &= ~_last_of_their_class(store.labels[nodes], usable, held_out)
    member_of = np.where(usable, held_out, -1).astype(np.int16)
    edges = adjacency.tocoo()
    uncut = held_out[edges.row] == held_out[edges.col]
    carried = (store.adjacency.weight, store.adjacency.edge_attr)
    weight, edge_attr = (None if each is None else each[edges.data[uncut] - 1] for each in carried)
    parts = Nodes(
        ids=store.ids.take(nodes).combine_chunks(),
        splits=Splits(member_of, {TRAIN: 0, VALID: 1}, context_tier=held_out),
        y=store.labels[nodes],
        classes=store.manifest.classes,
        x=store.features.rows(nodes, tier),
        features=store.manifest.features,
    )
    manifest = store.manifest
    return write_store(
        out,
        parts,
        [Edges(edges.col[uncut], edges.row[uncut], weight, features=edge_attr)],
        edge_features=manifest.edge_attr,
        directed=manifest.directed,
        metric=manifest.metric,
        positive=manifest.positive,
        origin=manifest.origin,
    )


def can_stand_in(communities: Store, schema: Schema) -> bool:
    """Whether its models have the same outputs as those of the whole graph, and its validation a score."""
    training = communities.labelled(TRAIN)
    valid = communities.labelled(VALID)
    if not len(training) or not len(valid):
        return False
    try:
        task = type(schema.task).fit(communities.labels_of(training), TaskSettings())
    except InputError:
        return False
    outputs = np.zeros((len(valid), len(task.classes)))
    is_scored = task.classes == schema.task.classes
    return is_scored and schema.task.score(outputs, schema.targets(communities, valid)) is not None
