"""How much a score owes to the particular nodes that it was taken on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inl_scale.config.tasks import merit
from inl_scale.ops.keys import some_of, stream
from inl_scale.tasks.task import Task

FOLDS = 10
FEWEST_FOR_NOISE = 2000  # nodes
CELLS_FOR_NOISE = 1 << 18


def fold_scores(
    task: Task, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray | None = None
) -> list[float | None]:
    """The score on each of some disjoint parts of the nodes, which are the same for every model."""
    order = stream("folds").permutation(len(targets))
    folds = [rows for rows in np.array_split(order, FOLDS) if len(rows)]
    return [task.score(predictions[rows], targets[rows], None if weight is None else weight[rows]) for rows in folds]


def standard_error(ours: Sequence[float | None], theirs: Sequence[float | None]) -> float | None:
    """Return the standard error of the difference between two models' scores, from their `fold_scores`."""
    gaps = [one - other for one, other in zip(ours, theirs) if one is not None and other is not None]
    return float(np.std(gaps, ddof=1) / len(gaps) ** 0.5) if len(gaps) > 1 else None


def against_chance(task: Task, predictions: np.ndarray, targets: np.ndarray) -> tuple[float | None, bool]:
    """The score of a constant answer, and whether `predictions` beat it by two standard errors."""
    constant = np.broadcast_to(task.constant_answer(), predictions.shape)
    chance = task.score(constant, targets)
    score = task.score(predictions, targets)
    if chance is None or score is None:
        return None, True
    rows = some_of(len(targets), max(FEWEST_FOR_NOISE, CELLS_FOR_NOISE // predictions.shape[1]))
    noise = standard_error(*(fold_scores(task, each[rows], targets[rows]) for each in (predictions, constant)))
    noise = (noise or 0) * (len(rows) / len(targets)) ** 0.5
    return chance, merit(score, task.metric) - merit(chance, task.metric) > 2 * noise
