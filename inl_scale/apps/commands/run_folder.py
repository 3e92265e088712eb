"""The run folder. Only the process that the user started writes it, under a lock."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from inl_scale.apps.commands.board import Board
from inl_scale.apps.tables.recipe import Reading
from inl_scale.config.run import Config, is_run_config, load_config
from inl_scale.graph.schema import Schema
from inl_scale.inference.saved import MODEL_FILE, SavedModel, load_schema
from inl_scale.training.checkpoint import Snapshot, check_same_settings
from inl_scale.training.events import BestModel, Checkpoint, EpochsDone, Event
from inl_scale.utils.console import notice
from inl_scale.utils.errors import DamagedFileError, InputError
from inl_scale.utils.files import exclusive, read_json, remove_partial_files, write_whole
from inl_scale.utils.outputs import check_replaceable, list_files, listed_files
from inl_scale.utils.tensor_file import is_tensor_file

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
RESULT_FILE = "result.json"
SCHEMA_FILE = "schema.json"
CHECKPOINTS = "checkpoints"
CHECKPOINT_NAME = re.compile(r"step-\d{9,}\.safetensors")
LOCK_FILE = ".lock"


def read_history(run: Path) -> list[dict[str, Any]]:
    path = run / METRICS_FILE
    try:
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
    except ValueError:
        raise InputError(f"{path} is truncated or damaged: delete it, and --resume writes it again") from None


def reading_to_resume(study: Path) -> Reading | None:
    """Tables are read again by the rules of the runs that a folder of `auto` or `compare` already holds."""
    model = next(study.rglob(MODEL_FILE), None)
    return Reading(load_schema(model), "resume") if model else None


RUN_FILES = (SCHEMA_FILE, METRICS_FILE, RESULT_FILE, MODEL_FILE)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.board = Board(path / "tensorboard")
        self.kept_checkpoints = 1
        self.epochs_shown = 0
        self.is_appending = False
        self.waiting_model: bytes | None = None
        self.history: list[dict[str, Any]] = []

    def check_is_ours(self, flag: str = "--out") -> None:
        """It is new, empty, or a run's: and then the user may keep other files in it."""
        is_run = SCHEMA_FILE in listed_files(self.path) or is_run_config(self.path / CONFIG_FILE)
        is_run = is_run or bool(self.checkpoints())
        if not is_run and self.path.is_dir() and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} exists and is not a run: choose another {flag}")
        check_replaceable(self.path, (CONFIG_FILE, *RUN_FILES), lambda _: is_run, flag)

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        self.check_is_ours()
        busy = f"{self.path} is in use by a run in progress: wait for it, or choose another --out"
        with exclusive(self.path / LOCK_FILE, busy), closing(self.board):
            if not resume and (self.checkpoints() or (self.path / MODEL_FILE).exists()):
                raise InputError(
                    f"{self.path} already holds a run: pass --resume to continue it, or choose another --out"
                )
            remove_partial_files(self.path)
            remove_partial_files(self.path / CHECKPOINTS)
            yield

    def checkpoints(self) -> list[Path]:
        named = [file for file in (self.path / CHECKPOINTS).glob("step-*") if CHECKPOINT_NAME.fullmatch(file.name)]
        return sorted(file for file in named if not file.stat().st_size or is_tensor_file(file))

    def last_checkpoint(self) -> tuple[bytes, Snapshot] | None:
        """Return the newest one that is whole. A damaged one is set aside."""
        for file in reversed(self.checkpoints()):
            payload = file.read_bytes()
            try:
                return payload, Snapshot.from_bytes(payload, file)
            except DamagedFileError:
                notice(f"{file} is truncated or damaged, so the run goes on from before it.")
                file.replace(file.with_suffix(".damaged"))
        return None

    def schema_of(self, snapshot: Snapshot) -> Schema:
        """That of the run so far. A checkpoint of format 1 holds it only once an epoch has ended."""
        if snapshot.schema:
            return snapshot.schema
        for best in snapshot.bests.values():
            if best.model:
                return SavedModel.from_bytes(best.model).model.schema
        return Schema.model_validate_json((self.path / SCHEMA_FILE).read_bytes())

    def check_may_start_afresh(self, config: Config) -> None:
        if (self.path / RESULT_FILE).exists():
            raise InputError(f"{self.path} holds a finished run with no checkpoint: choose a new --out")
        if (self.path / MODEL_FILE).exists():
            check_same_settings(load_config(self.path / CONFIG_FILE, {}).identity(), config, self.path)

    def begin(self, config: Config, schema: Schema) -> None:
        self.kept_checkpoints = config.keep_checkpoints
        self.epochs_shown = len(read_history(self.path))
        list_files(self.path, (CONFIG_FILE, *RUN_FILES))
        write_whole(self.path / CONFIG_FILE, config.to_yaml())
        write_whole(self.path / SCHEMA_FILE, json.dumps(schema.readable(), indent=1))

    def handle(self, event: Event) -> None:
        """A run that went back replaces nothing until it has caught up. A finished one keeps its model to the end."""
        if isinstance(event, BestModel):
            self.waiting_model = event.payload
        elif isinstance(event, EpochsDone):
            self.history = event.history
            self.is_appending &= len(event.history) > self.epochs_shown
            if len(event.history) >= self.epochs_shown:
                if not self._is_finished:
                    self._write_model()
                self._write_history()
        elif isinstance(event, Checkpoint):
            name = f"step-{event.step:09d}.safetensors"
            check_replaceable(self.path / CHECKPOINTS, [name], lambda folder: folder / name in self.checkpoints())
            write_whole(self.path / CHECKPOINTS / name, event.payload)
            for old in self.checkpoints()[: -self.kept_checkpoints]:
                old.unlink()

    @property
    def _is_finished(self) -> bool:
        return (self.path / RESULT_FILE).exists()

    def _write_model(self) -> None:
        if self.waiting_model:
            write_whole(self.path / MODEL_FILE, self.waiting_model)
        self.waiting_model = None

    def _write_history(self) -> None:
        """The next epoch's line is appended, so that a long run does not write its history again and again."""
        file = self.path / METRICS_FILE
        if self.is_appending and len(self.history) == self.epochs_shown + 1:
            with file.open("a") as stream:
                stream.write(json.dumps(self.history[-1]) + "\n")
        else:
            write_whole(file, "".join(json.dumps(line) + "\n" for line in self.history))
        self.is_appending = True
        self.board.show(self.history)
        self.epochs_shown = len(self.history)

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        """Returns the result of the model that is kept."""
        if self._is_finished and len(self.history) < self.epochs_shown and (self.path / MODEL_FILE).exists():
            return read_json(self.path / RESULT_FILE, "delete it, and pass --resume")
        self._write_model()
        self._write_history()
        write_whole(self.path / RESULT_FILE, json.dumps(result, indent=1) + "\n")
        return result
