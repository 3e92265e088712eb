"""What a chosen model learns last: its calibration, its thresholds, and the applications' attachments."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from inl_scale.graph.manifest import VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.models.model import Model
from inl_scale.ops.collectives import Group
from inl_scale.utils import applications


@dataclass
class Validated:
    """A model's calibrated predictions on validation. For a robust model, the nodes are drawn by their weights."""

    model: Model
    predictions: np.ndarray
    targets: np.ndarray


@dataclass
class Fitted:
    """What the callbacks that run after a fit are given. They add to `saved.attachments`."""

    saved: SavedModel
    evaluator: Evaluator
    seed: int
    validated: list[Validated]  # for a pair, of the ordinary model and then of the robust one


def calibrate(
    model: Model, group: Group, raw: np.ndarray, targets: np.ndarray, weight: np.ndarray | None, is_member: bool
) -> Validated:
    """Fit the model's calibration and thresholds in place, from its `raw` predictions on validation."""
    if weight is not None:  # systematic resampling
        rows = np.searchsorted(weight.cumsum() / weight.sum(), (np.arange(len(weight)) + 0.5) / len(weight))
        raw = raw[rows]
        targets = targets[rows]
    task = model.schema.task.as_member() if is_member else model.schema.task
    task = task.calibrated(raw, targets)
    predictions = task.recalibrate(torch.from_numpy(raw).double()).numpy()
    # One worker's figures decide for all.
    model.schema = model.schema.with_task(group.share_object(task.tuned(predictions, targets)))
    return Validated(model, predictions, targets)


def calibrate_exactly(model: Model, evaluator: Evaluator, is_member: bool = False) -> Validated:
    """Calibrate a model on all of validation, with no sampling."""
    targets = model.schema.targets(evaluator.store, evaluator.store.labelled(VALID))
    return calibrate(model, evaluator.group, evaluator.predictions(model, VALID), targets, None, is_member)


def attach(saved: SavedModel, evaluator: Evaluator, seed: int, validated: list[Validated]) -> None:
    """Let the applications add what they need to a finished model."""
    for entry in applications.AFTER_FIT if applications.are_installed() else ():
        applications.load(entry)(Fitted(saved, evaluator, seed, validated))


def finish(saved: SavedModel, evaluator: Evaluator, seed: int, is_member: bool = False) -> None:
    """Calibrate a single model. Unless it is only part of a larger one, it then gets its attachments."""
    validated = [calibrate_exactly(saved.model, evaluator, is_member)] if len(evaluator.store.labelled(VALID)) else []
    if not is_member:
        attach(saved, evaluator, seed, validated)
