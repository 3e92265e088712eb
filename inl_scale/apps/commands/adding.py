"""Scoring new nodes against a store, with the answer that they would get inside it."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.in_memory import tables_in
from inl_scale.apps.tables.opening import opened
from inl_scale.apps.tables.recipe import Reading
from inl_scale.graph.grown import Addition, GrownView
from inl_scale.graph.known_labels import UNSCORED
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import UNLABELLED, ModelPair
from inl_scale.inference.predictions import nodes_with_ids, predict_nodes, prediction_rows
from inl_scale.inference.saved import SavedModel
from inl_scale.models.model import LocalModel, Model
from inl_scale.utils.errors import InputError


@dataclass
class _GrownEvaluator(Evaluator):
    addition: Addition | None = None

    def view_for(self, model: LocalModel, split: str | None) -> View:
        assert self.addition
        view = self._view
        if not (view and view.dtype == model.dtype and view.schema.reads_like(model.schema)):
            self._subgraph = None
            self._view = view = GrownView(self.addition, model.schema, model.dtype)
        return view


def _model_for_new_nodes(model: Model, store: Store) -> Model:
    """Of a pair that has chosen: the model of the store's unlabelled nodes, or else that of its last test set."""
    if not isinstance(model, ModelPair):
        return model
    groups = [name for name in (*store.test_sets, UNLABELLED) if name in model.choices]
    return model.robust if groups and groups[-1] in model.robust_groups else model.ordinary


def _addition(store: Store, piece: Store) -> Addition:
    if piece.ids.type != store.ids.type and pa.types.is_integer(store.ids.type):
        ids = pc.if_else(
            pc.match_substring_regex(piece.ids.cast(pa.string()), r"^(0|-?[1-9]\d{0,17})$"), piece.ids, None
        )
    else:
        ids = piece.ids
    place = pc.index_in(store.ids, ids.combine_chunks().cast(store.ids.type))
    numbers = np.full(piece.num_nodes, -1)
    numbers[place.drop_null().to_numpy()] = pc.indices_nonzero(place.is_valid()).to_numpy()
    is_listed = piece.table_rows < piece.num_nodes - piece.manifest.report.added_nodes
    for is_wrong, cause in (
        (is_listed & (numbers >= 0), f"is already in {store.name}: leave it out of the added nodes"),
        (~is_listed & (numbers < 0), f"ends an added edge, and is neither added nor in {store.name}: add it"),
    ):
        if is_wrong.any():
            raise InputError(f"added: the node '{piece.ids[int(is_wrong.argmax())]}' {cause}")
    adjacency = piece.adjacency
    if (~is_listed.repeat(adjacency.degree[-1]) & ~is_listed[adjacency.indices]).any():
        raise InputError("added: an edge joins two stored nodes: give only the edges of the added nodes")
    return Addition(store, piece, numbers)


def rows_with_added(saved: SavedModel, store: Store, added: Any, ids: tuple[str, ...]) -> pa.Table:
    """Predict `ids`, or else all the added nodes. Labels among the added nodes are not read."""
    schema = saved.model.schema
    if store.extension or saved.standardize_domains or "nodes" not in (tables_in(added) or {}):
        raise InputError("added= takes (nodes, edges), for a model of one graph: give both tables")
    options = schema.origin.get("options", {}) | {"directed": schema.directed, "unknown_ends": "add"}
    reading = Reading(schema.model_copy(update={"origin": schema.origin | {"options": options}}), is_scored=False)
    with opened(added, reading, has_notices=False) as piece:
        addition = _addition(store, piece)
        grown = copy.copy(store)
        grown.split_numbers = np.r_[store.split_numbers, np.full(len(addition.new), -1, store.split_numbers.dtype)]
        evaluator = _GrownEvaluator(grown, fanout=saved.eval_fanout, precision=saved.precision, addition=addition)
        new = addition.new[np.argsort(piece.table_rows[addition.new])]
        by_id = dict(zip(piece.ids.take(new).cast(pa.string()).to_pylist(), new))
        ids = tuple(dict.fromkeys(ids or by_id))
        tables = []
        if asked := [by_id[each] for each in ids if each in by_id]:
            model = _model_for_new_nodes(saved.model, store)
            split = None if store.manifest.report.split == "stated" else UNSCORED
            nodes, order = np.unique(addition.numbers[asked], return_inverse=True)
            predictions = evaluator.rows(model, split, nodes)[0].numpy()[order]
            tables.append(pa.table(piece.keys_of(np.array(asked)) | model.schema.task.columns(predictions)))
        if stored_ids := [each for each in ids if each not in by_id]:
            nodes, order = np.unique(nodes_with_ids(store, stored_ids), return_inverse=True)
            predictions = predict_nodes(evaluator, saved.model, nodes)[0].numpy()
            tables.append(prediction_rows(store, saved.model, nodes[order], predictions[order]))
    table = pa.concat_tables(each.cast(tables[0].schema) for each in tables)
    return table.take(np.argsort(np.argsort([each not in by_id for each in ids], kind="stable")))
