"""A live bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import time
from types import TracebackType
from typing import Any, Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from inl_scale.config.run import Config
from inl_scale.training.events import EpochsDone, Event, Notice, Stepped
from inl_scale.utils.console import notice
from inl_scale.utils.terminal import console

_SECONDS_BETWEEN_LINES = 30


class Display:
    def __init__(self, config: Config, metric: str) -> None:
        self.config = config
        self.metric = metric
        self.printed_at = time.monotonic()
        self.plain = not config.quiet and not console.is_terminal
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        self.bar = Progress(*columns, console=console, disable=config.quiet or self.plain, transient=True)
        self.task = self.bar.add_task(f"{config.method}: starting", total=None)

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def handle(self, event: Event) -> None:
        if isinstance(event, Notice):
            notice(event.text)
        elif isinstance(event, Stepped):
            self.bar.update(self.task, total=self.config.epochs, completed=event.epoch - 1 + event.step / event.steps)
            if time.monotonic() - self.printed_at > _SECONDS_BETWEEN_LINES:
                self._line(f"epoch {event.epoch}: step {event.step} of {event.steps}")
        elif isinstance(event, EpochsDone) and event.history:
            line = event.history[-1]
            valid = "" if line["valid"] is None else f", valid {self.metric} {line['valid']:.4f}"
            text = f"epoch {line['epoch']}: loss {line['loss']:.4f}{valid}"
            if "model" in line:
                text += _about_the_robust_model(line)
            self.bar.update(self.task, description=f"{self.config.method} {text}")
            rate = f", {line['nodes_per_second']:,.0f} nodes/s" if "nodes_per_second" in line else ""
            self._line(f"{text}, {line['train_seconds']:.1f} s{rate}")

    def _line(self, text: str) -> None:
        self.printed_at = time.monotonic()
        if self.plain:
            console.print(text)


def _about_the_robust_model(line: dict[str, Any]) -> str:
    score = line["valid_by_model"].get("robust")
    if line["model"] == "robust":
        return " (robust model)"
    return "" if score is None else f" (robust model {score:.4f})"
