"""The edge gate of `inl-plus`, from how edges differ from other pairs of the same classes.

In the variant features, a real edge's ends are no more alike than such a pair's. In the invariant features,
a variant edge's are not. Each gives the chance that an edge is real, and Bayes' rule joins the two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from inl_scale.invariance.components import principal_components
from inl_scale.invariance.seeds import Seeds
from inl_scale.methods.inl_plus.edge_pairs import DRAWS, EDGES_A_DRAW, Ends, edge_count, own_draws
from inl_scale.methods.inl_plus.feature_gate import FeatureGate
from inl_scale.models.fixed_masks import SIMILARITY_BINS

WIDEST_MIXED = 512
INVARIANT_COMPONENTS = 64
MOST_REAL = 0.95  # with a larger share of real edges, there is too little to cut to be worth another model
BEYOND_CHANCE = 3  # standard errors


@dataclass
class EdgeGate:
    """Each has two parts: for the variant features, and for the invariant ones."""

    readers: tuple[np.ndarray, np.ndarray]  # [features, some]
    log_odds: np.ndarray  # [2, bins]: of being real, by the cosine of an edge's ends; their sum counts
    center: np.ndarray  # of the features
    real_share: float
    cuts_real_edges: bool  # then the environments are communities of the real graph


def _crossing(table: np.ndarray, one: Ends, other: Ends) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs are known to join two environments, and which to stay in one."""
    ours = one.look_up(table)
    theirs = other.look_up(table)
    known = (ours >= 0) & (theirs >= 0)
    return known & (ours != theirs), known & (ours == theirs)


def _variant_subspace(training: Seeds, table: np.ndarray, gate: FeatureGate) -> np.ndarray:
    """Where no column is variant by itself: the directions in which edges inside an environment agree,
    and edges between environments, which are real, do not."""
    mean = training.mean
    width = len(gate.kept_share)
    offsets = np.linalg.qr(gate.offsets.T)[0]
    rest = np.linalg.svd(offsets)[0][:, offsets.shape[1] :]
    covariance = training.total(lambda _, x, y: x.T @ (x @ rest)).T @ rest / training.count - np.outer(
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
    """Whether the edges with less chance of being real are the more alike in the invariant features."""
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


def fit_edge_gate(training: Seeds, table: np.ndarray, gate: FeatureGate) -> EdgeGate | None:
    """None if no edge would be cut."""
    if not edge_count(training) or not gate.variant.shape[1]:
        return None
    variant = gate.variant
    removed = gate.directions
    if gate.mixed and len(gate.kept_share) <= WIDEST_MIXED:
        variant = removed = _variant_subspace(training, table, gate)
    readers = variant, principal_components(training, INVARIANT_COMPONENTS, gate.kept_share, removed)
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
    return EdgeGate(readers, np.stack(log_odds), training.mean, float(real_share), cuts_real)
