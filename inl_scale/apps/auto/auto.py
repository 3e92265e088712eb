"""The rounds of `auto`: all candidates, and then the chosen ones with validation too."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from inl_scale.apps.auto.blender import Blender, Finished
from inl_scale.apps.auto.kept_model import KeptModel
from inl_scale.apps.auto.portfolio import ADAPTING, candidates, without_validation
from inl_scale.apps.auto.tabular_models import TabularModel
from inl_scale.apps.auto.trials import Trial, outcomes
from inl_scale.apps.commands.printing import fraction
from inl_scale.apps.commands.run_folder import read_history
from inl_scale.apps.commands.settings import AutoOptions
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.engines.job import local_device
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import Validated, attach, calibrate_exactly
from inl_scale.inference.pair import ModelPair, both_of, with_choices
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.table import resolve
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most
from inl_scale.utils import compat
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.terminal import console

if TYPE_CHECKING:
    from inl_scale.engines.ray_cluster import Cluster

_NOT_FOR_CANDIDATES = {"minutes", "workers", "min_workers", "storage", "start_from", "plugins", "shortcuts"}
# Of --minutes. The rest is for scoring the blend.
SHARE_FOR_TRAINING = 0.95
SHARE_FOR_RETRAINING = 0.45
FEWEST_TO_ADAPT_TO = 100  # nodes
MOST_PREDICTED = 6000  # nodes, for their class shares
NO_TIME = "no time was left"


class Search:
    def __init__(
        self,
        store: Store,
        schema: Schema,
        out: Path,
        options: AutoOptions,
        cluster: Cluster | None,
        started: float,
        choices: dict[str, list[float]],
    ) -> None:
        self.store = store
        self.out = out
        self.options = options
        self.cluster = cluster
        self.started = started
        self.deadline = started + SHARE_FOR_TRAINING * 60 * (options.minutes or math.inf)
        self.group = Group(device=local_device(Resources(device="cpu" if cluster else options.device)))
        self.schema = schema
        self.blender = Blender(store, schema, self.group, options.transductive)
        self.blender.fixed = choices = _with_todays_names(choices)
        self.portfolio = self._portfolio(choices)
        self.left_out: list[str] = []
        retrains = options.minutes and not self.blender.validates_elsewhere
        self.reserve = SHARE_FOR_RETRAINING * 60 * (options.minutes or 0) if retrains else 0
        self.kept = KeptModel(out)
        self.pair: ModelPair | None = None  # of a candidate that kept a robust model too
        self.shortcuts: dict[str, Any] = {}  # what that candidate found
        self.environments: Tensor | None = None  # that a candidate found, for `explain`

    def _portfolio(self, choices: dict[str, list[float]]) -> dict[str, dict[str, Any]]:
        with_labels = self.blender.can_judge_labels or bool(choices)
        found = candidates(self.store, self.schema, with_labels, self.options.transductive, self.options.shortcuts)
        if self.options.transductive and any(_is_separate(self.store, split) for split in (TRAIN, VALID)):
            # Other graphs would only skew the scaling, and self-training loses there more often than it wins.
            found = {name: each | {"transductive": name == ADAPTING} for name, each in found.items()}
            if ADAPTING not in choices:
                found.pop(ADAPTING, None)
        if lacking := choices.keys() - found.keys():
            raise InputError(
                f"{self.options.start_from} chose '{min(lacking)}', which cannot be trained here: "
                "give data of the same kind, and the same --model and --transductive"
            )
        return {name: found[name] for name in choices or found}

    def _moved_shares(self) -> float | None:
        """How far the classes that self-training gives the target lie from training's, in total variation."""
        store = self.store
        target = np.setdiff1d(np.arange(store.num_nodes), np.union1d(store.labelled(TRAIN), store.labelled(VALID)))
        if store.test_sets:
            target = np.sort(np.concatenate([store.members(name) for name in store.test_sets]))
        if ADAPTING not in self.blender.candidates or len(target) < FEWEST_TO_ADAPT_TO:
            return None
        evaluator = Evaluator(store, self.group, self.options.transductive)
        predictions = evaluator.rows(self.blender.candidates[ADAPTING].model, None, at_most(target, MOST_PREDICTED))[0]
        return float(np.abs(predictions.cpu().numpy().mean(axis=0) - self.schema.task.constant_answer()).sum() / 2)

    def run(self) -> dict[str, Any]:
        """Return the result of the model that the folder then holds."""
        blender = self.blender
        for trial in self._in_turn(list(self.portfolio), self.store, self.out / "candidates"):
            self._enter(trial)
            self.kept.offer_interim(self._verdict()[0], set(blender.candidates))
            if self.options.shortcuts == "remove" and self.shortcuts:  # every other candidate would use the shortcut
                blender.fixed = {trial.folder.name: [1.0, 1.0]}
                break
        if not blender.candidates:
            raise TrainingError(f"every candidate failed. The first: {self.left_out[0]}")
        blender.moved_shares = self._moved_shares()
        # Which fit carries over to another domain is partly luck, and only validation there can tell.
        if not blender.validates_elsewhere:
            self.retrain([member.name for member in blender.blend()[0].members])
        saved, choice = self._verdict()
        result = self._finished_result(saved) | choice | {"left_out": self.left_out}
        return self.kept.offer_final(saved, result | {"seconds": time.time() - self.started})

    def _finished_result(self, saved: SavedModel) -> dict[str, Any]:
        """Calibrate the blend, set any robust model beside it, and take the first look at the test nodes."""
        evaluator = Evaluator.of(saved, self.store, self.group)
        validated = [calibrate_exactly(saved.model, evaluator)]
        if self.pair:
            saved.model = replace(self.pair, ordinary=saved.model)
            validated.append(
                Validated(self.pair.robust, evaluator.predictions(self.pair.robust, VALID), validated[0].targets)
            )
        attach(saved, evaluator, self.options.seed, validated)
        scored, choices = with_choices(saved.model, evaluator)
        return evaluator.results(scored) | ({"shortcuts": self.shortcuts | {"used": choices}} if self.shortcuts else {})

    def _enter(self, trial: Trial) -> None:
        started = time.time()
        name = trial.folder.name
        result = trial.result() or {}
        saved = SavedModel.load(trial.folder)
        model = both_of(saved.model)[0]
        assert isinstance(model, Predictor | TabularModel)
        if isinstance(saved.model, ModelPair):
            self.pair = saved.model
        if "shortcuts" in result:
            self.shortcuts = result["shortcuts"]
        if saved.environments is not None:
            self.environments = saved.environments
        self.blender.enter(name, Finished(model, result["seconds"], result["best_epoch"]))
        # Any member may have to be scored on each split at the end.
        self.deadline -= 2 * (time.time() - started)

    def retrain(self, names: list[str]) -> None:
        """Validation's labels are often the latest, and the choice no longer needs them."""
        options = self.options.changed(seed=self.options.seed ^ 1)  # so that the two runs err differently
        trials = []
        for name in sorted(names, key=lambda name: self.blender.candidates[name].seconds):
            candidate = self.blender.candidates[name]
            if settings := without_validation(self.portfolio[name], candidate.model):
                budget = Budget(self.deadline, (TRAIN,), retraining_epochs=candidate.epochs)
                trials.append(Trial(self.out / "retrained" / name, config_of(options, settings), budget))
        done = [trial for trial in trials if trial.result()]
        waiting = (trial for trial in trials if trial not in done and not trial.budget.is_spent)
        for trial in self._finished(waiting, self.store):
            # One that was cut far short has no validation to say whether it is any good.
            if trial.budget.is_spent and 2 * len(read_history(trial.folder)) < (trial.budget.retraining_epochs or 0):
                shutil.rmtree(trial.folder)
            else:
                done.append(trial)
        for trial in trials:
            if trial in done:
                self.blender.enter_retrained(trial.folder.name, _model_of(trial))
            elif trial.budget.is_spent:
                self.left_out.append(f"{trial.folder.relative_to(self.out)}: {NO_TIME}")

    def _in_turn(self, names: list[str], store: Store, folder: Path) -> Iterator[Trial]:
        """Those that an earlier start finished, and then the rest as they end."""
        trials = [Trial(folder / name, config_of(self.options, self.portfolio[name])) for name in names]
        waiting = [trial for trial in trials if trial.result() is None]
        yield from (trial for trial in trials if trial not in waiting)
        yield from self._finished(self._in_time(waiting), store)

    def _finished(self, trials: Iterable[Trial], store: Store) -> Iterator[Trial]:
        for trial, error in outcomes(trials, store, self.cluster):
            name = str(trial.folder.relative_to(self.out))
            if error is not None:
                self.left_out.append(f"{name}: {type(error).__name__}: {error}")
                notice(f"Failed, and left out: {self.left_out[-1]}")
                continue
            if not self.options.quiet:
                result = trial.result() or {}
                score = f"valid {fraction(result['scores'][VALID])}, " if VALID in result["scores"] else ""
                console.print(f"{name}: {score}{result['seconds']:.1f} s")
            yield trial

    def _in_time(self, trials: list[Trial]) -> Iterator[Trial]:
        """Each gets an equal share of what is left, so that what one leaves goes to the rest."""
        side_by_side = self.options.workers if self.cluster else 1
        for position, trial in enumerate(trials):
            left = self.deadline - self.reserve - time.time()
            if left <= 0 and (self.blender.candidates or position):
                self.left_out.append(f"{trial.folder.relative_to(self.out)}: {NO_TIME}")
                continue
            turns: float = math.ceil((len(trials) - position) / side_by_side)
            if self.cluster:  # all are sent at once, and wait their turn
                turns = math.ceil((len(trials)) / side_by_side) / (1 + position // side_by_side)
            trial.budget = Budget(time.time() + left / turns, splits=(VALID,))
            yield trial

    def _verdict(self) -> tuple[SavedModel, dict[str, Any]]:
        blend, choice = self.blender.blend()
        return SavedModel(blend, self.options.transductive, False, self.store.fingerprint, self.environments), choice


def _is_separate(store: Store, split: str) -> bool:
    """Whether there is more than the graph that a split sees, and no edge joins the two."""
    tier = store.tier_of(split)
    size = store.manifest.tier_sizes[tier]
    degree = store.adjacency.degree[:, :size]
    return size < store.num_nodes and np.array_equal(degree[tier], degree[store.last_tier])


def _with_todays_names(choices: dict[str, list[float]]) -> dict[str, list[float]]:
    """The default network takes the weights that an earlier release gave to networks of its own."""
    merged: dict[str, Any] = {}
    for name, weights in choices.items():
        name = compat.RETIRED_CANDIDATES.get(name, name)
        merged[name] = np.add(merged.get(name, 0), weights).tolist()
    return merged


def config_of(options: AutoOptions, candidate: dict[str, Any]) -> Config:
    shared = options.model_dump(exclude=_NOT_FOR_CANDIDATES)
    return resolve(Config.parse(shared | {"quiet": True, "checkpoint_epochs": 10, "keep_checkpoints": 1} | candidate))


def _model_of(trial: Trial) -> Predictor | TabularModel:
    model = SavedModel.load(trial.folder).model
    assert isinstance(model, Predictor | TabularModel)
    return model
