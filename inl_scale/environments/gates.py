"""The fixed masks of `inl-plus`, from a table of environments and with no training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import chi2
from sklearn.isotonic import isotonic_regression

from inl_scale.environments.mixture import environment_design
from inl_scale.environments.streamed import TrainingRows, as_matrix
from inl_scale.models.fixed_masks import SIMILARITY_BINS
from inl_scale.ops.keys import stream

CLASS_PRECEDENCE = 50  # a column that carries any class signal is kept, and cleaned by projection
MOST_VARIANT_COLUMNS, DRAWN_EDGES, _EDGES_AT_ONCE = 256, 1 << 16, 1 << 12


@dataclass
class FeatureGate:
    gate: np.ndarray  # [features]
    directions: np.ndarray  # [features, few], orthonormal: the environments' offsets that the gate lets through
    variant: np.ndarray  # [features, some]: reads what was gated out


def fit_feature_gate(rows: TrainingRows, table: np.ndarray, count: int) -> FeatureGate:
    """A two-way analysis of variance of each feature, on class and environment."""

    def design(positions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(count)[table[positions]], y])

    gram = rows.total(lambda positions, x, y: design(positions, y).T @ design(positions, y))
    by_environment, by_label = np.split(rows.total(lambda positions, x, y: (x.T @ design(positions, y)).T), [count])
    sizes, inverse = gram.diagonal()[:count], np.linalg.pinv(gram[count:, count:], 1e-10, hermitian=True)
    prior = inverse @ gram[count:, :count]
    within = environment_design(sizes, gram[count:, :count], prior)
    offsets = np.linalg.pinv(within, 1e-9, hermitian=True) @ (by_environment - prior.T @ by_label)

    environment = (offsets * (within @ offsets)).sum(axis=0)  # sums of squares, each given the other factor
    both = (by_label * (inverse @ by_label)).sum(axis=0) + environment
    label = both - (by_environment**2 / sizes.clip(min=1)[:, None]).sum(axis=0)
    squares = rows.count * (np.square(rows.schema.mean) + np.square(rows.schema.deviation))
    noise = np.maximum(squares - both, 1e-6 * squares + 1e-30) / max(1, rows.count - len(gram))
    floor = chi2.isf(0.001, count - 1)
    excess = (environment / noise - floor).clip(min=0)
    signal = (label / noise - chi2.isf(0.01, len(gram) - count - 1)).clip(min=0)
    gate = 1 - excess / (excess + CLASS_PRECEDENCE * signal + floor)

    # Offsets that are only noise are shrunk away first, or real directions would be projected out.
    strength = (environment / noise) ** 2
    values, vectors = np.linalg.eigh(within)
    left = (vectors * values.clip(min=0) ** 0.5).T @ (offsets * gate * strength / (strength + floor**2 / 4))
    mixing, sizes_left, _ = np.linalg.svd(left / noise**0.5, full_matrices=False)
    directions = np.linalg.qr((mixing[:, sizes_left**2 > 2 * floor].T @ left).T)[0]

    dropped = np.sort(np.argsort(gate.round(9), kind="stable")[: min(MOST_VARIANT_COLUMNS, (gate < 0.5).sum())])
    variant = np.zeros((len(gate), len(dropped)))
    variant[dropped, np.arange(len(dropped))] = 1
    return FeatureGate(gate, directions, np.hstack([variant, gate[:, None] * directions]))


def _classmates(rows: TrainingRows, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each node, a random training node of its class; of any class if it has none, or many labels."""
    training, labels = rows.context.nodes, rows.labels
    anyone = random.integers(len(training), size=len(nodes))
    if labels.ndim == 2:
        return training[anyone]
    place = np.searchsorted(training, nodes).clip(max=len(training) - 1)
    order, sizes, own = np.argsort(labels, kind="stable"), np.bincount(labels), labels[place]
    classmate = order[(sizes.cumsum() - sizes)[own] + random.integers(sizes[own])]
    return training[np.where(training[place] == nodes, classmate, anyone)]


def fit_edge_gate(rows: TrainingRows, variant: np.ndarray) -> np.ndarray | None:
    """An edge's weight by the similarity of its ends in the variant features, or None if none would be cut.

    Real edges are as similar there as pairs of the same classes are. Where edges are more frequent
    than such pairs, the excess is variant, so the weight is the ratio of the two histograms.
    """
    view, group = rows.context.view, rows.context.group
    if not view.num_entries or not variant.shape[1]:
        return None
    center, counts = np.array(rows.schema.mean) @ variant, np.zeros((2, SIMILARITY_BINS))

    def unit(nodes: np.ndarray) -> np.ndarray:
        z = as_matrix(view.features(torch.as_tensor(nodes, device=view.device))) @ variant - center
        return z / np.linalg.norm(z, axis=1, keepdims=True).clip(min=1e-12)

    for draw in range(group.rank, DRAWN_EDGES // _EDGES_AT_ONCE, group.size):
        random = stream(rows.context.config.seed, "edge gate", draw)
        target, source, _ = (each.cpu().numpy() for each in view.draw_edges(_EDGES_AT_ONCE, random))
        own = unit(target)
        for histogram, others in zip(counts, (source, _classmates(rows, source, random))):
            place = ((own * unit(others)).sum(axis=1) + 1) / 2 * (SIMILARITY_BINS - 1)
            histogram += np.bincount(place.round().astype(int), minlength=SIMILARITY_BINS)
    edges, pairs = rows.summed(counts)
    low = pairs.cumsum() - pairs < 0.5 * pairs.sum()  # so dissimilar that the edges there are taken as real
    real_share = min(1, edges[low].sum() / pairs[low].sum())
    ratio = np.where(low, 1, real_share * pairs / edges.clip(min=1))
    weights = np.ones(SIMILARITY_BINS)
    weights[edges > 0] = isotonic_regression(
        ratio[edges > 0], sample_weight=edges[edges > 0], y_max=1, increasing=False
    )
    return np.minimum.accumulate(weights) if 0 < real_share < 0.95 else None
