"""The edge gate of `inl-plus`: edges that join nodes too alike in the variant features are variant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.isotonic import isotonic_regression

from inl_scale.environments.feature_gate import FeatureGate
from inl_scale.environments.streamed import TrainingRows, as_matrix
from inl_scale.graph.build import Matrix
from inl_scale.models.fixed_masks import SIMILARITY_BINS
from inl_scale.ops.keys import stream

DRAWS, EDGES_A_DRAW, WIDEST_MIXED = 16, 1 << 12, 512


@dataclass
class EdgeGate:
    reader: np.ndarray  # [features, some]: the variant features
    weights: np.ndarray  # by the cosine of an edge's ends in them


def _features(rows: TrainingRows, nodes: np.ndarray) -> Matrix:
    view = rows.context.view
    return as_matrix(view.features(torch.as_tensor(nodes, device=view.device)))


def _own_draws(rows: TrainingRows, name: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.random.Generator]]:
    """This worker's share of uniformly drawn edges: targets and sources."""
    context = rows.context
    for draw in range(context.group.rank, DRAWS, context.group.size):
        random = stream(context.config.seed, name, draw)
        target, source, _ = context.view.draw_edges(EDGES_A_DRAW, random)
        yield target.cpu().numpy(), source.cpu().numpy(), random


def _places(rows: TrainingRows, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's position among the labelled training nodes, and whether it is one."""
    place = np.searchsorted(rows.context.nodes, nodes).clip(max=rows.count - 1)
    return place, rows.context.nodes[place] == nodes


def _variant_subspace(rows: TrainingRows, table: np.ndarray, gate: FeatureGate) -> np.ndarray:
    """Where no column is variant by itself: the directions in which edges inside an environment agree,
    and edges between environments, which are real, do not."""
    mean, width = np.array(rows.schema.mean), len(gate.gate)
    offsets = np.linalg.qr(gate.offsets.T)[0]
    rest = np.linalg.svd(offsets)[0][:, offsets.shape[1] :]
    covariance = rows.total(lambda _, x, y: x.T @ (x @ rest)).T @ rest / rows.count - np.outer(mean @ rest, mean @ rest)
    values, vectors = np.linalg.eigh(covariance)
    white = rest @ vectors / np.sqrt(values.clip(min=1e-6 * values.max(initial=0) + 1e-30))
    sums, counts = np.zeros((2, width, width)), np.zeros(2)
    for target, source, _ in _own_draws(rows, "subspace"):
        (ours, known), (theirs, also_known) = _places(rows, target), _places(rows, source)
        for inside in (0, 1):
            chosen = known & also_known & ((table[ours] == table[theirs]) == inside)
            one, other = (_features(rows, ends[chosen]) @ np.eye(width) - mean for ends in (target, source))
            sums[inside] += one.T @ other + other.T @ one
            counts[inside] += 2 * chosen.sum()
    between, inside = rows.summed(sums) / rows.summed(counts).clip(min=1)[:, None, None]
    excess, directions = np.linalg.eigh(white.T @ (inside - between) @ white)
    return np.linalg.qr(np.hstack([offsets, white @ directions[:, excess > 0]]))[0]


def _classmates(rows: TrainingRows, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each node, a random training node of its class; of any class if it has none, or many labels."""
    training, labels = rows.context.nodes, rows.labels
    anyone = random.integers(len(training), size=len(nodes))
    if labels.ndim == 2:
        return training[anyone]
    place, known = _places(rows, nodes)
    order, sizes, own = np.argsort(labels, kind="stable"), np.bincount(labels), labels[place]
    return training[np.where(known, order[(sizes.cumsum() - sizes)[own] + random.integers(sizes[own])], anyone)]


def fit_edge_gate(rows: TrainingRows, table: np.ndarray, gate: FeatureGate) -> EdgeGate | None:
    """None if no edge would be cut.

    In the variant features, real edges are as similar as pairs of the same classes are. Where edges are
    more frequent than such pairs, the excess is variant, so the weight is the ratio of the two histograms.
    """
    if not rows.context.view.num_entries or not gate.variant.shape[1]:
        return None
    reader = _variant_subspace(rows, table, gate) if gate.mixed and len(gate.gate) <= WIDEST_MIXED else gate.variant
    center, counts = np.array(rows.schema.mean) @ reader, np.zeros((2, SIMILARITY_BINS))

    def unit(nodes: np.ndarray) -> np.ndarray:
        z = _features(rows, nodes) @ reader - center
        return z / np.linalg.norm(z, axis=1, keepdims=True).clip(min=1e-12)

    for target, source, random in _own_draws(rows, "edge gate"):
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
    return EdgeGate(reader, np.minimum.accumulate(weights)) if 0 < real_share < 0.95 else None
