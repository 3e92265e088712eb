"""Applying a finished run to data: `predict` and `evaluate`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from inl_scale.commands.preflight import point_out_chance
from inl_scale.commands.settings import EvaluateOptions, PredictOptions, ScoreOptions
from inl_scale.console import notice
from inl_scale.engines import torchrun
from inl_scale.engines.job import Handler, Job, local_device
from inl_scale.engines.launch import launch, wants_ray
from inl_scale.engines.rank import is_follower
from inl_scale.engines.scoring import EvaluationJob, PredictionJob
from inl_scale.errors import InputError
from inl_scale.graph.store import Store
from inl_scale.importing.in_memory import like
from inl_scale.importing.opening import opened
from inl_scale.importing.recipe import Reading
from inl_scale.importing.source_tables import check_spares_the_data
from inl_scale.inference.drift import unfamiliar_columns
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.predictions import predict_all, prediction_rows
from inl_scale.inference.saved import SavedModel, model_file
from inl_scale.methods.table import import_plugins
from inl_scale.models.blend import network_in
from inl_scale.ops.collectives import Group
from inl_scale.outputs import check_not_an_input
from inl_scale.sampling.known_labels import may_be_inputs
from inl_scale.spreadsheets import table_writer
from inl_scale.tasks.task import listing
from inl_scale.training.events import Event, Rows


def load_saved(run: Path, options: EvaluateOptions) -> SavedModel:
    import_plugins(options.plugins)
    return SavedModel.load(run)


@contextmanager
def opened_for(saved: SavedModel, data: Any) -> Iterator[Store]:
    """`data` as the model reads it, with notices of whatever in it is unlike the training data."""
    schema = saved.model.schema
    with opened(data, Reading(schema)) as store:
        schema.columns_in(store)
        schema.check_conventions(store)
        if not store.has_fingerprint(saved.trained_on):
            if store.adjacency.weight is not None and not schema.weighted:
                notice(f"The model was trained without edge weights, so those of {store.name} are not used.")
            if saved.model.reads_labels and not len(may_be_inputs(store, None)):
                notice(f"The model reads known labels, and {store.name} has none in a 'train' or 'valid' split.")
            for warning in unfamiliar_columns(schema, store):
                notice(warning)
        yield store


def _apply(job: Job, store: Store, options: EvaluateOptions, handle: Handler, shared: Path) -> Any:
    """Every Ray node must see the folder that Ray Train works in, and `shared` is likelier to be on a shared disk."""
    parent = shared if wants_ray(options) and shared.is_dir() and os.access(shared, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".inl-scale-", dir=parent) as folder:
        # A restart would send its rows again.
        return launch(job, store, options.changed(max_failures=0), handle, Path(folder))


def score_splits(run: Path, data: Any, options: ScoreOptions) -> dict[str, Any]:
    if is_follower():
        return torchrun.follow(options)
    saved = load_saved(run, options)
    schema = saved.model.schema
    if options.metric:
        task = schema.task.model_copy(update={"metric": schema.task.checked_metric(options.metric)})
        saved.model.schema = schema.with_task(task)
    job = EvaluationJob(saved.to_bytes(), options.standardize_domains, options.resident)
    with opened_for(saved, data) as store:
        result = _apply(job, store, options, lambda event: None, run)
    if undefined := [name for name, score in result["scores"].items() if score is None]:
        notice(
            f"{result['metric']} is undefined on {listing(undefined)}, where the labels are all alike or all unseen."
        )
    point_out_chance(result)
    return result


def _check_can_predict(saved: SavedModel, options: PredictOptions) -> None:
    if options.embeddings and network_in(saved.model) is None:
        raise InputError("--embeddings needs a network, and this model is of trees or linear models alone: drop it")


def write_predictions(run: Path, data: Any, out: Path, options: PredictOptions) -> None:
    if is_follower():
        torchrun.follow(options)
        return
    saved = load_saved(run, options)
    paths = {"predictions": out, "embeddings": options.embeddings}
    if options.embeddings and options.embeddings.resolve() == out.resolve():
        raise InputError(f"--out and --embeddings both name {out}: give two files")
    _check_can_predict(saved, options)
    job = PredictionJob(saved.to_bytes(), options.standardize_domains, options.resident, options.embeddings is not None)
    with ExitStack() as stack:
        store = stack.enter_context(opened_for(saved, data))
        for flag, path in (("--out", out), ("--embeddings", options.embeddings)):
            if path:
                check_spares_the_data(path, data, store, flag)
                check_not_an_input(path, [model_file(run)], flag)
        writers = {
            name: stack.enter_context(table_writer(path, options.escape)) for name, path in paths.items() if path
        }

        def handle(event: Event) -> None:
            if isinstance(event, Rows):
                writers[event.table](event.chunk)

        _apply(job, store, options, handle, out.parent)


def prediction_table(saved: SavedModel, data: Any, options: PredictOptions) -> Any:
    """Computed in this process."""
    if options.embeddings:
        raise InputError("embeddings are written beside a file of predictions: give `out`")
    standardize = saved.standardize_domains if options.standardize_domains is None else options.standardize_domains
    with opened_for(saved, data) as store:
        group = Group(device=local_device(options))
        evaluator = Evaluator(store, group, saved.transductive, standardize, options.resident)
        (predictions,) = predict_all(evaluator, saved.model, embeddings=False)
        return like(pa.concat_tables(prediction_rows(store, saved.model.schema, predictions)), data)
