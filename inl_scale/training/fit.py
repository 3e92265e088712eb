"""Fitting a run's networks: their epochs, its validation, its checkpoints, and at last its scores."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from inl_scale.config.training import Budget
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.loader.plan import Step
from inl_scale.training.checkpoint import Snapshot, masks_of, restore, state_of
from inl_scale.training.concluding import Conclusion, describe_shortcuts
from inl_scale.training.events import BestModel, Channel, Checkpoint, EpochsDone, Event, Notice, Stepped
from inl_scale.training.models import Models
from inl_scale.training.progress import DivergenceError, Position, epoch_figures
from inl_scale.training.validation import Best, Validator
from inl_scale.utils.errors import TrainingError
from inl_scale.utils.tensor_file import prefixed

STEPS_BETWEEN_CHECKS = 10  # the host reads the loss and the clock only this often
LEARNING = 0.98  # of a constant answer's loss


class Fit:
    """Trains a list of models on the same batches, each until its patience runs out."""

    def __init__(self, models: Models, store: Store, channel: Channel, budget: Budget) -> None:
        self.trainers = models.trainers
        self.proposal = models.proposal
        self.store = store
        self.channel = channel
        self.budget = budget
        # The first model's masks decide the environments, and so the batches of all.
        self.first_name, self.trainer = next(iter(self.trainers.items()))
        self.config = config = self.trainer.config
        self.group = self.trainer.group
        self.evaluator = Evaluator(
            store, self.group, config.transductive, resident=config.resident, fanout=config.eval_fanout
        )
        self.validators = {
            name: Validator(self.evaluator, self.trainers[name], weight)
            for name, weight in models.valid_weights.items()
        }
        self.bests = {name: Best() for name in self.trainers}
        self.running = self.trainers
        self.position = Position()
        self.constant_loss = self.group.share_object(self.trainer.context.node_loss.of_a_constant_answer())
        self.out_of_time = False
        self.saved_at = time.monotonic()

    @property
    def best(self) -> Best:
        return self.bests[self.first_name]

    def resume(self, snapshot: Snapshot) -> None:
        for name, trainer in self.trainers.items():
            restore(trainer, snapshot.state_of(name, state_of(trainer)))
        self.bests = snapshot.bests
        self.position = snapshot.position
        if self.best.model:
            SavedModel.from_bytes(self.best.model)  # which refuses another network with weights of the same shapes
            self.send(BestModel(self.best.model))
        self.send(EpochsDone(self.position.history))

    def run(self) -> None:
        try:
            while self.goes_on():
                self._train_epoch()
                self._close_epoch()
                if not self.goes_on() or len(self.position.history) % self.config.checkpoint_epochs == 0:
                    self._save()
        except DivergenceError as what:
            kept = f"The model of epoch {self.best.epoch} is kept" if self.best.model else "No epoch had finished"
            raise TrainingError(
                f"{what} stopped being finite in epoch {self.position.epoch}, by step {self.position.step}: "
                f"lower --lr or --penalty, or check the features for huge values. {kept}."
            ) from None

    def result(self) -> dict[str, Any]:
        """Send the model that the run keeps, and return its scores."""
        conclusion = Conclusion(self.bests, self.validators, self.evaluator, is_member=self.budget.splits is not None)
        saved, result = conclusion.model_and_result(self.proposal, self.config.seed, self.budget.splits)
        self.send(BestModel(saved.to_bytes()))
        if "shortcuts" in result and not self.config.quiet:
            self.send(Notice(describe_shortcuts(result["shortcuts"])))
        return result

    def has_patience(self, best: Best) -> bool:
        done = self.position.epoch - 1
        return (
            done < self.config.epochs
            and not self.out_of_time
            and (
                done - (best.rose_at or best.epoch) < (self.config.patience or math.inf) or not self._has_begun_to_learn
            )
        )

    @property
    def _has_begun_to_learn(self) -> bool:
        """Return whether the training loss has left the plateau of a constant answer, where validation is noise."""
        return any(line["loss"] < LEARNING * self.constant_loss for line in self.position.history)

    def goes_on(self) -> bool:
        self.running = {name: self.trainers[name] for name, best in self.bests.items() if self.has_patience(best)}
        return bool(self.running)

    def take_steps(self, steps: list[Step]) -> Iterator[Tensor]:
        for number, batches in enumerate(self.trainer.loader.by_environment(steps), self.position.total_steps):
            yield torch.stack([trainer.take_step(batches, number) for trainer in self.running.values()])

    def record(self, shares_of_the_means: Tensor) -> None:
        for (name, trainer), figures in zip(self.running.items(), shares_of_the_means.tolist()):
            self.position.add(name, trainer, figures)

    def validate(self) -> dict[str, Any]:
        """Return the figures for the epoch's line, which are those of the first model that is still training."""
        scores = {}
        for name in self.running:
            scores[name], self.bests[name] = self.validators[name].judge(self.position.epoch, self.bests[name])
        shown = next(iter(self.running))
        line: dict[str, Any] = epoch_figures(self.running[shown], self.position.losses[shown]) | {
            "valid": scores[shown]
        }
        for name, trainer in self.running.items():
            trainer.optimization.end_epoch(scores[name])
        return line | {"model": shown, "valid_by_model": scores} if len(self.trainers) > 1 else line

    def _train_epoch(self) -> None:
        """Train an epoch, or the rest of one. It stops early if time is up."""
        position = self.position
        started = time.perf_counter()
        if position.step == 0:
            position.line = {"epoch": position.epoch, "train_seconds": 0.0, **self.trainer.refresh(position.epoch)}
        steps = self.trainer.plan(position.epoch, position.total_steps - position.step)
        if position.total_steps == 0 and len(steps[0]) < self.group.size:
            idle = f"A step has {len(steps[0])} micro-batches for {self.group.size} workers, so some idle"
            self.send(Notice(f"{idle}: lower --micro-batch or raise --batch-size."))

        unread = []
        for figures in self.take_steps(steps[position.step :]):
            unread.append(figures)
            position.step += 1
            position.total_steps += 1
            self.send(Stepped(position.epoch, position.step, len(steps)))
            is_last = position.step == len(steps)
            if position.step % STEPS_BETWEEN_CHECKS and not is_last:
                continue
            self.record(self.group.sum_(torch.stack(unread).sum(dim=0)) / len(steps))
            unread.clear()
            position.line["train_seconds"] += time.perf_counter() - started
            if not is_last and self.group.any(time.monotonic() - self.saved_at >= self.config.checkpoint_seconds):
                self._save()
            self.out_of_time = math.isfinite(self.budget.deadline) and self.group.any(self.budget.is_spent)
            if self.out_of_time:
                break
            started = time.perf_counter()
        seeds = sum(len(micro.seeds) for step in steps[: position.step] for micro in step)
        position.line["nodes_per_second"] = seeds / position.line["train_seconds"]

    def _close_epoch(self) -> None:
        position = self.position
        kept = self.best
        line = position.line | self.validate()
        if self.best is not kept:
            self.send(BestModel(self.best.model))
        self.position = Position(position.epoch + 1, 0, position.total_steps, history=[*position.history, line])
        self.send(EpochsDone(self.position.history))

    def _save(self) -> None:
        checkpoint = None
        if self.group.rank == 0:
            tensors: dict[str, Tensor] = {}
            for name, trainer in self.trainers.items():
                tensors |= prefixed(state_of(trainer), f"{name}.")
            snapshot = Snapshot(
                tensors=tensors,
                position=self.position,
                bests=self.bests,
                proposal=self.proposal,
                settings=self.config.identity(),
                trained_on=self.store.fingerprint,
                schema=self.trainer.model.schema,
                masks={name: masks_of(trainer.model.architecture) for name, trainer in self.trainers.items()},
            )
            checkpoint = Checkpoint(self.position.total_steps, snapshot.to_bytes())
        self.channel.save(checkpoint)
        self.saved_at = time.monotonic()

    def send(self, event: Event) -> None:
        if self.group.rank == 0:
            self.channel.send(event)
