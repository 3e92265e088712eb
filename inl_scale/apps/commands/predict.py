"""`predict`: to a file, to a folder of parts, or to a table in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.commands.adding import rows_with_added
from inl_scale.apps.commands.applying import as_asked, change_task, choose_models, load_saved, opened_for
from inl_scale.apps.commands.settings import PredictOptions
from inl_scale.apps.commands.spreadsheets import table_writer
from inl_scale.apps.tables.in_memory import like
from inl_scale.apps.tables.source_tables import check_spares_the_data
from inl_scale.engines import torchrun
from inl_scale.engines.job import local_device
from inl_scale.engines.launch import launch
from inl_scale.engines.scoring import PredictionJob
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.parts import Parts, names_parts
from inl_scale.inference.predictions import chosen_nodes, embedding_rows, in_chunks, prediction_rows
from inl_scale.inference.saved import SavedModel, model_file
from inl_scale.ops.collectives import Group
from inl_scale.tasks.task import Task
from inl_scale.training.events import Event, Predicted
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import is_follower
from inl_scale.utils.outputs import check_not_an_input
from inl_scale.utils.uris import is_uri


def _job(saved: SavedModel, store: Store, options: PredictOptions, parts: Sequence[Parts] = ()) -> PredictionJob:
    nodes = chosen_nodes(store, options.nodes, options.split) if options.nodes or options.split else None
    choose_models(saved, store)
    return PredictionJob(saved.to_bytes(), options.resident, nodes, options.embeddings is not None, parts)


def _deciding_task(saved: SavedModel, options: PredictOptions) -> Task:
    """Give the model any threshold that was asked for, and return its task."""
    task = saved.model.schema.task
    if options.top and task.flagged_output is None:
        raise InputError(f"--top needs a binary task, and this one is {task.kind}: drop it, and sort the predictions")
    if (threshold := options.threshold) is not None:
        change_task(saved.model, lambda own: own.with_threshold(threshold))
    return saved.model.schema.task


def _with_top_flagged(table: pa.Table, task: Task, top: int | None) -> pa.Table:
    """Of nodes that tie, those with the lower ids are flagged, so that there are exactly so many."""
    if top is None or task.flagged_output is None:
        return table
    keys = table.column_names[: table.column_names.index("prediction")]
    order = [(f"p_{task.classes[task.flagged_output]}", "descending"), *((key, "ascending") for key in keys)]
    decided = np.full(len(table), 1 - task.flagged_output)
    decided[pc.sort_indices(table, order).to_numpy()[:top]] = task.flagged_output
    return table.set_column(table.column_names.index("prediction"), "prediction", pa.array(task.classes).take(decided))


def _recommendations(saved: SavedModel, store: Store, options: PredictOptions) -> Iterator[pa.Table]:
    """In this process."""
    from inl_scale.apps.relational.recommend import recommendations  # pandas is slow to import

    return recommendations(saved, store, options, Group(device=local_device(options)))


def write_predictions(run: Path, data: Any, out: str | Path, options: PredictOptions) -> None:
    if is_follower():
        if not options.recommend:
            torchrun.follow(options)
    elif names_parts(out):
        _write_parts(run, data, str(out), options)
    else:
        _write_file(run, data, Path(out), options)


def _write_parts(run: Path, data: Any, out: str, options: PredictOptions) -> None:
    if options.top or options.recommend:
        raise InputError(f"--top and --recommend need one file, and {out} is a folder of parts: give --out a file")
    if options.embeddings and not names_parts(options.embeddings):
        raise InputError(f"--out {out} is a folder of parts, so --embeddings must be one too: end it with /")
    saved = load_saved(run, options)
    _deciding_task(saved, options)
    places = _places(saved, out, options)
    with opened_for(saved, data, options) as store:
        for flag, place in places.items():
            if not is_uri(place):
                check_spares_the_data(Path(place), data, store, flag)
        parts = [Parts(place) for place in places.values()]
        job = _job(saved, store, options, parts)
        for each in parts:
            each.prepare()
        attempt = launch(job, store, options, lambda event: None)
        for each in reversed(parts):
            each.commit(attempt)


def _places(saved: SavedModel, out: str, options: PredictOptions) -> dict[str, str]:
    """Return where the predictions go, and any embeddings, by flag."""
    if not options.embeddings:
        return {"--out": out}
    if Path(options.embeddings).resolve() == Path(out).resolve():
        raise InputError(f"--out and --embeddings both name {out}: give two places")
    if saved.model.network is None:
        raise InputError("--embeddings needs a network, and this model is of trees or linear models alone: drop it")
    return {"--out": out, "--embeddings": options.embeddings}


def _write_file(run: Path, data: Any, out: Path, options: PredictOptions) -> None:
    saved = load_saved(run, options)
    task = _deciding_task(saved, options)
    if options.embeddings and names_parts(options.embeddings):
        raise InputError(
            f"--embeddings {options.embeddings} is a folder of parts, so --out must be one too: end it with /"
        )
    paths = {flag: Path(place) for flag, place in _places(saved, str(out), options).items()}
    with ExitStack() as stack:
        store = stack.enter_context(opened_for(saved, data, options))
        for flag, path in paths.items():
            check_spares_the_data(path, data, store, flag)
            check_not_an_input(path, [model_file(run)], flag)
        writers = [stack.enter_context(table_writer(path, options.escape)) for path in paths.values()]
        if options.recommend:
            for table in _recommendations(saved, store, options):
                writers[0](table)
            return
        held: list[pa.Table] = []  # under --top, until all are known

        written = 0

        def handle(event: Event) -> None:
            nonlocal written
            if not isinstance(event, Predicted):
                return
            new = slice(written - event.start, None)
            nodes = event.nodes[new]
            written += len(nodes)
            write = held.append if options.top else writers[0]
            write(prediction_rows(store, saved.model, nodes, event.rows[0][new]))
            if options.embeddings:
                writers[1](embedding_rows(store, nodes, event.rows[1][new]))

        launch(_job(saved, store, options), store, options, handle)
        if held:
            writers[0](_with_top_flagged(pa.concat_tables(held), task, options.top))


def prediction_table(saved: SavedModel, data: Any, options: PredictOptions, added: Any = None) -> Any:
    """Predict in this process. `added` holds the tables of new nodes and of their edges."""
    if added is not None and (options.split or options.recommend):
        raise InputError("added= takes no split or recommend: name the nodes with nodes=")
    if options.embeddings:
        raise InputError("embeddings are written beside the predictions: give `out`, and a path as `embeddings`")
    saved = as_asked(saved, options)
    task = _deciding_task(saved, options)
    with opened_for(saved, data, options) as store:
        if options.recommend:
            return like(pa.concat_tables(_recommendations(saved, store, options)), data)
        choose_models(saved, store)
        if added is not None:
            return like(
                _with_top_flagged(rows_with_added(saved, store, added, options.nodes), task, options.top), added
            )
        evaluator = Evaluator.of(saved, store, Group(device=local_device(options)), options.resident)
        chunks = in_chunks(evaluator, saved.model, chosen_nodes(store, options.nodes, options.split))
        tables = [prediction_rows(store, saved.model, nodes, rows[0]) for nodes, rows in chunks]
        return like(_with_top_flagged(pa.concat_tables(tables), task, options.top), data)
