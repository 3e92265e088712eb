"""Settings of the optimiser and its steps, and the limits that a search puts on a run."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Literal

from inl_scale.config.base import Between, PathOrUri, Settings, setting


class TrainingSettings(Settings):
    title = "Optimisation"
    seed: int = setting(0, "seed of everything random", ge=0, lt=2**63)
    start_from: PathOrUri | None = setting(
        None, "go on from the network of this run, by its folder or URI, with its settings"
    )
    lr: float = setting(
        0.01, "Adam's learning rate (default: 0.005; 0.01 for a named backbone)", gt=0, search=Between(2e-3, 3e-2)
    )
    weight_decay: float = setting(
        1e-3,
        "L2 weight decay, against the loss of one label (default: by the data; 0.001 for a named backbone)",
        ge=0,
        search=Between(1e-5, 1e-2),
    )
    optimizer: str | None = setting(None, "package.module:name, from the parameter groups to your own optimiser")
    scheduler: str | None = setting(None, "package.module:name, from the optimiser to a scheduler of each epoch")
    loss: str | None = setting(None, "package.module:name, from logits and labels to a loss for each seed")
    average_steps: int = setting(
        0, "average the weights over about this many steps (default: by the data; 0 for a named backbone)", ge=0
    )
    precision: Literal["full", "tf32", "bfloat16"] = setting(
        "full", "faster products: tf32 on a GPU, and bfloat16 there or on a CPU that has it"
    )
    recompute: bool = setting(False, "run the forward pass twice, to hold one micro-batch at a time")
    compile: bool = setting(False, "compile the fixed-shape step, and on a GPU replay it as a CUDA graph")
    transductive: bool = setting(False, "let training see the features and edges of every node")


class FitSettings(Settings):
    """How long a model trains, and what is kept of it."""

    title = "Stopping and checkpoints"
    epochs: int = setting(
        100, "most passes over the training nodes (default: 100, or fewer past 200,000 training nodes)", ge=1
    )
    patience: int = setting(
        20, "stop after this many epochs with no gain; 0: never (default: by the data; 20 for a named backbone)", ge=0
    )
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
