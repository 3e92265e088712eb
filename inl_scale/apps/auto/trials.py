"""Running a study's runs: one after another here, or side by side on Ray. A finished one is never run again."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inl_scale.apps.commands.printing import fraction
from inl_scale.apps.commands.run_folder import CHECKPOINTS, RESULT_FILE
from inl_scale.apps.commands.train import run_training
from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.manifest import VALID
from inl_scale.graph.store import Store
from inl_scale.utils import compat
from inl_scale.utils.console import notice
from inl_scale.utils.files import read_json, write_whole
from inl_scale.utils.terminal import console

if TYPE_CHECKING:
    from inl_scale.engines.ray_cluster import Cluster


@dataclass
class Trial:
    folder: Path
    config: Config
    budget: Budget = field(default_factory=Budget)

    def result(self) -> dict[str, Any] | None:
        path = self.folder / RESULT_FILE
        if not path.exists():
            return None
        return compat.upgraded_result(read_json(path, "delete its folder, and it is trained again"))


def _train_elsewhere(config: Config, budget: Budget, store: Store) -> dict[str, bytes]:
    """The run's files, since a Ray node may not see the study's folder."""
    with tempfile.TemporaryDirectory(prefix="inl-scale-") as folder:
        run = run_training(store, Path(folder), config, resume=False, part_of_study=budget).path
        files = {str(file.relative_to(run)): file for file in run.rglob("[!.]*") if file.is_file()}
        return {name: file.read_bytes() for name, file in files.items() if not name.startswith(CHECKPOINTS)}


def _here(trials: Iterable[Trial], store: Store) -> Iterator[tuple[Trial, BaseException | None]]:
    for trial in trials:
        try:
            run_training(store, trial.folder, trial.config, resume=True, part_of_study=trial.budget)
        except OSError:  # a full disk would fail every other trial too
            raise
        except Exception as error:
            yield trial, error
        else:
            yield trial, None


def _on_ray(trials: list[Trial], store: Store, cluster: Cluster) -> Iterator[tuple[Trial, BaseException | None]]:
    from inl_scale.engines.ray_tasks import spread

    reserved = {"cpus_per_worker": cluster.cpus, "device": "cuda" if cluster.gpus else "cpu"}
    tasks = [partial(_train_elsewhere, trial.config.changed(**reserved), trial.budget) for trial in trials]
    for position, outcome in spread(tasks, store, cluster):
        if not isinstance(outcome, BaseException):
            for name in sorted(outcome, key=lambda name: name == RESULT_FILE):  # last, since it marks the run done
                write_whole(trials[position].folder / name, outcome[name])
        yield trials[position], outcome if isinstance(outcome, BaseException) else None


def outcomes(
    trials: Iterable[Trial], store: Store, cluster: Cluster | None
) -> Iterator[tuple[Trial, BaseException | None]]:
    """Each trial as it ends, with its error if it failed. Here, the next is not asked for until then."""
    return _on_ray(list(trials), store, cluster) if cluster else _here(trials, store)


def run_trials(trials: list[Trial], store: Store, cluster: Cluster | None, quiet: bool) -> list[str]:
    """Returns a line for each that failed. The others go on."""
    waiting = [trial for trial in trials if trial.result() is None]
    failures = []
    for done, (trial, error) in enumerate(outcomes(waiting, store, cluster), 1):
        name = f"{trial.config.method} {trial.folder.name}"
        if error is not None:
            failures.append(f"{name}: {type(error).__name__}: {error}")
            notice(f"Failed, and left out: {failures[-1]}")
        elif not quiet:
            console.print(
                f"{done} of {len(waiting)}: {name}: valid {fraction((trial.result() or {})['scores'][VALID])}"
            )
    return failures
