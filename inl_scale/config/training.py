"""Settings of the optimiser and its steps, and the limits that a search puts on a run."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inl_scale.config.base import Between, Settings, setting


class TrainingSettings(Settings):
    seed: int = setting(0, "seed of everything random", ge=0, lt=2**63)
    start_from: Path | None = setting(None, "go on from this run's network, with its settings, in a short run")
    lr: float = setting(0.01, "Adam's learning rate", gt=0, search=Between(2e-3, 3e-2))
    weight_decay: float = setting(
        1e-3, "L2 weight decay, against the loss of one label", ge=0, search=Between(1e-5, 1e-2)
    )
    optimizer: str | None = setting(None, "package.module:name, from the parameter groups to your own optimiser")
    scheduler: str | None = setting(None, "package.module:name, from the optimiser to a scheduler of each epoch")
    loss: str | None = setting(None, "package.module:name, from logits and labels to a loss for each seed")
    average_steps: int = setting(0, "keep a running mean of the weights over about this many steps, and use that", ge=0)
    precision: Literal["full", "tf32", "bfloat16"] = setting("full", "faster float32 products")
    recompute: bool = setting(False, "run the forward pass twice, to hold one micro-batch at a time")
    compile: bool = setting(
        False, "compile the fixed-shape step, and on a GPU replay it as a CUDA graph (untried there)"
    )
    transductive: bool = setting(False, "let training see the features and edges of every node")


class FitSettings(Settings):
    """How long a model trains, and what is kept of it."""

    epochs: int = setting(100, "most passes over the training nodes", ge=1)
    patience: int = setting(20, "stop after this many epochs with no better validation score; 0: never", ge=0)
    checkpoint_epochs: int = setting(1, "epochs between checkpoints", ge=1)
    checkpoint_seconds: float = setting(600, "seconds between checkpoints within an epoch", ge=0)
    keep_checkpoints: int = setting(3, "checkpoints to keep", ge=1)


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf  # by the wall clock, which hosts share; the run then keeps its best so far
    splits: tuple[str, ...] | None = None  # the only ones that it may score
    retraining_epochs: int | None = None  # or stages; if given, it trains on validation's nodes too

    @property
    def is_spent(self) -> bool:
        return time.time() >= self.deadline
