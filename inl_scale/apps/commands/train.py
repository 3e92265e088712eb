"""One training run, from a store and settings to a finished run folder."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from inl_scale.apps.commands.applying import point_out_chance
from inl_scale.apps.commands.loaded import Pipeline, load_model
from inl_scale.apps.commands.mirror import mirrored
from inl_scale.apps.commands.preflight import check_backbone, point_out_unused, prepare
from inl_scale.apps.commands.progress import Display
from inl_scale.apps.commands.run_folder import CONFIG_FILE, RunFolder
from inl_scale.apps.commands.starting import earlier_model, going_on, paced, point_out_unread
from inl_scale.apps.commands.user_model import check_recipe, checked_for_user_model
from inl_scale.apps.relational.methods import suited_before_import, suited_to
from inl_scale.apps.tables.opening import opened
from inl_scale.apps.tables.recipe import Reading
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config, load_config, overlaid
from inl_scale.config.training import Budget
from inl_scale.engines import torchrun
from inl_scale.engines.launch import launch
from inl_scale.engines.placing import placed
from inl_scale.graph.store import Store
from inl_scale.inference.module import GraphModule
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.table import resolve, with_user_model
from inl_scale.training.events import EpochsDone, Event
from inl_scale.training.job import TrainingJob
from inl_scale.training.sizes import settle
from inl_scale.utils.console import notice
from inl_scale.utils.machine import is_follower
from inl_scale.utils.registry import USER_MODEL, using_model

OnEpoch = Callable[[dict[str, Any]], object]


@dataclass
class Run:
    """A finished run of `train`.

    Attributes:
        path: Its folder.
        metric: The name of its score, such as `accuracy`.
        scores: That score on each split, as a fraction.
        best_epoch: The epoch that validation chose.
        model: The trained model, as `load_model` gives it.
    """

    path: Path
    metric: str
    scores: dict[str, float | None]
    best_epoch: int
    _user_model: Any = field(default_factory=USER_MODEL.get, repr=False)

    @classmethod
    def of(cls, path: Path, result: dict[str, Any]) -> Run:
        return cls(path, result["metric"], result["scores"], result["best_epoch"])

    @cached_property
    def model(self) -> GraphModule | Pipeline:
        with using_model(self._user_model):
            return load_model(self.path)


def run_training(
    store: Store,
    out: Path,
    config: Config,
    resume: bool,
    part_of_study: Budget | None = None,
    on_epoch: OnEpoch | None = None,
) -> Run:
    """A run that is part of a study is already checked, and stays in this process whatever cluster there is."""
    started = time.perf_counter()
    local = part_of_study is not None
    config = resolve(config)
    check_recipe(config)
    config, schema = (settle if local else prepare)(store, config)
    config = checked_for_user_model(config, schema, is_quiet=local)
    if part_of_study and part_of_study.retraining_epochs:  # after the schema, so that both runs read alike
        store = store.with_validation_in_training()
        config = config.changed(epochs=part_of_study.retraining_epochs)
    folder = RunFolder(out)
    with folder.claimed(resume):
        payload = None
        reported: list[dict[str, Any]] = []
        if checkpoint := folder.last_checkpoint():
            payload, snapshot = checkpoint
            snapshot.check_continues(config, store, out)
            schema = folder.schema_of(snapshot)
            reported += snapshot.position.history
        else:
            folder.check_may_start_afresh(config)
        job = TrainingJob(schema, config, payload, part_of_study or Budget())
        if config.start_from and not checkpoint:
            earlier = earlier_model(config)
            earlier.schema.check_conventions(store)
            earlier.schema.check_split(store)
            earlier.schema.columns_in(store)
            if "split" in store.manifest.origin and "split" not in earlier.schema.origin:
                notice(f"{config.start_from} keeps no rule for its split, so it may have trained on these test nodes.")
            job.schema = schema = earlier.schema.grown(schema)
            job.earlier = SavedModel(earlier, False, False, "", None).to_bytes()
        folder.begin(config, schema)
        with Display(config, schema.task.metric) as display:

            def handle(event: Event) -> None:
                folder.handle(event)
                display.handle(event)
                if on_epoch and isinstance(event, EpochsDone):
                    for line in event.history[len(reported) :]:  # restarted workers repeat some
                        reported.append(line)
                        on_epoch(json.loads(json.dumps(line)))

            result = launch(job, store, config, handle, local)
        result = folder.finish(result | {"seconds": time.perf_counter() - started})
    if not local:
        point_out_chance(result)
    return Run.of(out, result)


def train_on(data: Any, out: Path, config: Config, resume: bool, on_epoch: OnEpoch | None = None) -> Run:
    folder = RunFolder(out)
    if is_follower():
        config = _as_begun(config, out) if resume and (out / CONFIG_FILE).exists() else config
        with using_model(None if USER_MODEL.get() else config.model):
            return Run.of(out, torchrun.follow(config))
    folder.check_is_ours()
    with mirrored(out, config.storage, resume):
        config = _as_begun(config, out) if resume and (out / CONFIG_FILE).exists() else config
        with using_model(None if USER_MODEL.get() else config.model):
            return _train_as_settled(data, folder, with_user_model(config), resume, on_epoch)


def _as_begun(config: Config, out: Path) -> Config:
    """Return the run's own settings under those that are given again. Where it runs is not kept."""
    saved = load_config(out / CONFIG_FILE, {}).model_dump(exclude=set(Resources.model_fields) - {"plugins", "model"})
    return Config.parse(overlaid(saved, config.model_dump(exclude_unset=True)))


def _train_as_settled(data: Any, folder: RunFolder, config: Config, resume: bool, on_epoch: OnEpoch | None) -> Run:
    out = folder.path
    checkpoint = folder.last_checkpoint() if resume else None
    # Tables are read by the rules that the model began under, which a later release may have changed.
    reading = (
        Reading(folder.schema_of(checkpoint[1]), "continue" if config.start_from else "resume") if checkpoint else None
    )
    earlier = earlier_model(config) if config.start_from and not checkpoint else None
    if earlier:
        config = going_on(config, earlier, out)
        reading = Reading(earlier.schema, "continue")
    config = suited_before_import(data, config)
    point_out_unused(config)  # it also checks the names, which should not wait for an import of tables
    check_backbone(resolve(config))
    with placed(data, config) as placed_data, opened(placed_data, reading, config) as store:
        if earlier:
            point_out_unread(earlier.schema, store)
            config = paced(config, earlier, store)
        return run_training(store, out, suited_to(store, config), resume, on_epoch=on_epoch)
