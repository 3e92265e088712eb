"""Scoring a model on validation after each epoch, and keeping its best."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np

from inl_scale.config.tasks import merit
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import DivergenceError


@dataclass
class Best:
    score: float | None = None
    epoch: int = 0
    model: bytes = b""
    rose_at: int = 0  # the epoch that first reached this score


class Validator:
    def __init__(self, evaluator: Evaluator, schema: Schema, weight: np.ndarray | None = None) -> None:
        self.evaluator = evaluator
        self.weight = weight
        self.nodes = evaluator.store.labelled(VALID)
        self.targets = schema.targets(evaluator.store, self.nodes)

    def judge(self, trainer: Trainer, epoch: int, best: Best) -> tuple[float | None, Best]:
        """The score, and the best so far. With no validation, that is the last."""
        model = copy.copy(trainer.average.model())
        evaluator = self.evaluator
        # One worker's figures decide for all, so that rounding can never send them different ways.
        share = evaluator.group.share_object
        score = None
        rose_at = epoch
        if len(self.targets):
            tables = evaluator.over_subgraphs(
                model,
                VALID,
                self.nodes,
                lambda part: model.validation_tables(part.view, part.wanted, part.query(model)),
            )
            predictions = model.fit_to_validation(tables, self.targets, self.weight, evaluator.group).cpu().numpy()
            if not np.isfinite(predictions).all():
                raise DivergenceError("the predictions")
            task = model.schema.task
            if task.scores_decisions:
                task = task.tuned(predictions, self.targets)
            score = share(task.score(predictions, self.targets, self.weight))
            if best.score is not None and merit(score, task.metric) < merit(best.score, task.metric):
                return score, best
            if score == best.score:  # the later weights win a tie, but it earns no more patience
                rose_at = best.rose_at or best.epoch
            model.schema = model.schema.with_task(task.tuned(predictions, self.targets))
        saved = SavedModel(
            model=model,
            transductive=evaluator.transductive,
            standardize_domains=False,
            trained_on=evaluator.store.fingerprint,
            environments=trainer.source.distinct_table,
            eval_fanout=evaluator.fanout,
        )
        return score, Best(score, epoch, saved.to_bytes(), rose_at)
