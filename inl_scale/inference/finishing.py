"""What a chosen model learns last: its calibration, its thresholds, and the applications' attachments."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from inl_scale.graph.manifest import VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.models.model import Model
from inl_scale.utils import applications


@dataclass
class Fitted:
    """What the callbacks that run after a fit are given. They add to `saved.attachments`."""

    saved: SavedModel
    evaluator: Evaluator
    seed: int
    valid_predictions: np.ndarray | None  # calibrated


def calibrate(model: Model, evaluator: Evaluator, is_member: bool = False) -> np.ndarray | None:
    """Fit the model's calibration and thresholds on validation, in place, and return its predictions there."""
    nodes = evaluator.store.labelled(VALID)
    if not len(nodes):
        return None
    targets = model.schema.targets(evaluator.store, nodes)
    raw = evaluator.predictions(model, VALID)
    task = model.schema.task.as_member() if is_member else model.schema.task
    task = task.calibrated(raw, targets)
    predictions = task.recalibrate(torch.from_numpy(raw).double()).numpy()
    # One worker's figures decide for all.
    model.schema = model.schema.with_task(evaluator.group.share_object(task.tuned(predictions, targets)))
    return predictions


def finish(saved: SavedModel, evaluator: Evaluator, seed: int, is_member: bool = False) -> None:
    """Calibrate the model, and let the applications attach what they need, unless it is only part of a larger one."""
    predictions = calibrate(saved.model, evaluator, is_member)
    if applications.are_installed() and not is_member:
        for entry in applications.AFTER_FIT:
            applications.load(entry)(Fitted(saved, evaluator, seed, predictions))
