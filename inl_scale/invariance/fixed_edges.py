"""A fixed edge mask, from how edges differ from other pairs of the same classes.

In the variant features, a real edge's ends are no more alike than such a pair's. In the invariant features,
a variant edge's are not. Each gives the chance that an edge is real, and Bayes' rule joins the two.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit

from inl_scale.invariance.components import principal_components
from inl_scale.invariance.fixed_features import FixedFeatures
from inl_scale.invariance.labels import classmates_in
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.samplers import draw_edges
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import Matrix, as_matrix

SIMILARITY_BINS = 101
DRAWS = 16
EDGES_A_DRAW = 1 << 12


@dataclass
class Ends:
    nodes: np.ndarray
    training: Seeds

    def features(self) -> Matrix:
        return as_matrix(self.training.loader.alone(self.nodes).x)

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """Return each node's entry in a table of the labelled training nodes, or -1 if it is not one."""
        labelled = self.training.nodes
        order = self.training.order
        place = order[np.searchsorted(labelled, self.nodes, sorter=order).clip(max=len(labelled) - 1)]
        return np.where(labelled[place] == self.nodes, table[place], -1)


def edge_count(training: Seeds) -> int:
    """Return how many edges there are to draw, each way."""
    degree = training.loader.own_source().graph.degree
    return int(training.label_total(lambda at: np.array([int(degree[training.nodes[at]].sum())]))[0])


def own_draws(training: Seeds) -> Iterator[tuple[Ends, Ends, Ends]]:
    """Yield this worker's edges: one end, the other end, which has a label, and a random node of that class."""
    graph = training.loader.own_source().graph
    classmates = classmates_in(training.labels)
    positions = np.arange(training.count)
    labelled = torch.as_tensor(training.nodes, device=graph.degree.device).long()
    for draw in range(training.group.rank, DRAWS, training.group.size):
        random = stream(training.key, "edge pairs", draw)
        ends = torch.stack(draw_edges(graph, EDGES_A_DRAW, random, labelled)[:2]).cpu().numpy()
        second_is_labelled = Ends(ends[1], training).look_up(positions) >= 0
        ends = np.where(second_is_labelled, ends, ends[::-1])
        labelled_end = Ends(ends[1], training)
        classmate = training.nodes[classmates(labelled_end.look_up(positions), random)]
        yield Ends(ends[0], training), labelled_end, Ends(classmate, training)


WIDEST_MIXED = 512
INVARIANT_COMPONENTS = 64
MOST_REAL = 0.95  # with a larger share of real edges, there is too little to cut to be worth another model
BEYOND_CHANCE = 3  # standard errors


@dataclass
class FixedEdges:
    """Each has two parts: for the variant features, and for the invariant ones."""

    readers: tuple[np.ndarray, np.ndarray]  # [features, some]
    log_odds: np.ndarray  # [2, bins]: of being real, by the cosine of an edge's ends; their sum counts
    center: np.ndarray  # of the features
    real_share: float
    cuts_real_edges: bool  # then the environments are communities of the real graph


def _crossing(table: np.ndarray, one: Ends, other: Ends) -> tuple[np.ndarray, np.ndarray]:
    """Mark the pairs that are known to join two environments, and those known to stay in one."""
    ours = one.look_up(table)
    theirs = other.look_up(table)
    known = (ours >= 0) & (theirs >= 0)
    return known & (ours != theirs), known & (ours == theirs)


def _variant_subspace(training: Seeds, table: np.ndarray, features: FixedFeatures) -> np.ndarray:
    """Return the directions in which edges inside an environment agree, and edges between environments do not."""
    mean = training.mean
    width = len(features.kept_share)
    offsets = np.linalg.qr(features.offsets.T)[0]
    rest = np.linalg.svd(offsets)[0][:, offsets.shape[1] :]
    covariance = training.total(lambda _, x, y: x.T @ (x @ rest)).T @ rest / training.total_count - np.outer(
        mean @ rest, mean @ rest
    )
    values, vectors = np.linalg.eigh(covariance)
    white = rest @ vectors / np.sqrt(values.clip(min=1e-6 * values.max(initial=0) + 1e-30))
    sums = np.zeros((2, width, width))
    counts = np.zeros(2)
    for target, source, _ in own_draws(training):
        one, other = (ends.features() @ np.eye(width) - mean for ends in (target, source))
        for inside, chosen in enumerate(_crossing(table, target, source)):
            sums[inside] += one[chosen].T @ other[chosen]
            counts[inside] += chosen.sum()
    between, inside = training.summed(sums + sums.mT) / training.summed(counts).clip(min=1)[:, None, None]
    excess, directions = np.linalg.eigh(white.T @ (inside - between) @ white)
    return np.linalg.qr(np.hstack([offsets, white @ directions[:, excess > 0]]))[0]


def _similarities(training: Seeds, table: np.ndarray, readers: tuple[np.ndarray, ...]) -> tuple[np.ndarray, float]:
    """[readers, edges or pairs, drawn] bins of cosines, and the share of the pairs that join two environments."""
    mean = training.mean
    crossing = np.zeros(2)
    bins = np.zeros((DRAWS, len(readers), 2, EDGES_A_DRAW), np.int32)
    for own, (target, source, classmate) in zip(bins[training.group.rank :: training.group.size], own_draws(training)):
        features = [ends.features() for ends in (target, source, classmate)]
        crossing += np.sum(_crossing(table, target, classmate), axis=1)
        for places, reader in zip(own, readers):
            z = np.stack([x @ reader for x in features]) - mean @ reader
            z /= np.linalg.norm(z, axis=2, keepdims=True).clip(min=1e-12)
            places[:] = np.rint(((z[0] * z[1:]).sum(axis=2) + 1) / 2 * (SIMILARITY_BINS - 1))
    crossing = training.summed(crossing)
    return np.concatenate(training.summed(bins), axis=-1), crossing[0] / max(1, crossing.sum())


def _cuts_real_edges(chance: np.ndarray, excess: np.ndarray, distinct: int) -> bool:
    """Return whether the edges that would be cut are the more alike in the invariant features."""
    covariance = np.mean((chance - chance.mean()) * excess)
    return bool(-covariance * min(distinct, len(chance)) ** 0.5 > BEYOND_CHANCE * chance.std() * excess.std() + 1e-9)


def _like_pairs(edges: np.ndarray, pairs: np.ndarray, lowest: float) -> tuple[np.ndarray, float]:
    """The bins that hold the `lowest` share of the pairs, and how frequent edges are there beside pairs."""
    low = pairs.cumsum() - pairs < lowest * pairs.sum()
    return low, min(1.0, edges[low].sum() / pairs[low].sum())


def _monotone(chance: np.ndarray, edges: np.ndarray, increasing: bool) -> np.ndarray:
    from sklearn.isotonic import isotonic_regression  # slow to import, and other methods have no need of it

    seen = np.flatnonzero(edges)
    fitted = isotonic_regression(chance[seen], sample_weight=edges[seen], increasing=increasing)
    return np.interp(np.arange(len(edges)), seen, fitted)


def fit_fixed_edges(training: Seeds, table: np.ndarray, features: FixedFeatures) -> FixedEdges | None:
    """Fit the fixed edge mask, or return None if no edge would be cut."""
    if not edge_count(training) or not features.variant.shape[1]:
        return None
    variant = features.variant
    removed = features.directions
    if features.mixed and len(features.kept_share) <= WIDEST_MIXED:
        variant = removed = _variant_subspace(training, table, features)
    readers = variant, principal_components(training, INVARIANT_COMPONENTS, features.kept_share, removed)
    readers = training.group.share_object(readers)  # their signs may differ among processors
    bins, crossing = _similarities(training, table, readers)
    variant_counts, invariant_counts = np.apply_along_axis(np.bincount, -1, bins, minlength=SIMILARITY_BINS)

    # Edges between environments are real. So real_share = edges / pairs where the variant features differ most.
    edges, pairs = variant_counts
    unlike, real_share = _like_pairs(edges, pairs, np.clip(crossing, 0.1, 0.5))
    if not 0 < real_share < MOST_REAL:
        return None
    # P(real | variant cosine) = real_share * pairs / edges
    by_variant = np.where(unlike, 1, real_share * pairs / edges.clip(min=1))
    by_variant = _monotone(by_variant, edges, increasing=False)

    # P(real | invariant cosine) = 1 - variant_share * pairs / edges
    edges, pairs = invariant_counts
    variant_share = min(1 - real_share, _like_pairs(edges, pairs, 0.25)[1])
    by_invariant = _monotone(1 - variant_share * pairs / edges.clip(min=1), edges, increasing=True)

    # Bayes: the log-odds add, less the prior's. Unlike ends are weak evidence, since real edges have them too.
    log_odds = [logit(by_variant.clip(1e-4, 1 - 1e-4)), logit(by_invariant.clip(0.05, 0.95)) - logit(real_share)]
    (variant_bin, _), (edge_bin, pair_bin) = bins
    cuts_real = _cuts_real_edges(by_variant[variant_bin], edge_bin - pair_bin, edge_count(training) // 2)
    return FixedEdges(readers, np.stack(log_odds), training.mean, float(real_share), cuts_real)
