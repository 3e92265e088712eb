"""Scoring a model on validation after each epoch, and keeping its best."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from inl_scale.config.tasks import ERROR_METRICS, merit
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.loader.neighbor_loader import NeighborLoader
from inl_scale.loader.plan import MicroBatch, plan_pass, shard
from inl_scale.models.backbone import State
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import some_of
from inl_scale.ops.threads import in_parallel
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import DivergenceError
from inl_scale.training.setup import takes_threads, validation_loader
from inl_scale.training.sizes import validates_on_samples

if TYPE_CHECKING:
    pass

TOLERANCE = 0.15  # over the square root of validation's nodes
FEWEST_SAMPLED = 10_000  # nodes of a validation that is sampled; it has an eighth of training's, if that is more


@dataclass
class Best:
    score: float | None = None
    epoch: int = 0
    model: bytes = b""
    rose_at: int = 0  # the last epoch that was clearly better than those before it
    mark: float | None = None  # its score


class Validator:
    """On a large graph it reads sampled ego-graphs, as training does, and the same ones in every epoch."""

    def __init__(self, evaluator: Evaluator, trainer: Trainer, weight: np.ndarray | None = None) -> None:
        self.evaluator = evaluator
        self.trainer = trainer
        store = evaluator.store
        nodes = store.labelled(VALID)
        is_sampled = len(nodes) and validates_on_samples(store, trainer.config)
        most = max(FEWEST_SAMPLED, len(store.labelled(TRAIN)) // 8) if is_sampled else len(nodes)
        self.nodes = nodes
        self.weight = weight
        self.targets = trainer.model.schema.targets(store, nodes)
        self.rows = some_of(len(nodes), most)  # of those, the ones that choose the epoch
        self.loader = validation_loader(trainer, evaluator, nodes[self.rows]) if is_sampled else None

    @torch.no_grad()
    def _sampled_tables(self, model: Predictor, loader: NeighborLoader) -> State:
        evaluator = self.evaluator
        nodes = self.nodes[self.rows]
        model = model.copy_on(evaluator.group.device)
        plan = plan_pass(nodes, self.trainer.config.micro_batch, self.trainer.config.seed, VALID)
        example = model.validation_rows(loader.blocks_of(MicroBatch(nodes[:1], 0)))
        tables = tuple(each.new_zeros(len(nodes), each.shape[1]) for each in example)
        pieces = list(zip(*(table.split([len(micro.seeds) for micro in plan]) for table in tables)))

        def fill(position: int) -> None:
            for piece, rows in zip(pieces[position], model.validation_rows(loader.blocks_of(plan[position]))):
                piece.copy_(rows)

        group = evaluator.group
        in_parallel(fill, shard(plan, group.rank, group.size), takes_threads(self.trainer.config, group))
        return tuple(map(group.sum_, tables))

    def exact_predictions(self, model: Predictor) -> np.ndarray:
        """Let validation set what it chooses in `model`, and return the model's predictions there."""
        tables = self.evaluator.over_subgraphs(
            model, VALID, self.nodes, lambda part: model.validation_tables(part.view, part.wanted, part.query(model))
        )
        return model.fit_to_validation(tables, self.targets, self.weight, self.evaluator.group).cpu().numpy()

    def _tolerance(self, model: Predictor, score: float) -> float:
        """Return a difference of scores that is well within validation's noise.

        The default network's members peak at different epochs, so among such scores its later weights are better.
        """
        unit = abs(score) if model.schema.task.metric in ERROR_METRICS else 1.0
        return TOLERANCE * unit / len(self.rows) ** 0.5 if model.architecture.members else 0.0

    def judge(self, epoch: int, best: Best) -> tuple[float | None, Best]:
        """Return the score, and the best so far. With no validation, that is the last."""
        model = copy.copy(self.trainer.average.model())
        evaluator = self.evaluator
        score = mark = None
        rose_at = epoch
        if len(self.targets):
            targets = self.targets[self.rows]
            weight = None if self.weight is None else self.weight[self.rows]
            if self.loader is None:
                predictions = self.exact_predictions(model)
            else:
                tables = self._sampled_tables(model, self.loader)
                predictions = model.fit_to_validation(tables, targets, weight, evaluator.group).cpu().numpy()
            if not np.isfinite(predictions).all():
                raise DivergenceError("the predictions")
            task = model.schema.task
            if task.scores_decisions:
                task = task.tuned(predictions, targets)
            # One worker's figure decides for all, so that rounding can never send them different ways.
            score = mark = evaluator.group.share_object(task.score(predictions, targets, weight))
            if (earlier := best.score if best.mark is None else best.mark) is not None:
                gain = merit(score, task.metric) - merit(earlier, task.metric)
                if gain < -self._tolerance(model, earlier) / 2:
                    return score, best
                if gain <= self._tolerance(model, earlier):  # the later weights win a tie, but it earns no patience
                    rose_at = best.rose_at or best.epoch
                    mark = earlier
            model.schema = model.schema.with_task(task.tuned(predictions, targets))
        saved = SavedModel(
            model=model,
            transductive=evaluator.transductive,
            standardize_domains=False,
            trained_on=evaluator.store.fingerprint,
            environments=self.trainer.source.distinct_table,
            eval_fanout=evaluator.fanout,
        )
        return score, Best(score, epoch, saved.to_bytes(), rose_at, mark)
