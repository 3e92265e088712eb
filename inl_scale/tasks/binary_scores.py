"""Scores and thresholds for binary labels: a binary task, each label, or each class against the rest.

scikit-learn has these scores too, but takes one label at a time, and its checks cost more than its sums.
A validation pass may ask thousands. The tests hold ours to its values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

RANKING_METRICS = ("roc-auc", "average-precision")
_CELLS_AT_ONCE = 1 << 18


class BinaryLabels(NamedTuple):
    """Arrays of [labels, nodes]. A node whose answer is unknown weighs nothing."""

    probability: np.ndarray
    truth: np.ndarray
    weight: np.ndarray


class Ranking(NamedTuple):
    """The same arrays, from the highest probability down. Sums include all of a node's ties."""

    probability: np.ndarray
    positive_weight: np.ndarray
    hits: np.ndarray  # the weight of the positives at or above each node
    false_alarms: np.ndarray  # and of the negatives


def label_groups(labels: int, nodes: int) -> Iterator[np.ndarray]:
    """The numbers of the labels, in groups that are small enough to stay in the cache."""
    size = max(1, _CELLS_AT_ONCE // max(1, nodes))
    return (np.arange(start, min(start + size, labels)) for start in range(0, labels, size))


def _ranked(labels: BinaryLabels) -> Ranking:
    order = np.argsort(-labels.probability, axis=1)
    probability, truth, weight = (np.take_along_axis(each, order, axis=1) for each in np.broadcast_arrays(*labels))
    ends_a_tie = np.diff(probability, axis=1, append=-np.inf) != 0

    def through_each_tie(weights: np.ndarray) -> np.ndarray:
        sums = np.where(ends_a_tie, weights.cumsum(axis=1), np.inf)
        return np.minimum.accumulate(sums[:, ::-1], axis=1)[:, ::-1]

    return Ranking(probability, weight * truth, through_each_tie(weight * truth), through_each_tie(weight * ~truth))


def _ranking_scores(labels: BinaryLabels, metric: str) -> np.ndarray:
    """Return the scores of the labels that have both answers."""
    ranking = _ranked(labels)
    has_both = (ranking.hits[:, -1] > 0) & (ranking.false_alarms[:, -1] > 0)
    _, positive_weight, hits, false_alarms = (each[has_both] for each in ranking)
    if metric == "roc-auc":
        area = np.trapezoid(np.pad(hits, ((0, 0), (1, 0))), np.pad(false_alarms, ((0, 0), (1, 0))))
        return area / (hits[:, -1] * false_alarms[:, -1])
    precision = hits / (hits + false_alarms).clip(min=1e-300)
    return (positive_weight * precision).sum(axis=1) / hits[:, -1]


def mean_ranking_score(groups: Iterable[BinaryLabels], metric: str) -> float | None:
    """Return the mean score over the labels. As in OGB, a label with only one answer here is skipped."""
    scores = np.concatenate([_ranking_scores(labels, metric) for labels in groups])
    return float(scores.mean()) if len(scores) else None


def best_thresholds(groups: Iterable[BinaryLabels], metric: str) -> list[float]:
    """Choose thresholds for accuracy under that metric, for F1 under `f1` and `average-precision`, or for macro-F1."""
    thresholds = []
    for labels in groups:
        probability, _, hits, false_alarms = _ranked(labels)
        rejections = false_alarms[:, -1:] - false_alarms
        errors = hits[:, -1:] - hits + false_alarms
        quality = 2 * hits / (2 * hits + errors).clip(min=1e-300)
        if metric == "accuracy":
            quality = hits + rejections
        elif metric in ("roc-auc", "macro-f1"):
            quality = quality + 2 * rejections / (2 * rejections + errors).clip(min=1e-300)
        following = np.append(probability[:, 1:], probability[:, -1:], axis=1).astype(np.float64)
        is_a_cut = following < probability
        best = np.where(is_a_cut, quality, -1).argmax(axis=1)
        midpoints = ((probability + following) / 2)[np.arange(len(best)), best]
        usable = is_a_cut.any(axis=1) & (hits[:, -1] > 0) & (false_alarms[:, -1] > 0)
        thresholds += np.where(usable, midpoints, 0.5).tolist()
    return thresholds
