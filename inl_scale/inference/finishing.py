"""What a chosen model learns from validation last: its calibration, and then its thresholds."""

from __future__ import annotations

import torch

from inl_scale.graph.manifest import VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel


def finish(saved: SavedModel, evaluator: Evaluator) -> None:
    """In place. One worker's figures decide for all."""
    model = saved.model
    store = evaluator.store
    nodes = store.labelled(VALID)
    if not len(nodes):
        return
    targets = model.schema.targets(store, nodes)
    raw = evaluator.predictions(model, VALID)
    task = model.schema.task.calibrated(raw, targets)
    predictions = task.recalibrate(torch.from_numpy(raw).double()).numpy()
    model.schema = model.schema.with_task(evaluator.group.share_object(task.tuned(predictions, targets)))
