"""What a model expects of a graph: its features, their scaling, and its classes.

All of it is fitted on training nodes alone, and matched to any later store by name.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel

from inl_scale.config import Config
from inl_scale.errors import InputError
from inl_scale.graph.store import TRAIN, Feature, Store

_YES_AND_NO = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})
_CELLS_AT_ONCE = 1 << 22


class Schema(BaseModel):
    features: list[Feature]
    center: list[float]  # a model reads (value - center) / scale, and 0 for a missing value
    scale: list[float]
    mean: list[float]  # of what the model reads, over training nodes
    deviation: list[float]
    task: Literal["binary", "multiclass", "multilabel"]
    classes: list[str]
    class_shares: list[float]
    positive: int | None
    metric: str
    thresholds: list[float] | None = None  # for the positive class, or for each label
    weight_scale: float
    directed: bool
    origin: dict[str, Any]

    def columns_in(self, store: Store) -> np.ndarray:
        """The store's column for each feature, or -1 for a category that it happens not to have."""
        found = {feature.name: index for index, feature in enumerate(store.manifest.features)}
        kinds = store.manifest.origin.get("kinds", {})
        for column, kind in self.origin.get("kinds", {}).items():
            if kinds.get(column, kind) != kind:
                raise InputError(
                    f"{store.path} has '{column}' as a {kinds[column]}, and the model was trained on a {kind}: "
                    "give the folder of tables itself, or import it again with --categorical"
                )
        for feature in self.features:
            if feature.name not in found and not (feature.kind == "flag" and feature.column in kinds):
                raise InputError(
                    f"{store.path} lacks the feature '{feature.column or feature.name}' that the model was "
                    "trained on: add it, or train again without it"
                )
        return np.array([found.get(feature.name, -1) for feature in self.features])

    def labels(self, store: Store, nodes: np.ndarray) -> np.ndarray:
        """Labels in the model's numbering. A class that training never saw gets a number beyond its own."""
        y, names = store["y"][nodes], store.manifest.classes
        if store.manifest.multilabel != (self.task == "multilabel"):
            raise InputError(f"the labels of {store.path} do not fit a {self.task} model: check --label")
        if self.task == "multilabel":
            columns = np.array([names.index(name) if name in names else -1 for name in self.classes])
            return np.where(columns >= 0, y[:, columns], np.int8(-1))
        number = {name: index for index, name in enumerate(dict.fromkeys([*self.classes, *names]))}
        return np.array([*(number[name] for name in names), -1])[y]


def stored_rows(store: Store, nodes: np.ndarray, tier: int) -> np.ndarray | sp.csr_matrix:
    """Unscaled features."""
    if "x_indptr" in store:
        arrays = (store["x_values"], store["x_indices"], store["x_indptr"])
        return sp.csr_matrix(arrays, (store.num_nodes, len(store.manifest.features)), copy=False)[nodes]
    return store["x"][nodes] if "x" in store else store["x_by_tier"][tier][nodes]


def column_moments(store: Store, nodes: np.ndarray, tier: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stored column's count of values that are not missing, their mean and their deviation."""
    width = len(store.manifest.features)
    step = _CELLS_AT_ONCE // 64 if "x_indptr" in store else max(1, _CELLS_AT_ONCE // width)

    def sums(shift: np.ndarray, power: int) -> np.ndarray:
        total = np.zeros(width)
        for start in range(0, len(nodes), step):
            rows = stored_rows(store, nodes[start : start + step], tier)
            if isinstance(rows, np.ndarray):
                total += np.where(np.isnan(rows), 0, (rows - shift) ** power).sum(axis=0)
            else:
                terms = np.where(np.isnan(rows.data), 0, (rows.data - shift[rows.indices]) ** power)
                zeros = rows.shape[0] - np.bincount(rows.indices, minlength=width)
                total += np.bincount(rows.indices, terms, width) + zeros * (-shift) ** power
        return total

    count = sums(np.zeros(width), 0)
    mean = sums(np.zeros(width), 1) / np.maximum(count, 1)
    return count, mean, np.sqrt(sums(mean, 2) / np.maximum(count, 1))


def fit_schema(store: Store, config: Config) -> Schema:
    nodes, tier = store.labelled(TRAIN), store.tier_of(TRAIN, config.transductive)
    if not len(nodes):
        raise InputError(f"{store.path} has no labelled node in the 'train' split: check the split and the labels")
    count, mean, deviation = column_moments(store, nodes, tier)
    kinds = np.array([feature.kind for feature in store.manifest.features])
    number, used = kinds == "number", (kinds != "flag") | (mean > 0)
    if not used.any():
        raise InputError(f"no training node of {store.path} has any feature: drop the empty columns with --ignore")
    center = np.where(number, mean, 0)
    scale = np.where(number & (deviation > 1e-7 * np.abs(mean)), deviation, 1)
    classes, shares = _training_classes(store, nodes)
    binary = len(classes) == 2 and not store.manifest.multilabel
    task: Any = "multilabel" if store.manifest.multilabel else "binary" if binary else "multiclass"
    if config.positive and not binary:
        raise InputError(f"--positive needs a binary task, and {store.path} is {task}: drop it")
    return Schema(
        features=[feature for feature, keep in zip(store.manifest.features, used) if keep],
        center=center[used].tolist(),
        scale=scale[used].tolist(),
        mean=(mean - center)[used].tolist(),
        deviation=(deviation / scale * np.sqrt(count / len(nodes)))[used].tolist(),
        task=task,
        classes=classes,
        class_shares=shares.tolist(),
        positive=_positive(classes, shares, config.positive or store.manifest.positive) if binary else None,
        metric=config.metric or store.manifest.metric or _default_metric(task, shares),
        weight_scale=_mean_weight(store, tier),
        directed=store.manifest.directed,
        origin=store.manifest.origin,
    )


def _training_classes(store: Store, nodes: np.ndarray) -> tuple[list[str], np.ndarray]:
    y, names = store["y"][nodes], store.manifest.classes
    if store.manifest.multilabel:
        return names, (y == 1).sum(axis=0) / np.maximum((y >= 0).sum(axis=0), 1)
    present, counts = np.unique(y, return_counts=True)
    if len(present) < 2:
        raise InputError(
            f"every training node of {store.path} has the label '{names[present[0]]}': training needs two classes"
        )
    return [names[index] for index in present], counts / len(y)


def _positive(classes: list[str], shares: np.ndarray, wanted: str | None) -> int:
    if wanted is not None:
        if wanted not in classes:
            raise InputError(f"--positive {wanted} is not a class of the training nodes: use {' or '.join(classes)}")
        return classes.index(wanted)
    lowered = [name.lower() for name in classes]
    return lowered.index(max(lowered)) if set(lowered) in _YES_AND_NO else int(shares[1] <= shares[0])


def _default_metric(task: str, shares: np.ndarray) -> str:
    """Never one that a constant answer wins."""
    if task != "multiclass":
        return "roc-auc"
    return "macro-f1" if shares.max() > 0.5 else "accuracy"


def _mean_weight(store: Store, tier: int) -> float:
    """Weights are divided by this, so that their unit does not matter."""
    if "weight" not in store:
        return 1.0
    total = store["strength"][tier, : store.manifest.tier_sizes[tier]].sum()
    return float(total / store["degree"][tier].sum()) if total > 0 else 1.0
