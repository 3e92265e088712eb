"""The score to expect on new nodes, without their labels. Nothing here can see a change in what the label means."""

from __future__ import annotations

import math

import numpy as np

from inl_scale.apps.diagnostics.profile import Validation
from inl_scale.config.tasks import ERROR_METRICS
from inl_scale.ops.keys import stream
from inl_scale.tasks.task import Task

DRAWN_LABELS = 20_000
FEWEST_NODES = 30
UNTRACED = 0.03
UNTRACED_IF_SHIFTED = 0.05
ERRORS_IN_THE_RANGE = 1.28  # standard errors, each way, for 8 times in 10


def promised_score(task: Task, predictions: np.ndarray) -> float | None:
    """The score against labels that are drawn from the predictions themselves."""
    repeated = np.tile(predictions, (max(1, min(DRAWN_LABELS, 10**6 // predictions.shape[1]) // len(predictions)), 1))
    return task.score(repeated, task.drawn_targets(repeated, stream("promised labels")))


def expected_range(
    task: Task, validation: Validation, predictions: np.ndarray, is_shifted: bool, is_apart: bool
) -> list[float]:
    """Around validation's score, moved by half of the change in the promised score.

    The promise tends to overstate a change, so the other half counts as doubt, beside the noise of the two samples
    and what a shift can cost without leaving a trace. For nodes apart from the labels, the range also takes in the
    range around validation's score with the known labels hidden.
    """
    assert validation.score is not None
    promised = promised_score(task, predictions)
    half_change = 0.0 if promised is None or validation.promised is None else (promised - validation.promised) / 2
    is_an_error = task.metric in ERROR_METRICS
    noise = ERRORS_IN_THE_RANGE * validation.error * (1 + validation.nodes / len(predictions)) ** 0.5
    untraced = (UNTRACED_IF_SHIFTED if is_shifted else UNTRACED) * (2 * validation.score if is_an_error else 1)
    half_width = math.hypot(noise, untraced, half_change)
    centre = validation.score + half_change
    lowest = -math.inf if task.metric == "r2" else 0.0
    ends = [centre - half_width, centre + half_width]
    if is_apart and validation.score_apart is not None:
        ends += [end + validation.score_apart - validation.score for end in ends]
    return np.clip([min(ends), max(ends)], lowest, math.inf if is_an_error else 1).tolist()
