"""What a chosen model learns from validation last: its calibration, its thresholds, its profile and its rankers."""

from __future__ import annotations

import numpy as np
import torch

from inl_scale.checking.expectation import promised_score
from inl_scale.checking.profile import Profile, Validation
from inl_scale.checking.reading import MOST_ROWS
from inl_scale.graph.manifest import VALID
from inl_scale.graph.stored_features import at_most
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.models.blend import AnyModel, Blend
from inl_scale.tasks.noise import FOLDS, fold_scores, standard_error


def attached_share(model: AnyModel, evaluator: Evaluator, split: str | None, nodes: np.ndarray) -> float | None:
    if not model.reads_labels:
        return None
    reader = model.members[0].model if isinstance(model, Blend) else model
    return float(evaluator.attached(reader, split, at_most(nodes, MOST_ROWS)).double().mean())


def _validation(model: AnyModel, evaluator: Evaluator, predictions: np.ndarray, targets: np.ndarray) -> Validation:
    task = model.schema.task
    return Validation(
        nodes=len(targets),
        score=task.score(predictions, targets),
        error=standard_error(fold_scores(task, predictions, targets), [0.0] * FOLDS) or 0.0,
        promised=promised_score(task, predictions),
        mean=predictions.mean(axis=0).tolist(),
        attached=attached_share(model, evaluator, VALID, evaluator.store.labelled(VALID)),
    )


def finish(saved: SavedModel, evaluator: Evaluator, seed: int, is_member: bool = False) -> None:
    """In place. One worker's figures decide for all."""
    model = saved.model
    store = evaluator.store
    saved.profile = None if is_member else Profile.of(model.schema, store, saved.transductive)
    if store.linked and store.linked.info.predicts_links and not is_member:
        from inl_scale.inference.linked.ranking import fit_rankers  # pandas is slow to import

        group = evaluator.group
        saved.rankers = group.share_object(fit_rankers(store, seed) if group.rank == 0 else {})
    nodes = store.labelled(VALID)
    if not len(nodes):
        return
    targets = model.schema.targets(store, nodes)
    raw = evaluator.predictions(model, VALID)
    task = model.schema.task.as_member() if is_member else model.schema.task
    task = task.calibrated(raw, targets)
    predictions = task.recalibrate(torch.from_numpy(raw).double()).numpy()
    model.schema = model.schema.with_task(evaluator.group.share_object(task.tuned(predictions, targets)))
    if saved.profile:
        saved.profile.validation = _validation(model, evaluator, predictions, targets)
