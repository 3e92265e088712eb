"""The test, with no labels, of whether a shortcut still holds in the data to be predicted.

The robust model ignores the shortcut, so its logits stand in for the labels. On validation their means differ among
the environments, because the classes do. The test measures the share of that difference that is left in new data,
without the effect that an environment has on nodes of the same class. The share is 1 where the shortcut lasts, 0 where
it has vanished, and less where it has reversed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel

from inl_scale.ops.keys import stream
from inl_scale.tasks.task import Task

FEWEST_NODES = 50
FEWEST_IN_A_GROUP = 5
MOST_GROUPS = 64
MOST_DIRECTIONS = 8
PERMUTATIONS = 200
RESAMPLES = 40
BROKEN = 0.5  # the share must be under this
ERRORS = 2  # and under 1 by so many standard errors


@dataclass
class ShareLeft:
    share: float
    error: float

    @property
    def is_broken(self) -> bool:
        return self.share < BROKEN and self.share + ERRORS * self.error < 1


def logits_of(task: Task, predictions: np.ndarray) -> np.ndarray:
    if task.kind == "regression":
        return predictions
    logs = np.log(predictions.clip(1e-6, 1 - 1e-6))
    return logs - (np.log1p(-np.exp(logs)) if task.kind == "multilabel" else logs.mean(axis=1, keepdims=True))


def _group_means(values: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    indicators = sp.csr_matrix((np.ones(len(group)), (group, np.arange(len(group)))), (count, len(group)))
    return indicators @ values / np.bincount(group, minlength=count).clip(min=1)[:, None]


def _between_groups(centred: np.ndarray, group: np.ndarray, sizes: np.ndarray) -> float:
    return float(sizes @ np.square(_group_means(centred, group, len(sizes))).sum(axis=1))


def _part_of_the_classes(values: np.ndarray, group: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the part of each node's `values` that its class accounts for, with its environment held fixed."""
    design = np.hstack([labels, np.eye(group.max() + 1)[group]])
    part = labels @ np.linalg.lstsq(design, values, rcond=1e-10)[0][: labels.shape[1]]
    return part - part.mean(axis=0)


def _effects(values: np.ndarray, group: np.ndarray, labels: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """Return [2, environments, few]: the weighted mean of `values`, and the part of it that the classes account for."""
    design = np.hstack([np.eye(count)[group], labels])
    weighted = design * weights[:, None]
    gram = weighted.T @ design
    sums = weighted.T @ values
    of_classes = (np.linalg.pinv(gram, 1e-10, hermitian=True) @ sums)[count:]
    sizes = gram.diagonal()[:count, None].clip(min=1e-9)
    return np.stack([sums[:count], gram[:count, count:] @ of_classes]) / sizes


class Contrasts(BaseModel):
    """The robust model's mean logits in each environment on validation, along the directions in which they differ."""

    names: list[str]
    sizes: list[int]
    directions: list[list[float]]  # [outputs, few]
    effects: list[list[list[list[float]]]]  # as `_effects` gives them: of validation, and then of bootstrap resamples

    @classmethod
    def fit(cls, logits: np.ndarray, environments: np.ndarray, labels: np.ndarray) -> Contrasts | None:
        """Return None unless they differ clearly. The share left would otherwise be noise over noise.

        `labels` has the nodes' classes as indicator columns.
        """
        names, sizes = np.unique(environments[environments != ""], return_counts=True)
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
        names = names[largest][sizes[largest] >= FEWEST_IN_A_GROUP]
        if len(names) < 2:
            return None
        rows = np.isin(environments, names)
        group = np.searchsorted(names, environments[rows])
        sizes = np.bincount(group)
        centred = logits[rows] - logits[rows].mean(axis=0)
        # An environment's own effect on the logits could cancel that of its classes.
        of_classes = _part_of_the_classes(centred, group, labels[rows].astype(np.float64))
        random = stream("permuted environments")
        by_chance = max(_between_groups(of_classes, random.permutation(group), sizes) for _ in range(PERMUTATIONS))
        if _between_groups(of_classes, group, sizes) <= 2 * by_chance:
            return None
        weighted = _group_means(of_classes, group, len(names)) * np.sqrt(sizes)[:, None]
        directions = np.linalg.svd(weighted, full_matrices=False)[2][: min(MOST_DIRECTIONS, len(names) - 1)].T
        resamples = [np.ones(len(group)), *random.exponential(size=(RESAMPLES, len(group)))]
        effects = [_effects(centred @ directions, group, labels[rows], len(names), each) for each in resamples]
        return cls(
            names=names.tolist(),
            sizes=sizes.tolist(),
            directions=directions.tolist(),
            effects=np.round(effects, 6).tolist(),
        )

    def share_left(self, logits: np.ndarray, environments: np.ndarray) -> ShareLeft | None:
        """Regress the change in the contrasts on those of the classes. Return None if there is too little to go by."""
        members = [np.flatnonzero(environments == name) for name in self.names]
        present = [index for index, rows in enumerate(members) if len(rows) >= FEWEST_IN_A_GROUP]
        if len(present) < 2 or sum(len(members[index]) for index in present) < FEWEST_NODES:
            return None
        values = [logits[members[index]] @ np.array(self.directions) for index in present]
        weights = np.array([1 / (1 / self.sizes[index] + 1 / len(members[index])) for index in present])

        def centred(means: np.ndarray) -> np.ndarray:
            return means - np.average(means, axis=-2, weights=weights, keepdims=True)

        before, of_classes = centred(np.array(self.effects)[:, :, present]).swapaxes(0, 1)
        after = centred(np.stack([own.mean(axis=0) for own in values]))
        losses = (of_classes * (before - after)).sum(axis=2) @ weights
        lengths = np.square(of_classes).sum(axis=2) @ weights
        # Validation's own noise inflates both, by as much as the resamples' noise does again.
        loss, length = (2 * each[0] - each[1:].mean() for each in (losses, lengths))
        if length <= lengths[1:].std():
            return None
        of_validation = np.var(losses[1:] - loss / length * lengths[1:])
        of_new_nodes = weights**2 @ [np.var(own @ contrast) / len(own) for own, contrast in zip(values, of_classes[0])]
        return ShareLeft(float(1 - loss / length), float(np.sqrt(of_validation + of_new_nodes) / length))
