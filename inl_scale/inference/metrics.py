"""Scores, and the decision thresholds behind those that need a yes or a no."""

from __future__ import annotations

import numpy as np
from sklearn import metrics

from inl_scale.graph.schema import Schema

_RANKING = {"roc-auc": metrics.roc_auc_score, "average-precision": metrics.average_precision_score}


def _yes_no_questions(schema: Schema, y: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """(column, rows, truth) for the positive class, for each label, or for each class against the rest."""
    if schema.task == "multilabel":
        return [(index, truth >= 0, truth[truth >= 0] == 1) for index, truth in enumerate(y.T)]
    asked = range(len(schema.classes)) if schema.positive is None else [schema.positive]
    return [(index, np.ones(len(y), bool), y == index) for index in asked]


def decide(schema: Schema, probabilities: np.ndarray) -> np.ndarray:
    """Class numbers, or a 0/1 column for each label."""
    thresholds = np.array(schema.thresholds or [0.5])
    if schema.task == "multilabel":
        return (probabilities >= thresholds).astype(np.int8)
    if schema.positive is None:
        return probabilities.argmax(axis=1)
    return np.where(probabilities[:, schema.positive] >= thresholds, schema.positive, 1 - schema.positive)


def _best_threshold(truth: np.ndarray, p: np.ndarray, metric: str) -> float:
    if truth.all() or not truth.any():
        return 0.5
    order = np.argsort(-p)
    p, hits = p[order].astype(np.float64), truth[order].cumsum()
    said_yes = np.flatnonzero(np.diff(p)) + 1  # a cut can only fall between different values
    if not len(said_yes):
        return 0.5
    count, positives, hits = len(p), hits[-1], hits[said_yes - 1]
    rejections = count - positives - (said_yes - hits)
    quality = hits / (said_yes + positives)  # half of F1
    if metric == "accuracy":
        quality = hits + rejections
    elif metric in ("roc-auc", "macro-f1"):
        quality = quality + rejections / (2 * count - said_yes - positives)
    best = said_yes[quality.argmax()]
    return float(p[best - 1] + p[best]) / 2


def with_thresholds(schema: Schema, probabilities: np.ndarray, y: np.ndarray) -> Schema:
    """The schema, with the thresholds that do best on these (validation) nodes."""
    if schema.task == "multiclass":
        return schema
    found = [
        _best_threshold(truth, probabilities[rows, column], schema.metric)
        for column, rows, truth in _yes_no_questions(schema, y)
    ]
    return schema.model_copy(update={"thresholds": found})


def needs_thresholds(metric: str) -> bool:
    return metric not in _RANKING


def score(
    schema: Schema, probabilities: np.ndarray, y: np.ndarray, metric: str, weight: np.ndarray | None = None
) -> float | None:
    """The metric as a fraction, or None where these labels leave it undefined."""
    weight = np.ones(len(y)) if weight is None else weight
    if metric in _RANKING:  # as in OGB, a label with only one value here is skipped
        scores = [
            _RANKING[metric](truth, probabilities[rows, column], sample_weight=weight[rows])
            for column, rows, truth in _yes_no_questions(schema, y)
            if truth.any() and not truth.all()
        ]
        return float(np.mean(scores)) if scores else None
    decided = decide(schema, probabilities)
    if schema.task == "multilabel":
        if metric == "accuracy":
            return float((weight @ (decided == y)).sum() / (weight @ (y >= 0)).sum())
        hits, claims = 2 * weight @ ((decided == 1) & (y == 1)), weight @ (decided * (y >= 0) + (y == 1))
        return float(
            hits.sum() / max(claims.sum(), 1e-12) if metric == "f1" else np.mean(hits / claims.clip(min=1e-12))
        )
    if metric == "accuracy":
        return float(np.average(decided == y, weights=weight))
    asked = [schema.positive] if metric == "f1" and schema.positive is not None else None
    return float(metrics.f1_score(y, decided, labels=asked, average="macro", sample_weight=weight, zero_division=0))
