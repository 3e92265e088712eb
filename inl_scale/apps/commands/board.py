"""TensorBoard scalars that mirror `metrics.jsonl`."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar


def _is_ours(file: Path) -> bool:
    """Other writers add their host's name, and ours begins with the first epoch's seconds."""
    if not re.fullmatch(r"events\.out\.tfevents\.\d{19}", file.name):
        return False
    with file.open("rb") as stream:
        head = stream.read(100)
    return b"train_seconds" in head or len(head) < 50


class Board:
    """`SummaryWriter` writes on a thread of its own, whose death on a full disk would block training for ever."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shown = 0
        self.writer: RecordWriter | None = None

    def show(self, history: list[dict[str, Any]]) -> None:
        if self.writer is None or len(history) <= self.shown:  # a restart went back: begin again, with no epoch twice
            self.close()
            self.folder.mkdir(exist_ok=True)
            for old in self.files():
                old.unlink()
            self.writer = RecordWriter(str(self.folder / f"events.out.tfevents.{time.time_ns()}"))
            self.shown = 0
            self.writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for line in history[self.shown :]:
            for name, value in line.items():
                if isinstance(value, float):
                    event = Event(wall_time=time.time(), step=line["epoch"], summary=scalar(name, value))
                    self.writer.write(event.SerializeToString())
        self.writer.flush()
        self.shown = len(history)

    def files(self) -> list[Path]:
        return list(filter(_is_ours, self.folder.glob("events.out.tfevents.*")))

    def close(self) -> None:
        if self.writer is not None:
            self.writer.close()
