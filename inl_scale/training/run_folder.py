"""The run folder. Only the process that the user started writes it, under a lock."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from inl_scale.config import Config, load_config
from inl_scale.errors import InputError
from inl_scale.files import exclusive, write_whole
from inl_scale.graph.schema import Schema
from inl_scale.inference.saved import MODEL_FILE
from inl_scale.training.board import Board
from inl_scale.training.checkpoint import Snapshot, check_same_settings
from inl_scale.training.events import BestModel, Checkpoint, EpochsDone, Event

CONFIG_FILE, METRICS_FILE, RESULT_FILE, CHECKPOINTS = ("config.yaml", "metrics.jsonl", "result.json", "checkpoints")
_LOCK, _SCHEMA_FILE = ".lock", "schema.json"


def read_history(run: Path) -> list[dict[str, Any]]:
    path = run / METRICS_FILE
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


class RunFolder:
    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config, self.board = path, config, Board(path / "tensorboard")

    @classmethod
    @contextmanager
    def claim(cls, path: Path, config: Config, resume: bool) -> Iterator[RunFolder]:
        folder = cls(path, config)
        is_run = folder.checkpoints() or ((path / _SCHEMA_FILE).exists() and (path / CONFIG_FILE).exists())
        if path.is_file() or (path.exists() and not is_run and any(path.glob("[!.]*"))):
            raise InputError(f"{path} exists and is not a run: choose another --out")
        with exclusive(path / _LOCK, f"{path} is in use by a run in progress: wait for it, or choose another --out"):
            if not resume and (folder.checkpoints() or (path / MODEL_FILE).exists()):
                raise InputError(f"{path} already holds a run: pass --resume to continue it, or choose another --out")
            with closing(folder.board):
                yield folder

    def checkpoints(self) -> list[Path]:
        return sorted((self.path / CHECKPOINTS).glob("step-*.safetensors"))

    def last_checkpoint(self, fingerprint: str) -> bytes | None:
        """The checkpoint to resume from, once it is known to match these settings and data."""
        if not self.checkpoints():
            if (self.path / RESULT_FILE).exists():
                raise InputError(f"{self.path} holds a finished run with no checkpoint: choose a new --out")
            if (self.path / MODEL_FILE).exists():
                check_same_settings(load_config(self.path / CONFIG_FILE, {}).identity(), self.config, self.path)
            return None
        last = self.checkpoints()[-1]
        payload = last.read_bytes()
        Snapshot.from_bytes(payload, last).check_continues(self.config, fingerprint, self.path)
        return payload

    def begin(self, schema: Schema) -> None:
        write_whole(self.path / CONFIG_FILE, self.config.to_yaml())
        write_whole(self.path / _SCHEMA_FILE, schema.model_dump_json(indent=1, exclude={"thresholds"}))

    def handle(self, event: Event) -> None:
        if isinstance(event, EpochsDone):
            write_whole(self.path / METRICS_FILE, "".join(json.dumps(line) + "\n" for line in event.history))
            self.board.show(event.history)
        elif isinstance(event, BestModel):
            (self.path / RESULT_FILE).unlink(missing_ok=True)  # it described the model being replaced
            write_whole(self.path / MODEL_FILE, event.payload)
        elif isinstance(event, Checkpoint):
            write_whole(self.path / CHECKPOINTS / f"step-{event.step:09d}.safetensors", event.payload)
            for old in self.checkpoints()[: -self.config.keep_checkpoints]:
                old.unlink()

    def finish(self, result: dict[str, Any]) -> None:
        write_whole(self.path / RESULT_FILE, json.dumps(result, indent=1) + "\n")
