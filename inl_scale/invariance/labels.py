"""Labels of any kind as classes, for the parts that reason about classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import peers_in
from inl_scale.tasks.indicators import MOST_INDICATORS, commonest
from inl_scale.utils.errors import InputError

CANDIDATES = 32  # for a classmate, in a task with many labels
QUANTILE_BINS = 5  # stand in for the classes of a regression


class LabelCoding(Protocol):
    """The trainer's tasks are such codings too."""

    @property
    def classes(self) -> Sequence[Any]:
        """Return a name for each output of a model. A regression has one."""

    def as_classes(self, targets: np.ndarray) -> np.ndarray:
        """Class numbers, or a 0/1 column for each label with -1 for missing."""

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        """`as_classes`, as columns that span a constant."""


def classmates_in(labels: np.ndarray) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """Return a function that draws a node of the same class. With many labels, it takes the nearest of a few."""
    if labels.ndim == 1:
        return peers_in(labels)

    def most_alike(own: np.ndarray, random: np.random.Generator) -> np.ndarray:
        tried = random.integers(len(labels), size=(len(own), CANDIDATES))
        differing = np.count_nonzero(labels[tried] != labels[own, None], axis=2)
        differing += labels.shape[1] * (tried == own[:, None])  # a node is not its own classmate
        return tried[np.arange(len(own)), differing.argmin(axis=1)]

    return most_alike


def as_labels(y: Tensor) -> np.ndarray:
    return (y[:, 0] if y.ndim > 1 and y.shape[1] == 1 else y).cpu().numpy()


@dataclass
class PygLabels:
    """A `y` as PyG has it: integers are classes, columns are 0/1 labels, and other numbers are a regression's."""

    classes: range
    cuts: np.ndarray | None = None
    shown: np.ndarray | None = None  # the commonest classes, where there are too many for a column each

    @classmethod
    def fit(cls, y: np.ndarray, group: Group) -> PygLabels:
        is_number = y.dtype.kind == "f" and any(group.gather_objects(not np.isin(y[y == y], (-1, 0, 1)).all()))
        if y.ndim > 1 and is_number:
            raise InputError("y has several columns that are not 0 or 1: give Corrections a loader with one of them")
        if y.ndim > 1:
            return cls(range(y.shape[1]))
        if np.isnan(y).any() or (not is_number and (y < 0).any()):
            raise InputError("some input nodes have no label: give the loader only the labelled training nodes")
        if is_number:
            return cls(range(1), group.share_object(np.quantile(y, np.arange(1, QUANTILE_BINS) / QUANTILE_BINS)))
        classes = range(max(2, 1 + max(group.gather_objects(int(y.max(initial=0))))))
        counts = np.bincount(y.astype(np.int64), minlength=len(classes))
        return cls(classes, shown=group.share_object(commonest(counts)) if len(classes) > MOST_INDICATORS else None)

    def as_classes(self, targets: np.ndarray) -> np.ndarray:
        if self.cuts is not None:
            return np.searchsorted(self.cuts, targets)
        return np.nan_to_num(targets, nan=-1).astype(np.int64)

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        labels = self.as_classes(targets)
        if labels.ndim > 1:
            return np.hstack([labels[:, :MOST_INDICATORS].clip(min=0), np.ones((len(labels), 1))])
        if self.shown is not None:
            columns = labels[:, None] == self.shown
            return np.hstack([columns, ~columns.any(axis=1, keepdims=True)]).astype(float)
        return (labels[:, None] == np.arange(len(self.classes) if self.cuts is None else QUANTILE_BINS)).astype(float)
