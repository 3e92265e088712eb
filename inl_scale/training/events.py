"""What the loop tells whoever started it. This is all that it knows of the outside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass
class Stepped:
    epoch: int
    step: int
    steps: int


@dataclass
class EpochsDone:
    history: list[dict[str, Any]]  # every line of metrics.jsonl so far, so a repeated epoch replaces itself


@dataclass
class BestModel:
    payload: bytes


@dataclass
class Checkpoint:
    step: int
    payload: bytes


@dataclass
class Notice:
    text: str


@dataclass
class Predicted:
    start: int  # the place of its first row among all. Restarted workers begin again at 0
    nodes: np.ndarray
    rows: list[np.ndarray]  # their predictions, and their embeddings if asked for


Event = Stepped | EpochsDone | BestModel | Checkpoint | Notice | Predicted


class Channel(Protocol):
    def send(self, event: Event) -> None:
        """Called by the first worker alone."""

    def save(self, checkpoint: Checkpoint | None) -> None:
        """Called by every worker at once; the first gives the checkpoint."""

    def restart_point(self) -> bytes | None:
        """The checkpoint to go on from, if the engine restarted the workers after a failure."""
