"""The limits that a search puts on one of its runs."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf  # by the wall clock, which hosts share; the run then keeps its best so far
    splits: tuple[str, ...] | None = None  # the only ones that it may score
    retraining_epochs: int | None = (
        None  # if given, it trains on validation's nodes too, for this many epochs or stages
    )

    @property
    def is_spent(self) -> bool:
        return time.time() >= self.deadline
