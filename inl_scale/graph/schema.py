"""What a model expects of a graph: its features, their scaling, its task and its conventions for edges.

All of it is fitted on what training sees, and matched to any later store by name.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import ConfigDict, model_validator

from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.columns import Columns, fit_columns
from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK
from inl_scale.graph.edge_columns import EdgeColumns, fit_edge_columns
from inl_scale.graph.edge_summaries import are_edge_summaries
from inl_scale.graph.kinds import SchemaExtension, store_kind
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.splits import SplitRule
from inl_scale.graph.store import Store
from inl_scale.tasks.table import SavedTask, fit_task
from inl_scale.tasks.task import Task
from inl_scale.utils import compat
from inl_scale.utils.errors import InputError


class Schema(Columns):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    task: SavedTask
    directed: bool
    weighted: bool
    weight_scale: float  # edge weights are divided by it, so that their unit does not matter
    extension: SchemaExtension = None
    edges: EdgeColumns | None = None

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, record: Any) -> Any:
        return compat.upgraded_schema(record)

    def with_task(self, task: Task) -> Schema:
        return self.model_copy(update={"task": task})

    def reads_like(self, other: Schema) -> bool:
        """Return whether the two give a model the same inputs from any store."""
        names = [name for name in Schema.model_fields if name != "task"]
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def readable(self) -> dict[str, Any]:
        """Return what `schema.json` holds."""
        task = self.task.model_dump(exclude={"kind", "thresholds", "slope", "shift"})
        rest = self.model_dump(exclude={"features", "inputs", "scaling", "task"})
        inputs = np.zeros(len(self.features), bool)
        inputs[self.inputs] = True
        features = self.features.records(inputs)
        return {"features": features, **self.scaling.model_dump(), "task": self.task.kind, **task, **rest}

    def targets(self, store: Store, nodes: np.ndarray) -> np.ndarray:
        return self.task.targets(store.labels_of(nodes))

    @property
    def hops_of_features(self) -> int | None:
        """Return the number of hops that a node's derived features depend on, or None if that has no bound."""
        if self.extension or DEGREE_RANK in self.input_names:
            return None
        if self.degree_features or DEGREE_NAMES[0] in self.features.names:
            return 2  # they hold the neighbours' degrees
        return int(are_edge_summaries(self.features).any())

    def unread_in(self, store: Store) -> list[str]:
        """The columns that it lacks. A store or a `Data` was read with no regard to it."""
        if store.extension:
            return []
        stored = store.manifest.features
        known = {*self.features.names, *self.features.columns}
        names = [column or name for name, column in zip(stored.names, stored.columns) if (column or name) not in known]
        return names + [name for name in store.manifest.edge_attr if not self.edges or name not in self.edges.names]

    def grown(self, fresh: Schema) -> Schema:
        """Return a schema that also has the new categories and classes of `fresh`."""
        extension = self.extension and store_kind().grow(self.extension, fresh.extension)
        of_the_split = ("split", "ids", "own_rows", "node_counts")
        origin = {name: value for name, value in self.origin.items() if name not in of_the_split}
        origin |= {name: value for name, value in fresh.origin.items() if name in of_the_split}
        changes = {"task": fresh.task.continuing(self.task), "extension": extension, "origin": origin}
        return Schema.model_validate(dict(self) | dict(self.grown_by(fresh)) | changes)

    def check_split(self, store: Store) -> None:
        """Check the store's split against the model's, before its test nodes are scored."""
        if "split" not in self.origin or "split" not in store.manifest.origin:
            return
        ours = SplitRule(**self.origin["split"])
        if not ours.spares_the_test_of(SplitRule(**store.manifest.origin["split"])):
            raise InputError(
                f"{store.name} has another invented split than the model, which may have trained on its test nodes: "
                "give the tables themselves" + ("" if store.extension else f", or import them with --seed {ours.seed}")
            )

    def check_conventions(self, store: Store) -> None:
        if self.extension or store.extension:
            store_kind().check_conventions(self, store)
        if store.manifest.directed != self.directed:
            found, fix = ("undirected", "with") if self.directed else ("directed", "without")
            raise InputError(
                f"{store.name} is {found}, unlike the model's training graph: import it again {fix} --directed"
            )
        if self.weighted and store.adjacency.weight is None:
            raise InputError(f"{store.name} has no edge weights, and the model was trained with them: add them")


def has_classes(schema: Schema) -> bool:
    """Return whether each node has one of several classes."""
    return schema.task.kind in ("binary", "multiclass")


def training_task(store: Store, settings: SchemaSettings) -> Task:
    labelled = store.labelled(TRAIN)
    if not len(labelled):
        raise InputError(f"{store.name} has no labelled node in the 'train' split: check the split and the labels")
    defaults = {} if settings.task else {"metric": store.manifest.metric, "positive": store.manifest.positive}
    asked = settings.model_copy(update={name: getattr(settings, name) or value for name, value in defaults.items()})
    return fit_task(store.labels_of(labelled), asked)


def fit_schema(store: Store, settings: SchemaSettings, transductive: bool = False, as_given: bool = False) -> Schema:
    task = training_task(store, settings)
    tier = store.tier_of(TRAIN, transductive)
    columns = fit_columns(store, tier, settings, as_given)
    if columns is None:
        raise InputError(f"no training node of {store.name} has any feature: drop the empty columns with --ignore")
    return Schema(
        **dict(columns),
        task=task,
        directed=store.manifest.directed,
        weighted=store.adjacency.weight is not None,
        weight_scale=mean_weight(store, tier),
        extension=store_kind().fit_schema(store, settings) if store.extension else None,
        edges=fit_edge_columns(store, tier),
    )


def mean_weight(store: Store, tier: int) -> float:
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
