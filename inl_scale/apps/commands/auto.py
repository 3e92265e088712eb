"""`auto`: train a short list of candidates, judge them on validation, and save the best or a blend as one run."""

from __future__ import annotations

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from inl_scale.apps.auto.auto import Search, config_of
from inl_scale.apps.auto.kept_model import finished_result
from inl_scale.apps.commands.applying import point_out_chance
from inl_scale.apps.commands.leaderboard import leaderboard
from inl_scale.apps.commands.loaded import load_model
from inl_scale.apps.commands.mirror import mirrored
from inl_scale.apps.commands.preflight import prepare
from inl_scale.apps.commands.run_folder import RUN_FILES, SCHEMA_FILE, reading_to_resume
from inl_scale.apps.commands.settings import AutoOptions
from inl_scale.apps.commands.starting import point_out_unread
from inl_scale.apps.relational.methods import suited_to
from inl_scale.apps.tables.opening import opened
from inl_scale.apps.tables.recipe import Reading
from inl_scale.config.base import flag
from inl_scale.config.resources import Resources
from inl_scale.engines.launch import wants_ray
from inl_scale.engines.placing import placed
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.saved import load_schema
from inl_scale.methods.table import built_ins_only
from inl_scale.ops.memory import limited_threads
from inl_scale.training.checkpoint import check_same_data
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import exclusive, read_json, remove_partial_files, write_whole
from inl_scale.utils.machine import under_torchrun
from inl_scale.utils.outputs import check_replaceable, holds, list_files
from inl_scale.utils.registry import USER_MODEL, using_model
from inl_scale.utils.uris import local_run

AUTO_FILE = "auto.json"
_FIX = "copy it again, or choose a new --out"
_FILES = (*RUN_FILES, AUTO_FILE)


@dataclass
class AutoRun:
    """A finished run of `auto`.

    Attributes:
        path: Its folder.
        metric: The name of its score, such as `accuracy`.
        scores: That score on each split, as a fraction.
        candidates: Each candidate's validation score and weight.
        leaderboard: Those as text, with the reasons for the choice.
        model: The blend, as `load_model` gives it.
    """

    path: Path
    metric: str
    scores: dict[str, float | None]
    candidates: list[dict[str, Any]]
    leaderboard: str
    _user_model: Any = field(default_factory=USER_MODEL.get, repr=False)

    @cached_property
    def model(self) -> Any:
        with using_model(self._user_model):
            return load_model(self.path)


def _with_earlier_settings(out: Path, options: AutoOptions, resume: bool) -> AutoOptions:
    """Refuses a folder that is not this command's to write."""
    record = out / AUTO_FILE
    if out.is_dir() and not record.exists() and any(out.glob("[!.]*")):
        raise InputError(f"{out} exists and is not a run of `auto`: choose another --out")
    check_replaceable(out, _FILES, lambda folder: holds(folder / AUTO_FILE, b'"settings": {'))
    if not record.exists():
        return options
    if not resume:
        raise InputError(f"{out} already holds a run: pass --resume to continue it, or choose another --out")
    earlier = read_json(record, _FIX)["settings"]
    for name in options.model_fields_set & set(earlier):
        if earlier[name] != options.model_dump(mode="json")[name]:
            raise InputError(
                f"{out} was started with {flag(name)} {earlier[name]}, not {getattr(options, name)}: "
                "resume with the same settings, or choose a new --out"
            )
    return options.changed(**earlier)


def _begin(out: Path, store: Store, schema: Schema, options: AutoOptions, choices: dict[str, list[float]]) -> None:
    record = out / AUTO_FILE
    if record.exists():
        check_same_data(store, read_json(record, _FIX)["data"], out)
    remove_partial_files(out)
    settings = options.model_dump(mode="json", exclude={"minutes", *Resources.model_fields})
    list_files(out, _FILES)
    write_whole(record, json.dumps({"data": store.fingerprint, "settings": settings, "choices": choices}, indent=1))
    write_whole(out / SCHEMA_FILE, json.dumps(schema.readable(), indent=1))


def _starting_point(out: Path, options: AutoOptions) -> tuple[AutoOptions, Reading | None, dict[str, list[float]]]:
    """The settings, how to read the tables, and the weights of the candidates, if they are settled."""
    run: str | Path | None = options.start_from
    if (out / AUTO_FILE).exists():
        reading = reading_to_resume(out)
        reading = reading and Reading(reading.schema, "continue" if run else "resume")
        return options, reading, read_json(out / AUTO_FILE, _FIX).get("choices", {})
    if run is None:
        return options, None, {}
    run = local_run(run)
    result = finished_result(run)
    if result is None or not (run / AUTO_FILE).exists():
        raise InputError(f"--start-from {run} is no finished run of `auto`: name one, or use `train --start-from`")
    weights = {line["name"]: [line["weight_attached"], line["weight_apart"]] for line in result["candidates"]}
    earlier = read_json(run / AUTO_FILE, _FIX)["settings"]
    options = AutoOptions.parse(earlier | options.model_dump(exclude_unset=True))
    return options, Reading(load_schema(run), "continue"), {name: own for name, own in weights.items() if any(own)}


def auto_on(data: Any, out: Path, options: AutoOptions, resume: bool) -> AutoRun:
    if under_torchrun():
        raise InputError("`auto` does not run under torchrun: start it once, with --workers for Ray")
    with mirrored(out, options.storage, resume):
        return _search(data, out, options, resume)


def _search(data: Any, out: Path, options: AutoOptions, resume: bool) -> AutoRun:
    started = time.time()
    options = _with_earlier_settings(out, options, resume)
    options, reading, choices = _starting_point(out, options)
    with placed(data, options) as placed_data, opened(placed_data, reading, options) as store, ExitStack() as stack:
        stack.enter_context(built_ins_only())
        if not len(store.labelled(VALID)):
            raise InputError(f"{store.name} has no labelled 'valid' node, and `auto` chooses by them: add that split")
        plain = config_of(options, {"method": "erm"})
        suited_to(store, plain)  # which refuses the flags that do not apply
        if reading and choices:
            reading.schema.check_split(store)
            point_out_unread(None, store)
        _, schema = prepare(store, plain)
        stack.enter_context(exclusive(out / ".lock", f"{out} is in use by a run in progress: wait for it"))
        stack.enter_context(limited_threads(options.cpus_per_worker))
        summarised = bool(store.manifest.origin.get("options", {}).get("edge_summaries"))
        _begin(out, store, schema, options.changed(edge_summaries=summarised), choices)
        result = finished_result(out)
        if result is None or result["left_out"]:
            cluster = None
            if wants_ray(options):
                from inl_scale.engines.ray_cluster import connected

                cluster = stack.enter_context(connected(options))
            result = Search(store, schema, out, options, cluster, started, choices).run()
    point_out_chance(result)
    return AutoRun(out, result["metric"], result["scores"], result["candidates"], leaderboard(result))
