"""The `shift` generator (INL, Section 4.1.1): variant features and edges that follow a class's environment."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA

from inl_scale.apps.datasets.bases import base_graph, random_gnn
from inl_scale.apps.datasets.catalog import ShiftOptions
from inl_scale.apps.datasets.graphs import Graph
from inl_scale.apps.datasets.regions import regions
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.ops.keys import peers_in, stream

WIDTH = 64
HELD_OUT = 0.3
VALIDATION = 0.15
SHRINK = 0.6
_PAIRS_AT_ONCE = 1 << 23

VariantFeatures = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of classes and environments


def draw_environments(
    favoured: np.ndarray, ratio: float, options: ShiftOptions, random: np.random.Generator
) -> np.ndarray:
    count = options.environments
    chance = np.where(np.arange(count) == favoured[:, None] % count, ratio, (1 - ratio) / (count - 1))
    cumulative = (chance * (SHRINK ** np.arange(count) if options.unequal else 1)).cumsum(axis=1)
    return (random.random(len(favoured))[:, None] * cumulative[:, -1:] >= cumulative).sum(axis=1)


def most_alike(x: np.ndarray, existing: sp.csr_matrix, count: int, random: np.random.Generator) -> np.ndarray:
    """The `count` pairs of highest cosine similarity that are not yet edges, a block of rows at a time."""
    unit = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
    pairs = np.empty((2, 0), np.int64)
    scores = np.empty(0)
    step = max(1, _PAIRS_AT_ONCE // len(x))
    for start in range(0, len(x) if count else 0, step):
        block = unit[start : start + step] @ unit[start:].T
        block += 1e-9 * random.random(block.shape)  # equal rows would give all their edges to the first nodes
        block[existing[start : start + step, start:].nonzero()] = -np.inf
        block[np.tril_indices(len(block))] = -np.inf
        found = np.nonzero(block > (scores.min() if len(scores) == count else -np.inf))
        pairs = np.hstack([pairs, np.stack(found) + start])
        scores = np.concatenate([scores, block[found]])
        best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count] if len(scores) else slice(None)
        pairs = pairs[:, best]
        scores = scores[best]
    return pairs


def random_within(
    environment: np.ndarray, existing: sp.csr_matrix, count: int, random: np.random.Generator
) -> np.ndarray:
    """About `count` random pairs that share an environment and are not yet edges."""
    one = random.integers(len(environment), size=count)
    other = peers_in(environment)(one, random)
    return np.stack([one, other])[:, (one != other) & (np.ravel(existing[one, other]) == 0)]


def _calibrated(base: Graph, options: ShiftOptions) -> tuple[np.ndarray, np.ndarray, VariantFeatures]:
    x = base.x if isinstance(base.x, np.ndarray) else base.x.toarray()
    x = PCA(min(WIDTH, *x.shape), random_state=0).fit_transform(x)
    random = stream(options.seed, "variant")
    prototypes = random.normal(size=(options.environments, options.width))

    def variant(y: np.ndarray, environment: np.ndarray) -> np.ndarray:
        own = prototypes[environment]
        noise = random.normal(size=(len(y), options.width))
        if options.noise == "binary":
            return np.sign(own + noise)
        return (np.exp((own + noise) / 2) - 1.28) / 1.04 if options.noise == "skewed" else (own + noise) / 2**0.5

    return x / x.std(), base.y, variant


def _as_published(base: Graph, options: ShiftOptions) -> tuple[np.ndarray, np.ndarray, VariantFeatures]:
    random = stream(options.seed, "variant")
    classes = base.y.max() + 1
    width = base.x.shape[1]
    first = random.normal(size=(classes + options.environments, WIDTH))
    second = random.normal(size=(WIDTH, width))
    x = base.x if isinstance(base.x, np.ndarray) else base.x.toarray()

    def variant(y: np.ndarray, environment: np.ndarray) -> np.ndarray:
        return np.maximum(first[y] + first[classes + environment], 0) @ second * x.std() / WIDTH**0.5

    return x, random_gnn("gcn", base, base.x, classes, random).argmax(axis=1), variant


def shift(options: ShiftOptions, out: Path) -> Store:
    """The store holds a training graph on 70% of the nodes, and a test graph drawn afresh on all of them."""
    base = base_graph(options, stream(options.seed, "base"), out)
    real, y, variant = (_calibrated if options.recipe == "calibrated" else _as_published)(base, options)
    if options.regions:
        return regions(options, real, y, base.adjacency(), out)
    random = stream(options.seed, "shift")
    count = len(base)
    adjacency = base.adjacency()
    held_out = random.permutation(count) < HELD_OUT * count
    kept = np.flatnonzero(~held_out)
    validating = random.permutation(len(kept)) < VALIDATION * len(kept)
    test_law = (
        (y + 1, options.ratio)
        if options.reverse
        else (y, options.ratio if options.lasting else 1 / options.environments)
    )
    features = []
    environments = []
    edges = []
    for first, members, (favoured, ratio) in ((0, kept, (y, options.ratio)), (len(kept), np.arange(count), test_law)):
        environments.append(draw_environments(favoured[members], ratio, options, random))
        made = variant(y[members], environments[-1])
        own = adjacency[members][:, members]
        features.append(np.hstack([real[members], made]) if options.signal in ("both", "features") else real[members])
        pairs = {True: np.stack(sp.triu(own).nonzero())}
        if options.signal in ("both", "edges"):
            link, basis = (most_alike, made) if options.links == "alike" else (random_within, environments[-1])
            pairs[False] = link(basis, own, own.nnz // 2, stream(options.seed, "ties", first))
        edges += [
            Edges(ends[0] + first, ends[1] + first, invariant=np.full(ends.shape[1], flag))
            for flag, ends in pairs.items()
        ]
    x = np.concatenate(features)
    environment = np.concatenate(environments)
    is_real = np.arange(x.shape[1]) < real.shape[1]
    names = [
        f"{'real' if flag else 'variant'}_{index if flag else index - real.shape[1]}"
        for index, flag in enumerate(is_real)
    ]
    if options.rotate:
        x = x @ np.linalg.qr(stream(options.seed, "rotation").normal(size=(x.shape[1],) * 2))[0]
        names = [f"mixed_{index}" for index in range(x.shape[1])]
    members_of = {
        TRAIN: np.flatnonzero(~validating),
        VALID: np.flatnonzero(validating),
        "test": len(kept) + np.flatnonzero(held_out),
    }
    splits = Splits.of(members_of, len(x))
    splits.context_tier = np.full(len(x), splits.tiers["test"])
    nodes = Nodes(
        ids=np.array([*(f"train:{node}" for node in kept), *(f"test:{node}" for node in range(count))]),
        splits=splits,
        x=x,
        features=Features.named(names),
        y=np.concatenate([y[kept], np.where(held_out, y, -1)]),
        classes=[str(each) for each in range(y.max() + 1)],
        true_environment=environment,
        invariant_features=None if options.rotate else is_real,
        domain=environment if options.reveal else None,
        domains=[str(each) for each in range(options.environments)] if options.reveal else (),
    )
    return write_store(out, nodes, edges, metric="accuracy")
