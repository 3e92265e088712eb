"""The profile of its training data that a saved model carries."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from inl_scale.apps.auto.blend import Blend
from inl_scale.apps.diagnostics.expectation import promised_score
from inl_scale.apps.diagnostics.profile import Profile, Validation
from inl_scale.graph.manifest import VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import Fitted
from inl_scale.inference.saved import SavedModel
from inl_scale.models.ensemble import Ensemble
from inl_scale.models.model import LocalModel, Model
from inl_scale.ops.keys import at_most
from inl_scale.tasks.noise import FOLDS, fold_scores, standard_error

MOST_PROBED = 2000  # nodes


def attached_share(model: Model, evaluator: Evaluator, split: str | None, nodes: np.ndarray) -> float | None:
    if not model.reads_labels:
        return None
    nodes = at_most(nodes, MOST_PROBED)
    if isinstance(model, Ensemble):
        return float(evaluator.over_subgraphs(model, split, nodes, model.have_labelled_neighbours)[0].mean())
    reader = model.members[0].model if isinstance(model, Blend) else cast(LocalModel, model)
    return float(evaluator.attached(reader, split, nodes).double().mean())


def _cost_of_no_labels(model: Model, evaluator: Evaluator) -> float:
    """Return how the score of some validation nodes changes when all known labels are hidden."""
    nodes = at_most(evaluator.store.labelled(VALID), MOST_PROBED)
    targets = model.schema.targets(evaluator.store, nodes)
    with_labels, without = (
        model.schema.task.score(each.rows(model, VALID, nodes)[0].cpu().numpy(), targets) or 0.0
        for each in (evaluator, replace(evaluator, hides_labels=True))
    )
    return without - with_labels


def _validation(model: Model, evaluator: Evaluator, predictions: np.ndarray, targets: np.ndarray) -> Validation:
    task = model.schema.task
    score = task.score(predictions, targets)
    return Validation(
        nodes=len(targets),
        score=score,
        error=standard_error(fold_scores(task, predictions, targets), [0.0] * FOLDS) or 0.0,
        promised=promised_score(task, predictions),
        mean=predictions.mean(axis=0).tolist(),
        attached=attached_share(model, evaluator, VALID, evaluator.store.labelled(VALID)),
        score_apart=score + _cost_of_no_labels(model, evaluator) if model.reads_labels and score is not None else None,
    )


def attach_profile(fitted: Fitted) -> None:
    saved = fitted.saved
    store = fitted.evaluator.store
    profile = Profile.of(saved.model.schema, store, saved.transductive)
    found = [_validation(each.model, fitted.evaluator, each.predictions, each.targets) for each in fitted.validated]
    profile.validation, profile.robust_validation, *_ = *found, None, None
    saved.attachments["profile"] = profile.model_dump()


def profile_of(saved: SavedModel) -> Profile | None:
    """Return None for an unfinished run, or one of format 1."""
    record = saved.attachments.get("profile")
    return Profile.model_validate(record) if record else None
