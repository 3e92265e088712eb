"""`auto`: train a short list of candidates, judge them on validation, and save the best or a blend as one run."""

from __future__ import annotations

import json
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from inl_scale.commands.applying import point_out_chance
from inl_scale.commands.leaderboard import leaderboard
from inl_scale.commands.loaded import load_model
from inl_scale.commands.preflight import prepare
from inl_scale.commands.run_folder import RESULT_FILE, RUN_FILES, SCHEMA_FILE
from inl_scale.commands.settings import AutoOptions
from inl_scale.commands.trials import Trial, outcomes
from inl_scale.config import Config
from inl_scale.console import console, notice
from inl_scale.engines.job import local_device
from inl_scale.engines.launch import wants_ray
from inl_scale.engines.placing import placed
from inl_scale.engines.rank import under_torchrun
from inl_scale.engines.settings import Resources
from inl_scale.errors import InputError, TrainingError
from inl_scale.files import exclusive, remove_partial_files, write_whole
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.importing.fates import has_unused_edge_numbers
from inl_scale.importing.opening import is_stored, opened
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import finish
from inl_scale.inference.saved import MODEL_FILE, SavedModel
from inl_scale.methods.table import resolve
from inl_scale.models.blend import Blend
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import limited_threads
from inl_scale.outputs import check_replaceable, starts_like
from inl_scale.printing import fraction
from inl_scale.search.budget import Budget
from inl_scale.search.communities import can_stand_in, with_communities_held_out
from inl_scale.search.judging import Judge
from inl_scale.search.portfolio import candidates, linked_candidates
from inl_scale.search.race import propose
from inl_scale.settings import flag
from inl_scale.training.setup import new_trainer

if TYPE_CHECKING:
    from inl_scale.engines.ray_cluster import Cluster

AUTO_FILE = "auto.json"
_FILES = RUN_FILES | {AUTO_FILE: starts_like(rb'\{\s*"data": "[0-9a-f]{64}",\s*"settings": ')}
_NOT_FOR_CANDIDATES = {"minutes", "workers", "min_workers", "storage"}
SHARE_FOR_TRAINING = 0.8  # of --minutes; the rest is for scoring the blend


@dataclass
class AutoRun:
    """A finished run of `auto`. `scores` are by split, as fractions."""

    path: Path
    metric: str
    scores: dict[str, float | None]
    candidates: list[dict[str, Any]]
    leaderboard: str

    @cached_property
    def model(self) -> Any:
        return load_model(self.path)


class Search:
    def __init__(
        self, store: Store, schema: Schema, out: Path, options: AutoOptions, cluster: Cluster | None, started: float
    ) -> None:
        self.store = store
        self.out = out
        self.options = options
        self.cluster = cluster
        self.deadline = started + SHARE_FOR_TRAINING * 60 * (options.minutes or math.inf)
        self.group = Group(device=local_device(Resources(device="cpu" if cluster else options.device)))
        self.judge = Judge(store, schema, self.group)
        self.candidates = candidates(len(store.labelled(TRAIN)), self.judge.can_judge_labels, schema.task)
        if store.linked:
            self.candidates = linked_candidates(len(store.labelled(TRAIN)))
        self.left_out: list[str] = []
        self.environments: Tensor | None = None  # that a candidate found, for `explain`

    def run(self) -> dict[str, Any]:
        judge = self.judge
        label_free = [name for name, settings in self.candidates.items() if not settings.get("neighbour_labels")]
        later = len(label_free) if judge.needs_communities else 0
        for trial in self._finished(list(self.candidates), self.store, self.out / "candidates", later):
            self._enter(trial)
            self._save(self._verdict()[0])
        if not judge.entrants:
            raise TrainingError(f"every candidate failed. The first: {self.left_out[0]}")
        if judge.needs_communities and time.time() < self.deadline:
            self._judge_apart([name for name in label_free if name in judge.entrants])
        saved, choice = self._verdict()
        evaluator = Evaluator.of(saved, self.store, self.group)
        finish(saved, evaluator)
        assert saved.profile and saved.profile.validation
        saved.profile.validation.score_apart = choice["validation"]["score_apart"]
        self._save(saved)
        # The first look at the test nodes.
        return evaluator.results(saved.model) | choice | {"left_out": self.left_out}

    def _enter(self, trial: Trial) -> None:
        started = time.time()
        name = trial.folder.name
        result = trial.result() or {}
        saved = SavedModel.load(trial.folder)
        model = saved.model
        assert not isinstance(model, Blend)
        if saved.environments is not None:
            self.environments = saved.environments
        self.judge.enter(name, model, result["seconds"])
        if result["selection"]["reweighted"]:
            trainer = new_trainer(self.store, model.schema, trial.config, self.group)
            self.judge.reweigh(propose(trainer, self.store).valid_weight, by=name)
        # Any member may have to be scored on each split at the end.
        self.deadline -= time.time() - started

    def _judge_apart(self, names: list[str]) -> None:
        with tempfile.TemporaryDirectory(prefix="inl-scale-") as folder:
            communities = with_communities_held_out(self.store, Path(folder) / "store", self.options.seed)
            if not can_stand_in(communities, self.judge.schema):
                return
            for trial in self._finished(names, communities, self.out / "held-out"):
                model = SavedModel.load(trial.folder).model
                assert not isinstance(model, Blend)
                self.judge.enter_held_out(trial.folder.name, model, communities)

    def _finished(self, names: list[str], store: Store, folder: Path, later: int = 0) -> Iterator[Trial]:
        """Those that an earlier start finished, and then the rest as they end. `later` ones will need time too."""
        trials = [Trial(folder / name, config_of(self.options, self.candidates[name])) for name in names]
        waiting = [trial for trial in trials if trial.result() is None]
        yield from (trial for trial in trials if trial not in waiting)
        for trial, error in outcomes(self._in_time(waiting, later), store, self.cluster):
            name = str(trial.folder.relative_to(self.out))
            if error is not None:
                self.left_out.append(f"{name}: {type(error).__name__}: {error}")
                notice(f"Failed, and left out: {self.left_out[-1]}")
                continue
            if not self.options.quiet:
                result = trial.result() or {}
                console.print(f"{name}: valid {fraction(result['scores'][VALID])}, {result['seconds']:.1f} s")
            yield trial

    def _in_time(self, trials: list[Trial], later: int) -> Iterator[Trial]:
        """Each gets an equal share of what is left, so that what one leaves goes to the rest."""
        side_by_side = self.options.workers if self.cluster else 1
        for position, trial in enumerate(trials):
            left = self.deadline - time.time()
            if left <= 0 and (self.judge.entrants or position):
                self.left_out.append(f"{trial.folder.relative_to(self.out)}: no time was left")
                continue
            turns: float = math.ceil((len(trials) + later - position) / side_by_side)
            if self.cluster:  # all are sent at once, and wait their turn
                turns = math.ceil((len(trials) + later) / side_by_side) / (1 + position // side_by_side)
            trial.budget = Budget(time.time() + left / turns, splits=(VALID,))
            yield trial

    def _verdict(self) -> tuple[SavedModel, dict[str, Any]]:
        blend, choice = self.judge.verdict()
        return SavedModel(blend, False, False, self.store.fingerprint, self.environments), choice

    def _save(self, saved: SavedModel) -> None:
        (self.out / RESULT_FILE).unlink(missing_ok=True)  # it described the model being replaced
        write_whole(self.out / MODEL_FILE, saved.to_bytes())


def config_of(options: AutoOptions, candidate: dict[str, Any]) -> Config:
    shared = options.model_dump(exclude=_NOT_FOR_CANDIDATES)
    return resolve(Config.parse(shared | {"quiet": True, "checkpoint_epochs": 10, "keep_checkpoints": 1} | candidate))


def _with_earlier_settings(out: Path, options: AutoOptions, resume: bool) -> AutoOptions:
    """Refuses a folder that is not this command's to write."""
    record = out / AUTO_FILE
    if out.is_dir() and not record.exists() and any(out.glob("[!.]*")):
        raise InputError(f"{out} exists and is not a run of `auto`: choose another --out")
    check_replaceable(out, _FILES)
    if not record.exists():
        return options
    if not resume:
        raise InputError(f"{out} already holds a run: pass --resume to continue it, or choose another --out")
    earlier = json.loads(record.read_bytes())["settings"]
    for name in options.model_fields_set & set(earlier):
        if earlier[name] != getattr(options, name):
            raise InputError(
                f"{out} was started with {flag(name)} {earlier[name]}, not {getattr(options, name)}: "
                "resume with the same settings, or choose a new --out"
            )
    return options.changed(**earlier)


def _begin(out: Path, store: Store, schema: Schema, options: AutoOptions) -> None:
    record = out / AUTO_FILE
    if record.exists() and not store.has_fingerprint(json.loads(record.read_bytes())["data"]):
        raise InputError(f"{out} was trained on other data: resume on that store, or choose a new --out")
    remove_partial_files(out)
    settings = options.model_dump(mode="json", exclude={"minutes", *Resources.model_fields})
    write_whole(record, json.dumps({"data": store.fingerprint, "settings": settings}, indent=1))
    write_whole(out / SCHEMA_FILE, json.dumps(schema.readable(), indent=1))


@contextmanager
def _opened_whole(data: Any, options: AutoOptions) -> Iterator[Store]:
    """Numeric edge columns are used too, unless the user said otherwise."""
    with opened(data, settings=options) as store:
        if is_stored(data) or "edge_summaries" in options.model_fields_set or not has_unused_edge_numbers(store):
            yield store
            return
    with opened(data, settings=options.changed(edge_summaries=True)) as store:
        yield store


def auto_on(data: Any, out: Path, options: AutoOptions, resume: bool) -> AutoRun:
    started = time.time()
    if under_torchrun():
        raise InputError("`auto` does not run under torchrun: start it once, with --workers for Ray")
    options = _with_earlier_settings(out, options, resume)
    with placed(data, options) as placed_data, _opened_whole(placed_data, options) as store, ExitStack() as stack:
        if not len(store.labelled(VALID)):
            raise InputError(f"{store.name} has no labelled 'valid' node, and `auto` chooses by them: add that split")
        schema = prepare(store, config_of(options, {"method": "erm"}), may_be_transductive=False)
        stack.enter_context(exclusive(out / ".lock", f"{out} is in use by a run in progress: wait for it"))
        stack.enter_context(limited_threads(options.cpus_per_worker))
        summarised = bool(store.manifest.origin.get("options", {}).get("edge_summaries"))
        _begin(out, store, schema, options.changed(edge_summaries=summarised))
        cluster = None
        if wants_ray(options):
            from inl_scale.engines.ray_cluster import connected

            cluster = stack.enter_context(connected(options))
        result = Search(store, schema, out, options, cluster, started).run()
        write_whole(out / RESULT_FILE, json.dumps(result | {"seconds": time.time() - started}, indent=1) + "\n")
    point_out_chance(result)
    return AutoRun(out, result["metric"], result["scores"], result["candidates"], leaderboard(result))
