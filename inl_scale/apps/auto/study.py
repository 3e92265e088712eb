"""A comparison's runs: equal search budgets, selection on validation alone, then fresh seeds."""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from inl_scale.apps.auto.ranges import trial_settings
from inl_scale.apps.auto.selection import Standing, best_first, choose
from inl_scale.apps.auto.statistics import BASELINE, against_baselines, summarise, verdict
from inl_scale.apps.auto.trials import Trial, run_trials
from inl_scale.apps.commands.run_folder import read_history
from inl_scale.apps.commands.settings import CompareOptions
from inl_scale.apps.commands.spreadsheets import write_table
from inl_scale.apps.relational.methods import methods_to_compare, suited_to
from inl_scale.config.run import Config
from inl_scale.engines.launch import wants_ray
from inl_scale.graph.manifest import VALID
from inl_scale.graph.store import Store
from inl_scale.methods.table import METHODS, resolve, with_user_model
from inl_scale.training.checkpoint import check_same_data, check_same_settings
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.files import read_json, write_whole
from inl_scale.utils.registry import RECIPE

STUDY_FILE = "study.json"
SEARCH_SEEDS_FROM = 1_000_000  # so that no final run shares a seed with the search


class Study:
    def __init__(self, store: Store, out: Path, base: Config, options: CompareOptions) -> None:
        self.store = store
        self.out = out
        self.base = base
        self.options = options
        self.methods = list(dict.fromkeys([BASELINE, *methods_to_compare(store, options)]))

    def trial(self, method: str, number: int, seed: int | None = None) -> Trial:
        """A trial of the search, or with `seed`, a final run of that trial's settings."""
        base = self.base
        name = f"trial-{number}" + ("" if seed is None else f"-seed-{seed}")
        own = {"method": method, "seed": base.seed + SEARCH_SEEDS_FROM + number if seed is None else seed}
        own |= {"workers": 1, "min_workers": None, "storage": None, "quiet": True}
        if "checkpoint_epochs" not in base.model_fields_set:
            own |= {"checkpoint_epochs": 10, "keep_checkpoints": 1}
        if method == BASELINE or METHODS[method].fitter:  # a changed part would turn it into something else
            own |= {"objective": None, "environment_source": None}
        if METHODS[method].fitter:
            own |= dict.fromkeys(RECIPE)
        settings = own | trial_settings(base, method, number)
        return Trial(
            self.out / "runs" / method / name, resolve(suited_to(self.store, with_user_model(base.changed(**settings))))
        )

    def check_folder(self) -> None:
        """More methods, seeds or trials may be added to a study; nothing else may change."""
        path = self.out / STUDY_FILE
        base = self.base
        pinned = sorted(
            base.model_fields_set & {"lr", "weight_decay", "penalty", "environments", "leaves", "shrinkage"}
        )
        record = {
            "data": self.store.fingerprint,
            "budget": [base.epochs, base.patience, pinned],
            "settings": base.identity(),
        }
        if not path.exists():
            write_whole(path, json.dumps(record, indent=1))
            return
        saved = read_json(path, "copy it again, or choose a new --out")
        check_same_settings(saved["settings"] | {"method": base.method}, base, self.out)
        check_same_data(self.store, saved["data"], self.out)
        if saved["budget"] != record["budget"]:
            what = "other --epochs, --patience or fixed settings"
            raise InputError(f"{self.out} holds a study with {what}: repeat its command, or choose a new --out")

    def best_trial(self, method: str) -> int | None:
        results = {number: self.trial(method, number).result() for number in range(self.options.trials)}
        selections = {number: result["selection"] for number, result in results.items() if result}
        # A trial that missed the shortcut is scored by the very validation that rewards it.
        reweighted = any(each["reweighted"] for each in selections.values())
        standings = {n: Standing(each["score"]) for n, each in selections.items() if each["reweighted"] == reweighted}
        if not standings:
            return None
        metric = next(result["metric"] for result in results.values() if result)
        return choose(best_first(standings, metric), metric)

    def run(self, stack: ExitStack) -> dict[str, Any]:
        base = self.base
        options = self.options
        cluster = None
        if wants_ray(base):
            from inl_scale.engines.ray_cluster import connected

            cluster = stack.enter_context(connected(base))
        search = [self.trial(method, number) for method in self.methods for number in range(options.trials)]
        # One trial leaves nothing to choose between.
        failures = run_trials(search, self.store, cluster, base.quiet) if options.trials > 1 else []
        chosen = {method: self.best_trial(method) if options.trials > 1 else 0 for method in self.methods}
        seeds = range(base.seed, base.seed + options.seeds)
        finals = {
            method: [] if number is None else [self.trial(method, number, seed) for seed in seeds]
            for method, number in chosen.items()
        }
        failures += run_trials([trial for own in finals.values() for trial in own], self.store, cluster, base.quiet)
        return self._summary(finals, chosen, failures)

    def _summary(
        self, finals: dict[str, list[Trial]], chosen: dict[str, int | None], failures: list[str]
    ) -> dict[str, Any]:
        results = {
            method: {trial.config.seed: result for trial in own if (result := trial.result())}
            for method, own in finals.items()
        }
        finished = [result for own in results.values() for result in own.values()]
        if not finished:
            raise TrainingError(f"every run failed. The first: {failures[0]}")
        scores = {method: {seed: result["scores"] for seed, result in own.items()} for method, own in results.items()}
        test_sets = [name for name in self.store.test_sets if name in finished[0]["scores"]]
        methods = summarise(scores, test_sets, finished[0]["metric"])
        for method, own in methods.items():
            seconds = [line["train_seconds"] for trial in finals[method] for line in read_history(trial.folder)]
            own["seconds_per_epoch"] = float(np.median(seconds)) if seconds else None
            runs = [sum(line["train_seconds"] for line in read_history(trial.folder)) for trial in finals[method]]
            own["seconds"] = float(np.median(runs)) if seconds else None
            number = chosen[method]
            own["settings"] = None if number is None else trial_settings(self.base, method, number)
            own["runs"] = [str(trial.folder.relative_to(self.out)) for trial in finals[method] if trial.result()]
        rows = [
            {"method": method, "seed": seed, "split": split, "score": score}
            for method, by_seed in scores.items()
            for seed, by_split in by_seed.items()
            for split, score in by_split.items()
        ]
        write_table(self.out / "results.csv", [pa.Table.from_pylist(rows)], self.options.escape)
        return {
            "metric": finished[0]["metric"],
            "trials": self.options.trials,
            "seeds": self.options.seeds,
            "test_sets": test_sets,
            "data": self.store.name,
            "sizes": {split: len(self.store.labelled(split)) for split in (VALID, *test_sets)},
            "chance": finished[0].get("chance", {}),
            "methods": methods,
            "failures": failures,
            "verdict": verdict(methods, finished[0]["metric"]) + against_baselines(methods, finished[0]["metric"]),
        }
