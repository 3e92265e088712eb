"""One epoch's steps. It runs alike in-process, under torchrun and under Ray Train."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import torch

from inl_scale.training.events import Event, Notice, Stepped
from inl_scale.training.trainer import Trainer

STEPS_BETWEEN_CHECKS = 10  # the host reads the loss and the clock only this often


@dataclass
class Position:
    """How far a run has come. None of it depends on the number of workers."""

    epoch: int = 1  # the one under way, or next
    step: int = 0  # steps done in it
    total_steps: int = 0
    line: dict[str, Any] = field(default_factory=dict)  # its figures so far
    losses: dict[str, list[float]] = field(default_factory=dict)  # and each model's mean `FIGURES`
    history: list[dict[str, Any]] = field(default_factory=list)


class DivergenceError(ArithmeticError):
    """It names what stopped being finite."""


def _check_finite(trainer: Trainer, loss: float, penalty: float) -> None:
    if not math.isfinite(loss):
        raise DivergenceError("the loss" if math.isfinite(penalty) else "the loss and its penalty")
    if not all(parameter.isfinite().all() for parameter in trainer.model.parameters()):
        raise DivergenceError("the weights")


def epoch_figures(trainer: Trainer, means: list[float]) -> dict[str, float]:
    """The penalty and its share are means over the steps that took it."""
    loss, penalty, share, penalised = means
    figures = {"loss": loss, "penalty": penalty / penalised if penalised else 0.0}
    if share:
        figures["penalty_share"] = share / penalised
    if (weight := getattr(trainer.objective, "adapted_weight", None)) is not None:
        figures["lambda"] = float(weight)
    return figures


def train_epoch(
    leader: Trainer, trainers: dict[str, Trainer], position: Position, send: Callable[[Event], None]
) -> Iterator[None]:
    """Take the rest of an epoch, and advance `position`. It pauses wherever a checkpoint could be saved.

    Environments follow the `leader`'s model. Each batch is sampled once, and given to all the `trainers`.
    """
    group = leader.context.group
    started = time.perf_counter()
    if position.step == 0:
        position.line = {"epoch": position.epoch, "train_seconds": 0.0, **leader.refresh(position.epoch)}
        position.losses = {name: [] for name in trainers}
    steps = leader.plan(position.epoch)
    if position.total_steps == 0 and len(steps[0]) < group.size:
        idle = f"A step has {len(steps[0])} micro-batches for {group.size} workers, so some idle"
        send(Notice(f"{idle}: lower --micro-batch or raise --batch-size."))

    unread = []
    remaining = steps[position.step :]
    for step, parts in zip(remaining, leader.context.ego_graphs.own_steps(remaining)):
        unread.append(
            torch.stack([trainer.take_step(step, parts, position.total_steps) for trainer in trainers.values()])
        )
        position.step += 1
        position.total_steps += 1
        send(Stepped(position.epoch, position.step, len(steps)))
        is_last = position.step == len(steps)
        if position.step % STEPS_BETWEEN_CHECKS and not is_last:
            continue
        shares_of_the_mean = group.sum_(torch.stack(unread).sum(dim=0)) / len(steps)
        unread.clear()
        for name, values in zip(trainers, shares_of_the_mean.tolist()):
            _check_finite(trainers[name], *values[:2])
            position.losses[name] = list(map(sum, zip_longest(position.losses[name], values, fillvalue=0.0)))
        position.line["train_seconds"] += time.perf_counter() - started
        if is_last:
            seeds = sum(len(micro.seeds) for own in steps for micro in own)
            position.line["nodes_per_second"] = seeds / position.line["train_seconds"]
        else:
            yield
        started = time.perf_counter()
