"""A graph with the shape of OGB-Proteins, for speed and scale and not for claims about accuracy.

Each species lies on a ring. A node's labels follow its place there, its features hint at the place,
and most of its edges are near it, so that message passing helps. Node numbers are shuffled, so that
no neighbourhood is kinder to the cache than a real one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from inl_scale.apps.datasets.catalog import ProteinsLikeOptions
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.ops.kernels import compiled, mix
from inl_scale.ops.keys import key_of, peers_in, stream

NODES = 132_534
EDGES = 39_561_252
FEATURES = 8
LABELS = 112
SPECIES_SHARES = np.array([0.18, 0.15, 0.13, 0.11, 0.13, 0.12, 0.10, 0.08])
# The optional shortcut: three environments, of which each is usual for a third of the ring.
ENVIRONMENTS = 3
USUAL = 0.9
VARIANT_FEATURES = 32
VARIANT_EDGES = 0.25  # for each real one
_EDGES_AT_ONCE = 1 << 22
_TICKETS = 4


def _apportion(total: int, weights: np.ndarray) -> np.ndarray:
    return np.diff(np.round(weights.cumsum() / weights.sum() * total), prepend=0).astype(np.int64)


@compiled
def _draw_targets(first: int, counts: np.ndarray, tickets: np.ndarray, starts: np.ndarray, key: int) -> np.ndarray:
    """Distinct neighbours from the half of the ring after each node, so that no pair can arise twice."""
    size = (len(starts) - 1) // 2
    out = np.empty(counts.sum(), np.int32)
    taken_by = np.full(size, -1, np.int32)
    done = 0
    state = np.uint64(key)
    for node in range(first, first + len(counts)):
        low = starts[node + 1]
        half = starts[node + 1 + (size - 1) // 2] - starts[node + 1]
        goal = done + counts[node - first]
        while done < goal:
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = mix(state)
            reach = half if bits & np.uint64(3) == 0 else half // 4
            other = tickets[low + (np.int64(bits >> np.uint64(33)) * reach >> 31)]
            if taken_by[other] != node:
                taken_by[other] = node
                out[done] = other
                done += 1
    return out


def _species_edges(members: np.ndarray, wanted: int, seed: int, species: int, with_features: bool) -> Iterator[Edges]:
    size = len(members)
    random = stream(seed, "edges", species)
    weight = random.lognormal(0, 1.1, size).clip(max=25)
    most = int(0.4 * ((size - 1) // 2))
    wanted = min(wanted, size * most // 3)  # a very small scale has no room for the full degree
    counts = _apportion(wanted, weight)
    while (excess := (counts - most).clip(min=0).sum()) > 0:
        counts = counts.clip(max=most)
        counts += _apportion(excess, (most - counts).astype(float))
    held = np.tile(np.ceil(_TICKETS * weight).astype(np.int64), 2)  # twice round, so that a window never wraps
    tickets = np.repeat(np.arange(2 * size, dtype=np.int32) % size, held)
    starts = np.concatenate([[0], held.cumsum()])
    for rows in np.array_split(np.arange(size), wanted // _EDGES_AT_ONCE + 1):
        targets = _draw_targets(rows[0], counts[rows], tickets, starts, key_of(seed, species, int(rows[0])))
        sources = np.repeat(rows, counts[rows])
        edges = Edges(members[sources], members[targets])
        if with_features:
            nearness = np.cos(
                2 * np.pi * ((targets - sources) / size)[:, None] * np.arange(1, FEATURES + 1), dtype=np.float32
            )
            edges.features = nearness + stream(seed, "scores", species, int(rows[0])).standard_normal(
                nearness.shape, np.float32
            )
        yield edges


def _environments(rings: list[np.ndarray], tied: int, seed: int) -> np.ndarray:
    """They follow the labels in the first `tied` species, and are random in the rest."""
    random = stream(seed, "environments")
    environment = random.integers(ENVIRONMENTS, size=sum(map(len, rings)))
    for ring in rings[:tied]:
        usual = np.arange(len(ring)) * ENVIRONMENTS // len(ring)
        other = (usual + random.integers(1, ENVIRONMENTS, len(ring))) % ENVIRONMENTS
        environment[ring] = np.where(random.random(len(ring)) < USUAL, usual, other)
    return environment


def _variant_edges(rings: list[np.ndarray], environment: np.ndarray, options: ProteinsLikeOptions) -> Iterator[Edges]:
    """Between random nodes of one species and one environment."""
    for species, ring in enumerate(rings):
        random = stream(options.seed, "variant edges", species)
        count = round(VARIANT_EDGES * EDGES * options.scale * SPECIES_SHARES[species])
        peers = peers_in(environment[ring])
        for start in range(0, count, _EDGES_AT_ONCE):
            one = random.integers(len(ring), size=min(_EDGES_AT_ONCE, count - start))
            edges = Edges(ring[one], ring[peers(one, random)])
            edges.features = random.standard_normal((len(one), FEATURES), np.float32) if options.edge_features else None
            yield edges


def proteins_like(options: ProteinsLikeOptions, out: Path) -> Store:
    random = stream(options.seed, "nodes")
    count = round(NODES * options.scale)
    sizes = _apportion(count, SPECIES_SHARES)
    species = np.repeat(np.arange(len(sizes)), sizes)
    rings = [random.permutation(np.flatnonzero(species == each)).astype(np.int32) for each in range(len(sizes))]
    x = np.empty((count, FEATURES), np.float32)
    y = np.empty((count, LABELS), np.int8)
    shared = random.normal(size=(FEATURES, LABELS))
    rarity = random.uniform(0.5, 4, LABELS)
    for ring in rings:
        weights = shared + 0.5 * random.normal(size=shared.shape)
        offset = 0.2 * random.normal(size=FEATURES)
        for places in np.array_split(np.arange(len(ring)), len(ring) // (1 << 15) + 1):
            angles = 2 * np.pi * places[:, None] / len(ring) * np.arange(1, FEATURES // 2 + 1)
            latent = np.hstack([np.sin(angles), np.cos(angles)])
            x[ring[places]] = latent + offset + 1.5 * random.normal(size=latent.shape)
            y[ring[places]] = latent @ weights + 1.5 * random.normal(size=(len(places), LABELS)) > rarity
    names = [f"species-{each + 1}" for each in range(len(sizes))]
    roles = {TRAIN: species < 4, VALID: species == 4} | {names[each]: species == each for each in range(5, len(sizes))}
    nodes = Nodes(
        ids=np.arange(count),
        splits=Splits.of(roles, count),
        x=x,
        y=y,
        classes=[f"function_{index}" for index in range(LABELS)],
        domain=species,
        domains=names,
    )
    shares = enumerate(zip(rings, _apportion(round(EDGES * options.scale), SPECIES_SHARES)))
    edges: Iterator[Edges] = (
        chunk
        for each, (ring, wanted) in shares
        for chunk in _species_edges(ring, wanted, options.seed, each, options.edge_features)
    )
    if options.shortcut:
        environment = _environments(rings, 5, options.seed)
        prototypes = random.standard_normal((ENVIRONMENTS, VARIANT_FEATURES), np.float32)
        nodes.x = np.hstack(
            [x, prototypes[environment] + random.standard_normal((count, VARIANT_FEATURES), np.float32)]
        )
        nodes.true_environment = environment
        nodes.invariant_features = np.arange(FEATURES + VARIANT_FEATURES) < FEATURES
        edges = chain(edges, _variant_edges(rings, environment, options))
    scores = [f"score {index}" for index in range(FEATURES * options.edge_features)]
    return write_store(out, nodes, edges, edge_features=scores, metric="roc-auc")
