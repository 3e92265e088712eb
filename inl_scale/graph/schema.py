"""What a model expects of a graph: its features, their scaling, its task and its conventions for edges.

All of it is fitted on what training sees, and matched to any later store by name.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, model_validator

from inl_scale.errors import InputError
from inl_scale.graph.derived import DEGREE_NAMES
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.moments import Moments
from inl_scale.graph.scaling import Quantiles, Scaling, fit_quantiles, fit_scaling, varies
from inl_scale.graph.settings import SchemaSettings
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import some_of
from inl_scale.tasks.table import SavedTask, fit_task
from inl_scale.tasks.task import Task

FEWEST_WITH_A_WORD = 2  # nodes in training; a rarer word could only be memorised
_RANKED_CELLS = 1 << 23


class Schema(BaseModel):
    features: Features  # those that a user gives
    inputs: list[int]  # the positions of those that the model reads; the rest are switched off
    scaling: Scaling
    task: SavedTask
    directed: bool
    weighted: bool
    weight_scale: float  # edge weights are divided by it, so that their unit does not matter
    origin: dict[str, Any]
    degree_features: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, record: Any) -> Any:
        """It is flat, and switches nothing off."""
        if not isinstance(record.get("task"), str):
            return record
        return record | {
            "inputs": list(range(len(record["features"]))),
            "scaling": record,
            "task": record | {"kind": record["task"]},
            "weighted": record["origin"].get("weighted", record["weight_scale"] != 1),
        }

    @property
    def width(self) -> int:
        return len(self.inputs)

    @cached_property
    def input_names(self) -> list[str]:
        return self.features.names_at(self.inputs)

    def with_task(self, task: Task) -> Schema:
        return self.model_copy(update={"task": task})

    def reads_like(self, other: Schema) -> bool:
        """Whether the two give a model the same inputs from any store."""
        names = [name for name in Schema.model_fields if name != "task"]
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def readable(self) -> dict[str, Any]:
        """What `schema.json` holds."""
        task = self.task.model_dump(exclude={"kind", "thresholds", "slope", "shift"})
        rest = self.model_dump(exclude={"features", "inputs", "scaling", "task"})
        inputs = np.zeros(len(self.features), bool)
        inputs[self.inputs] = True
        features = self.features.records(inputs)
        return {"features": features, **self.scaling.model_dump(), "task": self.task.kind, **task, **rest}

    def targets(self, store: Store, nodes: np.ndarray) -> np.ndarray:
        return self.task.targets(store.labels_of(nodes))

    def source(self, store: Store) -> Store:
        """`store`, with the features that the model derives from it."""
        return store.with_degree_features if self.degree_features else store

    def columns_in(self, store: Store) -> np.ndarray:
        """The store's column for each input, or -1 for a category or a word that it happens not to have."""
        store = self.source(store)
        stored = store.manifest.features
        kinds = store.manifest.origin.get("kinds", {})
        for column, kind in self.origin.get("kinds", {}).items():
            if kinds.get(column, kind) != kind:
                raise InputError(
                    f"{store.name} has '{column}' as a {kinds[column]}, and the model was trained on a {kind}: "
                    "give the folder of tables itself, or import it again with --categorical"
                )
        if stored.groups == self.features.groups:
            return np.array(self.inputs)
        position = {name: index for index, name in enumerate(stored.names)}
        columns = np.array([position.get(name, -1) for name in self.input_names])
        absent = np.zeros(len(self.features), bool)
        absent[self.inputs] = columns < 0
        for group, span in self.features.spans():
            may_be_absent = group.kind in ("flag", "word") and group.column in kinds
            if absent[span].any() and not may_be_absent:
                name = group.column or group.all_names()[absent[span].argmax()]
                raise InputError(
                    f"{store.name} lacks the feature '{name}' that the model was trained on: "
                    "add it, or train again without it"
                )
        return columns

    def check_conventions(self, store: Store) -> None:
        if store.manifest.directed != self.directed:
            found, fix = ("undirected", "with") if self.directed else ("directed", "without")
            raise InputError(
                f"{store.name} is {found}, unlike the model's training graph: import it again {fix} --directed"
            )
        if self.weighted and store.adjacency.weight is None:
            raise InputError(f"{store.name} has no edge weights, and the model was trained with them: add them")


def fit_schema(store: Store, settings: SchemaSettings, transductive: bool = False) -> Schema:
    if settings.degree_features:
        store = store.with_degree_features
    labelled = store.labelled(TRAIN)
    if not len(labelled):
        raise InputError(f"{store.name} has no labelled node in the 'train' split: check the split and the labels")
    tier = store.tier_of(TRAIN, transductive)
    stored = store.manifest.features
    moments = store.moments(tier)
    listed = _occurring(stored, moments)
    if not listed.any():
        raise InputError(f"no training node of {store.name} has any feature: drop the empty columns with --ignore")
    is_number = stored.of_kind("number")
    # A constant 1 is a bias that a graph convolution turns into a degree, so only what always reads 0 is left out.
    read = listed & (varies(moments) | (~is_number & (moments.mean != 0)))
    if settings.degree_features == "relative":
        read &= ~_is_absolute_degree(stored)
    if not read.any():
        read[listed.argmax()] = True  # a network needs an input
    defaults = {} if settings.task else {"metric": store.manifest.metric, "positive": store.manifest.positive}
    asked = settings.model_copy(update={name: getattr(settings, name) or value for name, value in defaults.items()})
    scaling = fit_scaling(moments, is_number, stored.offsets(), read)
    if settings.scaling == "quantile":
        scaling.quantiles = _quantiles(store, tier, scaling, read)
    return Schema(
        features=stored.keeping(listed),
        inputs=np.flatnonzero(read[listed]).tolist(),
        scaling=scaling,
        task=fit_task(store.labels_of(labelled), asked),
        directed=store.manifest.directed,
        weighted=store.adjacency.weight is not None,
        weight_scale=_mean_weight(store, tier),
        origin=store.manifest.origin,
        degree_features=bool(settings.degree_features),
    )


def _quantiles(store: Store, tier: int, scaling: Scaling, read: np.ndarray) -> Quantiles:
    stored = store.manifest.features
    inputs = np.flatnonzero(stored.of_kind("number")[read])
    columns = np.flatnonzero(read)[inputs]
    nodes = some_of(store.manifest.tier_sizes[tier], max(500, _RANKED_CELLS // store.features.cells_a_row))
    sample = store.features.rows(nodes, tier)[:, columns]
    values = sample if isinstance(sample, np.ndarray) else sample.toarray()
    center = np.array(scaling.center)[inputs] - stored.offsets()[columns]
    return fit_quantiles((values - center) / np.array(scaling.scale)[inputs], inputs)


def _is_absolute_degree(features: Features) -> np.ndarray:
    """Training sees only part of the graph, so these grow afterwards. A ratio to the neighbours' does not."""
    mask = np.zeros(len(features), bool)
    for group, span in features.spans():
        if not group.column and group.names:
            mask[span] = np.isin(group.names, DEGREE_NAMES)
    return mask


def _occurring(features: Features, moments: Moments) -> np.ndarray:
    """A mask of the features that a model knows of: not the categories and words that training never saw."""
    occurrences = np.rint(moments.mean * moments.count)
    unseen_category = features.of_kind("flag") & (occurrences < 1)
    rare_word = features.of_kind("word") & (occurrences < FEWEST_WITH_A_WORD)
    return ~(unseen_category | rare_word)


def _mean_weight(store: Store, tier: int) -> float:
    adjacency = store.adjacency
    if adjacency.weighted_degree is None:
        return 1.0
    visible = slice(store.manifest.tier_sizes[tier])
    total = adjacency.weighted_degree[tier, visible]
    degree = adjacency.degree[tier, visible]
    if not total.any():
        return 1.0
    # One wild weight would otherwise shrink all the others to nothing.
    mean_at_node = total / degree.clip(min=1)
    ordinary = mean_at_node <= 1000 * np.quantile(mean_at_node[total > 0], 0.9, method="lower")
    return float(total[ordinary].sum() / degree[ordinary].sum())
