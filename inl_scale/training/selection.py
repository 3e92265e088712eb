"""Each candidate model's best epoch on validation, and the choice among candidates."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field

import numpy as np

from inl_scale.config import Config
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.tasks.noise import fold_scores, standard_error
from inl_scale.training.learner import Learner


@dataclass
class Best:
    epoch: int = 0
    score: float | None = None
    by_fold: list[float | None] = field(default_factory=list)
    model: bytes = b""

    def is_stale(self, epochs_done: int, config: Config) -> bool:
        return epochs_done - self.epoch >= (config.patience or math.inf)


class Validator:
    def __init__(self, evaluator: Evaluator, schema: Schema, weight: np.ndarray | None, by_fold: bool) -> None:
        self.evaluator = evaluator
        self.weight = weight
        self.y = schema.targets(evaluator.store, evaluator.store.labelled(VALID))
        self.by_fold = by_fold

    def judge(self, learner: Learner, epoch: int, best: Best) -> tuple[float | None, Best]:
        """The score (NaN if predictions are not finite), and the best so far: with no validation, the last."""
        model = copy.copy(learner.model)
        y = self.y
        evaluator = self.evaluator
        valid = None
        by_fold = []
        if len(y):
            probabilities = evaluator.probabilities(model, VALID)
            if not np.isfinite(probabilities).all():
                return math.nan, best
            task = model.schema.task
            if task.scores_decisions:
                task = task.tuned(probabilities, y)
            # One worker's figures decide for all, so that rounding can never send them different ways.
            valid = evaluator.group.share_object(task.score(probabilities, y, self.weight))
            if best.score is not None and valid <= best.score:
                return valid, best
            if self.by_fold:
                by_fold = evaluator.group.share_object(fold_scores(task, probabilities, y, self.weight))
            model.schema = model.schema.with_task(task.tuned(probabilities, y))
        saved = SavedModel(
            model,
            evaluator.transductive,
            evaluator.standardize_domains,
            evaluator.store.fingerprint,
            learner.environments,
        )
        return valid, Best(epoch, valid, by_fold, saved.to_bytes())


def _clearly_better(one: Best, other: Best) -> bool:
    """By more than one standard error."""
    noise = standard_error(one.by_fold, other.by_fold)
    if noise is None or one.score is None or other.score is None:
        return False
    return one.score - other.score > noise


def choose_strength(bests: dict[str, Best], shortcut: bool) -> str:
    """The weakest gating that none clearly beats; or the strongest, where validation holds a shortcut.

    Reweighting a node does not reweight its neighbours, through whom the shortcut still works. So such
    validation favours the ungated model, and a tie must not go to it.
    """
    names = list(bests)[:: -1 if shortcut else 1]
    unbeaten = (name for name in names if not any(_clearly_better(other, bests[name]) for other in bests.values()))
    return next(unbeaten)
