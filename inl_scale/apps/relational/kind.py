"""Linked tables as a kind of store. Reading one needs no torch, so the network is imported only when it is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from inl_scale.apps.relational.link_scores import POSITIVE, ranking_scores
from inl_scale.apps.relational.stores import LinkedSchema, linked_schema_of, table_store, tables_of
from inl_scale.apps.relational.tables import Layout, LinkedInfo, LinkedTables
from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.columns import fit_columns
from inl_scale.graph.integrity import is_csr, within
from inl_scale.graph.kinds import StoreKind
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.finishing import Fitted
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import MODULE

if TYPE_CHECKING:
    import torch

    from inl_scale.apps.relational.network import LinkedPredictor
    from inl_scale.graph.view import View
    from inl_scale.inference.evaluation import Evaluator

    pass
    from inl_scale.loader.views import ViewSource
    from inl_scale.models.model import Model
    from inl_scale.models.predictor import Architecture

_OF_EACH_TASK_ROW = ("entity", "entity_seen", "time", "target", "target_seen", "negative", "link_row", "own_edge_time")


class LinkedKind:
    """The `StoreKind` whose nodes are a task's rows, with their aggregates as features and the tables behind them."""

    manifest_record: type[BaseModel] = LinkedInfo
    schema_record: type[BaseModel] = LinkedSchema

    def open(self, record: LinkedInfo, arrays: Mapping[str, np.ndarray]) -> LinkedTables:
        return LinkedTables(record, arrays)

    def is_consistent(self, record: LinkedInfo, arrays: Mapping[str, np.ndarray]) -> bool:
        lengths = {len(arrays[name]) for name in ("row", *_OF_EACH_TASK_ROW) if name in arrays}
        return len(lengths) == 1 and _links_hold(LinkedTables(record, arrays), arrays["entity"])

    def fit_schema(self, store: Store, settings: SchemaSettings) -> LinkedSchema:
        info = tables_of(store).info
        settings = settings.model_copy(update={"degree_features": None})
        fitted = {name: fit_columns(table_store(store, name), 0, settings) for name in info.tables}
        columns = {name: each for name, each in fitted.items() if each}
        return LinkedSchema(**{name: getattr(info, name) for name in Layout.model_fields}, columns=columns)

    def check_conventions(self, schema: Schema, store: Store) -> None:
        if not (schema.extension and store.extension):
            held, read = ("linked tables" if each.extension else "nodes and edges" for each in (store, schema))
            raise InputError(f"{store.name} holds {held}, and the model reads {read}")
        ours = linked_schema_of(schema)
        theirs = tables_of(store).info
        ours.check_within(list(theirs.ends.values()), theirs.links, store.name)
        if ours.pair_links() != theirs.pair_links() or ours.undirected != theirs.undirected:
            raise InputError(f"the pairs of {store.name} are not read as in training: give the YAML file itself")
        for table, dates in ours.dates.items():
            if theirs.dates.get(table) != dates:
                raise InputError(
                    f"'{table}' in {store.name} has other dates than in training: give the YAML file itself"
                )

    def grow(self, record: LinkedSchema, fresh: LinkedSchema) -> LinkedSchema:
        columns = {name: own.grown_by(fresh.columns.get(name, own)) for name, own in record.columns.items()}
        return record.model_copy(update={"columns": columns})

    def new_model(self, architecture: Architecture, schema: Schema) -> LinkedPredictor:
        from inl_scale.apps.relational.network import LinkedPredictor
        from inl_scale.apps.relational.user_network import LinkedModule

        return (LinkedModule if architecture.backbone == MODULE else LinkedPredictor)(architecture, schema)

    def new_source(self, store: Store, view: View, model: LinkedPredictor, device: torch.device) -> ViewSource:
        from inl_scale.apps.relational.source import TreeSource

        return TreeSource(model.tree_reader(view, device), store, store.labelled(TRAIN))

    def more_scores(self, evaluator: Evaluator, model: Model, split: str) -> dict[str, float | None]:
        """Rank each true link among its negatives, which lie in no split."""
        store = evaluator.store
        if "negative" not in store.arrays:
            return {}
        kind = store.arrays["negative"]
        link = store.arrays["link_row"]
        members = store.members(split)
        extra = np.flatnonzero((store.split_numbers < 0) & (kind != POSITIVE) & np.isin(link, link[members]))
        nodes = np.union1d(extra, members[(kind[members] == POSITIVE) & np.isin(link[members], link[extra])])
        if not len(nodes):
            return {}
        return ranking_scores(evaluator.rows(model, None, nodes)[0][:, 1].cpu().numpy(), link[nodes], kind[nodes])


LINKED_TABLES: StoreKind = LinkedKind()


def attach_rankers(fitted: Fitted) -> None:
    """Give a model of links the rankers that order its recommendations."""
    store = fitted.evaluator.store
    if not store.extension or not tables_of(store).info.predicts_links:
        return
    from inl_scale.apps.relational.ranking import fit_rankers  # pandas is slow to import

    group = fitted.evaluator.group
    rankers = group.share_object(fit_rankers(store, fitted.seed) if group.rank == 0 else {})
    fitted.saved.attachments["rankers"] = {name: asdict(ranker) for name, ranker in rankers.items()}


def _links_hold(linked: LinkedTables, entities: np.ndarray) -> bool:
    sizes = {name: table.rows for name, table in linked.info.tables.items()}
    for name, table in linked.tables.items():
        sparse = table.features.sparse
        lengths = [
            len(each)
            for each in (table.time, table.dates, table.file_rows, table.features.dense)
            if isinstance(each, np.ndarray)
        ]
        if set(lengths) != {sizes[name]} or not within(table.file_rows, 0, sizes[name]):
            return False
        if sparse and not (len(sparse[0]) == sizes[name] + 1 and is_csr(sparse[0], sparse[1], table.features.width)):
            return False
    return within(entities, -1, sizes[linked.info.entity]) and all(
        (len(arrays.parent), len(arrays.indptr)) == (sizes[link.child], sizes[link.parent] + 1)
        and within(arrays.parent, -1, sizes[link.parent])
        and is_csr(arrays.indptr, arrays.children, sizes[link.child])
        for link, arrays in linked.links.items()
    )
