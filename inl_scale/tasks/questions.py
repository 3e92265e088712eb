"""Scores and thresholds for one yes-or-no question: a binary task, a label, or a class against the rest.

scikit-learn has these scores too, but its checks on each call cost more than the sums do, and a validation
pass may ask for thousands. The tests hold ours to its values.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

RANKING_METRICS = ("roc-auc", "average-precision")


class Question(NamedTuple):
    probability: np.ndarray
    truth: np.ndarray
    weight: np.ndarray

    @property
    def has_both_answers(self) -> bool:
        return bool(self.truth.any() and not self.truth.all())


class Curve(NamedTuple):
    """For each distinct probability, from the highest: the weight of the nodes at or above it."""

    probability: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray


def curve_of(question: Question) -> Curve:
    order = np.argsort(-question.probability)
    probability = question.probability[order].astype(np.float64)
    weight = question.weight[order]
    positive_weight = weight * question.truth[order]
    last_of_tie = np.append(np.diff(probability) != 0, True)
    true_positives = positive_weight.cumsum()[last_of_tie]
    return Curve(probability[last_of_tie], true_positives, weight.cumsum()[last_of_tie] - true_positives)


def roc_auc(question: Question) -> float:
    _, hits, false_alarms = curve_of(question)
    area = np.trapezoid(np.append(0, hits), np.append(0, false_alarms))
    return float(area / (hits[-1] * false_alarms[-1]))


def average_precision(question: Question) -> float:
    _, hits, false_alarms = curve_of(question)
    precision = hits / (hits + false_alarms).clip(min=1e-300)
    return float(np.diff(hits, prepend=0) @ precision / hits[-1])


def mean_ranking_score(questions: Iterable[Question], metric: str) -> float | None:
    """As in OGB, a question with only one answer here is skipped."""
    measure = roc_auc if metric == "roc-auc" else average_precision
    scores = [measure(question) for question in questions if question.has_both_answers]
    return float(np.mean(scores)) if scores else None


def best_threshold(question: Question, metric: str) -> float:
    """It maximises accuracy under that metric, F1 under `f1` and `average-precision`, and otherwise macro-F1."""
    if not question.has_both_answers:
        return 0.5
    probability, hits, false_alarms = curve_of(question)
    if len(probability) < 2:
        return 0.5
    misses = hits[-1] - hits
    rejections = false_alarms[-1] - false_alarms
    errors = misses + false_alarms
    quality = 2 * hits / (2 * hits + errors)
    if metric == "accuracy":
        quality = hits + rejections
    elif metric in ("roc-auc", "macro-f1"):
        quality = quality + 2 * rejections / (2 * rejections + errors)
    best = quality[:-1].argmax()
    return float(probability[best] + probability[best + 1]) / 2
