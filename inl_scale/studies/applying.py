"""Applying a finished run to data: `predict` and `evaluate`."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from inl_scale.config import EvaluateOptions, PredictOptions
from inl_scale.engines import torchrun
from inl_scale.engines.job import Handler, Job
from inl_scale.engines.launch import launch
from inl_scale.engines.rank import is_follower
from inl_scale.engines.scoring import EvaluationJob, PredictionJob
from inl_scale.errors import InputError
from inl_scale.graph.opening import opened
from inl_scale.inference.saved import SavedModel
from inl_scale.methods import import_plugins
from inl_scale.spreadsheets import table_writer
from inl_scale.training.events import Event, Rows


def _load(run: Path, options: EvaluateOptions) -> SavedModel:
    import_plugins(options.plugins)
    return SavedModel.load(run)


def _apply(job: Job, saved: SavedModel, data: Any, options: EvaluateOptions, handle: Handler) -> Any:
    schema = saved.predictor.schema
    with opened(data, schema) as store, tempfile.TemporaryDirectory(prefix="inl-scale-") as folder:
        schema.columns_in(store)
        # A restart would send its rows again.
        return launch(job, store, options.changed(max_failures=0), handle, Path(folder))


def score_splits(run: Path, data: Any, options: EvaluateOptions) -> dict[str, Any]:
    if is_follower():
        return torchrun.follow(options)
    saved = _load(run, options)
    job = EvaluationJob(saved.to_bytes(), options.standardize_domains, options.resident)
    return _apply(job, saved, data, options, lambda event: None)


def write_predictions(run: Path, data: Any, out: Path, options: PredictOptions) -> None:
    if is_follower():
        torchrun.follow(options)
        return
    saved, paths = _load(run, options), {"predictions": out, "embeddings": options.embeddings}
    if options.embeddings and options.embeddings.resolve() == out.resolve():
        raise InputError(f"--out and --embeddings both name {out}: give two files")
    if isinstance(data, str | Path):
        for path in filter(None, paths.values()):
            if path.resolve().parent == Path(data).resolve() and path.name.lower().split(".")[0] in ("nodes", "edges"):
                raise InputError(f"{path} would take the place of an input table: choose another name")
    job = PredictionJob(saved.to_bytes(), options.standardize_domains, options.resident, options.embeddings is not None)
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(table_writer(path, options.escape)) for name, path in paths.items() if path
        }

        def handle(event: Event) -> None:
            if isinstance(event, Rows):
                writers[event.table](event.chunk)

        _apply(job, saved, data, options, handle)
