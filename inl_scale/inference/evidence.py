"""The test, with no labels, of whether a shortcut still holds in the data to be predicted.

The robust model ignores the shortcut, so its logits stand in for the labels. On validation their means differ among
the environments, because the classes do. The test measures the share of that difference that is left in new data:
1 where the shortcut lasts, 0 where it has vanished, and less where it has reversed.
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
BROKEN = 0.5  # the share must be under this
ERRORS = 2  # by so many standard errors


@dataclass
class ShareLeft:
    share: float
    error: float

    @property
    def is_broken(self) -> bool:
        return self.share + ERRORS * self.error < BROKEN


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


class Contrasts(BaseModel):
    """The robust model's mean logits in each environment on validation, along the directions in which they differ."""

    names: list[str]
    sizes: list[int]
    directions: list[list[float]]  # [outputs, few]
    means: list[list[float]]  # [environments, few]
    covariances: list[list[list[float]]]  # of those means

    @classmethod
    def fit(cls, logits: np.ndarray, environments: np.ndarray) -> Contrasts | None:
        """Return None unless they differ clearly. The share left would otherwise be noise over noise."""
        names, sizes = np.unique(environments[environments != ""], return_counts=True)
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
        names = names[largest][sizes[largest] >= FEWEST_IN_A_GROUP]
        if len(names) < 2:
            return None
        rows = np.isin(environments, names)
        group = np.searchsorted(names, environments[rows])
        sizes = np.bincount(group)
        centred = logits[rows] - logits[rows].mean(axis=0)
        random = stream("permuted environments")
        by_chance = max(_between_groups(centred, random.permutation(group), sizes) for _ in range(PERMUTATIONS))
        if _between_groups(centred, group, sizes) <= 2 * by_chance:
            return None
        weighted = _group_means(centred, group, len(names)) * np.sqrt(sizes)[:, None]
        directions = np.linalg.svd(weighted, full_matrices=False)[2][: min(MOST_DIRECTIONS, len(names) - 1)].T
        values = centred @ directions
        covariances = [np.atleast_2d(np.cov(values[group == index].T)) / size for index, size in enumerate(sizes)]
        return cls(
            names=names.tolist(),
            sizes=sizes.tolist(),
            directions=directions.tolist(),
            means=_group_means(values, group, len(names)).tolist(),
            covariances=np.array(covariances).tolist(),
        )

    def share_left(self, logits: np.ndarray, environments: np.ndarray) -> ShareLeft | None:
        """Regress the new nodes' contrasts on validation's. Return None if too few are in known environments."""
        members = [np.flatnonzero(environments == name) for name in self.names]
        present = [index for index, rows in enumerate(members) if len(rows) >= FEWEST_IN_A_GROUP]
        if len(present) < 2 or sum(len(members[index]) for index in present) < FEWEST_NODES:
            return None
        values = [logits[members[index]] @ np.array(self.directions) for index in present]
        weights = np.array([1 / (1 / self.sizes[index] + 1 / len(members[index])) for index in present])
        before, after = (
            means - np.average(means, axis=0, weights=weights)
            for means in (np.array(self.means)[present], np.stack([own.mean(axis=0) for own in values]))
        )
        noise = np.array(self.covariances)[present]
        # Validation's own noise inflates its contrasts, which would make every shortcut seem to have weakened.
        length = weights @ (np.square(before).sum(axis=1) - np.trace(noise, axis1=1, axis2=2))
        if length <= 0:
            return None
        share = weights @ (before * after).sum(axis=1) / length
        of_new_nodes = [np.var(own @ contrast) / len(own) for own, contrast in zip(values, before)]
        slopes = after - 2 * share * before
        of_validation = np.einsum("ki,kij,kj->k", slopes, noise, slopes)
        return ShareLeft(float(share), float(np.sqrt(weights**2 @ (of_new_nodes + of_validation)) / length))
