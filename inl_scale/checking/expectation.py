"""The score to expect on new nodes, without their labels. Nothing here can see a change in what the label means."""

from __future__ import annotations

import numpy as np

from inl_scale.checking.profile import Validation
from inl_scale.ops.keys import stream
from inl_scale.tasks.settings import ERROR_METRICS
from inl_scale.tasks.task import Task

DRAWN_LABELS = 20_000
FEWEST_NODES = 30
FEWEST_PAIRS = 100
ERRORS_IN_THE_RANGE = 1.28  # standard errors, each way, for 8 times in 10


def promised_score(task: Task, predictions: np.ndarray) -> float | None:
    """The score against labels that are drawn from the predictions themselves."""
    repeated = np.tile(predictions, (max(1, min(DRAWN_LABELS, 10**6 // predictions.shape[1]) // len(predictions)), 1))
    return task.score(repeated, task.drawn_targets(repeated, stream("promised labels")))


def expected_range(task: Task, validation: Validation, predictions: np.ndarray, shift: float) -> list[float]:
    """`shift` is that of the most shifted column, from 0 to 1."""
    assert validation.score is not None
    promised = promised_score(task, predictions)
    change = 0.0 if promised is None or validation.promised is None else promised - validation.promised
    centre = validation.score + change
    noise = validation.error * (1 + validation.nodes / len(predictions)) ** 0.5
    unit = validation.score if task.metric in ERROR_METRICS else 1
    half_width = ERRORS_IN_THE_RANGE * noise + 0.1 * unit * shift
    return [centre - half_width, centre + half_width]
