"""The one training loop. It runs alike in-process, under torchrun and under Ray Train."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import torch

from inl_scale.config import Config
from inl_scale.errors import TrainingError
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.inference.tensor_file import prefixed, section
from inl_scale.methods import METHODS
from inl_scale.ops.collectives import Group
from inl_scale.training.checkpoint import Position, Snapshot
from inl_scale.training.events import BestModel, Checkpoint, EpochsDone, Event, Link, Notice, Stepped
from inl_scale.training.gating import NONE, Gating, describe, fit_gating
from inl_scale.training.learner import Learner
from inl_scale.training.selection import Best, Validator, choose_strength

STEPS_BETWEEN_CHECKS = 10  # the host reads the loss and the clock only this often


@dataclass
class TrainingJob:
    """What is sent to each worker. `config` is resolved."""

    schema: Schema
    config: Config
    checkpoint: bytes | None = None

    def __call__(self, store: Store, group: Group, link: Link) -> dict[str, Any]:
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.config.precision == "tf32" else precision)
        try:
            with torch.random.fork_rng([group.device] if group.device.type == "cuda" else []), torch.enable_grad():
                checkpoint = link.restart_point() or self.checkpoint
                snapshot = Snapshot.from_bytes(checkpoint) if checkpoint else None
                return Loop(store, self.schema, self.config, group, link, snapshot).run()
        finally:
            torch.set_float32_matmul_precision(precision)


class Loop:
    """Most methods have one candidate model. A gated one has up to three, which share every batch."""

    def __init__(
        self, store: Store, schema: Schema, config: Config, group: Group, link: Link, snapshot: Snapshot | None
    ) -> None:
        self.store = store
        self.config = config
        self.group = group
        self.link = link
        self.first = Learner.create(store, schema, config, group)
        if METHODS[config.method].gated and not snapshot:
            self.gating, self.learners = fit_gating(self.first)
        else:
            self.gating = snapshot.gating if snapshot else Gating()
            self.learners = self.gating.learners(self.first)
        self.evaluator = Evaluator(store, group, config.transductive, config.standardize_domains, config.resident)
        self.validator = Validator(self.evaluator, schema, self.gating.valid_weight, by_fold=len(self.learners) > 1)
        self.position = Position()
        self.bests = {name: Best() for name in self.learners}
        self.saved_at = time.monotonic()
        if snapshot:
            self._restore(snapshot)

    def run(self) -> dict[str, Any]:
        """Train, then score the model that did best on validation."""
        while active := self._active():
            self._close_epoch(self._train_epoch(active))
            if not self._active() or len(self.position.history) % self.config.checkpoint_epochs == 0:
                self._save()
        chosen = self._chosen()
        result: dict[str, Any] = self._results(chosen) | {"best_epoch": self.bests[chosen].epoch}
        if self.gating.findings:
            result["gating"] = self.gating.findings | {
                "strength": chosen,
                "valid_by_strength": {name: best.score for name, best in self.bests.items()},
                "erm_by_the_same_rule": (result if chosen == NONE else self._results(NONE))["scores"],
            }
            if not self.config.quiet:
                self._send(Notice(describe(result["gating"])))
        return result

    def _results(self, name: str) -> dict[str, Any]:
        return self.evaluator.results(SavedModel.from_bytes(self.bests[name].model).predictor)

    def _active(self) -> list[str]:
        done = self.position.epoch - 1
        return [
            name
            for name, best in self.bests.items()
            if done < self.config.epochs and not best.is_stale(done, self.config)
        ]

    def _chosen(self) -> str:
        return choose_strength(self.bests, shortcut=self.gating.valid_weight is not None)

    def _train_epoch(self, active: list[str]) -> dict[str, list[float]]:
        """The mean loss and penalty of each active candidate."""
        position = self.position
        started = time.perf_counter()
        if position.step == 0:
            position.line = {"epoch": position.epoch, "train_seconds": 0.0, **self.first.refresh(position.epoch)}
            position.losses = {name: [0.0, 0.0] for name in self.learners}
        steps = self.first.plan(position.epoch)
        if position.total_steps == 0 and len(steps[0]) < self.group.size:
            idle = f"A step has {len(steps[0])} micro-batches for {self.group.size} workers, so some idle"
            self._send(Notice(f"{idle}: lower --micro-batch or raise --batch-size."))
        unread = []
        remaining = steps[position.step :]
        for step, parts in zip(remaining, self.first.context.ego_graphs.own_steps(remaining)):
            unread.append(torch.stack([self.learners[name].take_step(step, parts) for name in active]))
            position.step += 1
            position.total_steps += 1
            self._send(Stepped(position.epoch, position.step, len(steps)))
            if position.step % STEPS_BETWEEN_CHECKS and position.step < len(steps):
                continue
            for name, values in zip(active, (self.group.sum_(torch.stack(unread).sum(dim=0)) / len(steps)).tolist()):
                self._check_finite(self.learners[name], *values)
                position.losses[name] = [before + value for before, value in zip(position.losses[name], values)]
            unread.clear()
            position.line["train_seconds"] += time.perf_counter() - started
            overdue = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
            if position.step < len(steps) and self.group.any(overdue):
                self._save()
            started = time.perf_counter()
        return {name: position.losses[name] for name in active}

    def _check_finite(self, learner: Learner, loss: float, penalty: float) -> None:
        if not math.isfinite(loss):
            self._diverged("the loss" if math.isfinite(penalty) else "the loss and its penalty")
        if not all(parameter.isfinite().all() for parameter in learner.model.parameters()):
            self._diverged("the weights")

    def _diverged(self, what: str) -> None:
        position = self.position
        best = self.bests[self._chosen()]
        kept = f"The model of epoch {best.epoch} is kept" if best.model else "No epoch had finished"
        raise TrainingError(
            f"{what} stopped being finite in epoch {position.epoch}, by step {position.step}: "
            f"lower --lr or --penalty, or check the features for huge values. {kept}."
        )

    def _close_epoch(self, losses: dict[str, list[float]]) -> None:
        position = self.position
        kept = self.bests[self._chosen()]
        judged = {name: self.validator.judge(self.learners[name], position.epoch, self.bests[name]) for name in losses}
        if any(valid is not None and math.isnan(valid) for valid, _ in judged.values()):
            self._diverged("the predictions")
        self.bests |= {name: best for name, (_, best) in judged.items()}
        chosen = self._chosen()
        if self.bests[chosen] is not kept:
            self._send(BestModel(self.bests[chosen].model))
        shown = chosen if chosen in losses else list(losses)[-1]
        line = position.line | {"loss": losses[shown][0], "penalty": losses[shown][1], "valid": judged[shown][0]}
        if len(self.learners) > 1:
            line |= {"strength": shown, "valid_by_strength": {name: valid for name, (valid, _) in judged.items()}}
        self.position = Position(position.epoch + 1, 0, position.total_steps, history=[*position.history, line])
        self._send(EpochsDone(self.position.history))

    def _save(self) -> None:
        checkpoint = None
        if self.group.rank == 0:
            tensors: dict[str, torch.Tensor] = {}
            for name, learner in self.learners.items():
                tensors |= prefixed(learner.state(), f"{name}.")
            snapshot = Snapshot(
                tensors,
                self.position,
                self.bests,
                self.gating,
                self.config.identity(),
                self.store.fingerprint,
                self.first.model.schema,
            )
            checkpoint = Checkpoint(self.position.total_steps, snapshot.to_bytes())
        self.link.save(checkpoint)
        self.saved_at = time.monotonic()

    def _restore(self, snapshot: Snapshot) -> None:
        for name, learner in self.learners.items():
            learner.restore(section(snapshot.tensors, f"{name}."))
        self.position = snapshot.position
        self.bests = snapshot.bests
        self._send(EpochsDone(self.position.history))
        if model := self.bests[self._chosen()].model:
            self._send(BestModel(model))

    def _send(self, event: Event) -> None:
        if self.group.rank == 0:
            self.link.send(event)
