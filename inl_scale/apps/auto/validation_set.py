"""Which candidates to average, from their predictions on one set of validation nodes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from inl_scale.apps.auto.selection import Standing, best_first, clearly_better
from inl_scale.tasks.noise import fold_scores
from inl_scale.tasks.task import Task

MOST_ERRORS_BEHIND = 2  # standard errors; a mean can hide a poor member on validation, and not under a shift
ERRORS_ON_ANOTHER_DOMAIN = 6  # its own noise leaves out how much the next domain will differ


@dataclass
class ValidationSet:
    """Some validation nodes, and each candidate's predictions on them."""

    task: Task
    targets: np.ndarray
    predictions: dict[str, np.ndarray] = field(default_factory=dict)

    def part(self, rows: np.ndarray) -> ValidationSet:
        return ValidationSet(self.task, self.targets[rows], {name: own[rows] for name, own in self.predictions.items()})

    def standing(self, *names: str) -> Standing:
        """Of the mean of these candidates."""
        mean = np.mean([self.predictions[name] for name in names], axis=0)
        task = self.task.tuned(mean, self.targets) if self.task.scores_decisions else self.task
        score = task.score(mean, self.targets)
        return Standing(score, fold_scores(task, mean, self.targets))

    def near_the_best(self, eligible: list[str], readers_of_labels: Collection[str], errors: float) -> list[str]:
        """Those within so many standard `errors` of the best, the best first.

        If the best reads labels, the others must too: validation lies next to training, and so shows too little of
        what a model loses without them.
        """
        ranked = best_first({name: self.standing(name) for name in eligible}, self.task.metric)
        if not ranked:
            return eligible
        leader, best = next(iter(ranked.items()))
        names = [name for name in ranked if not clearly_better(best, ranked[name], self.task.metric, errors)]
        return [name for name in names if name in readers_of_labels or leader not in readers_of_labels]
