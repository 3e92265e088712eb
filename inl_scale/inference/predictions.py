"""Predictions under the user's own ids and class names, in the user's own order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.graph.known_labels import UNSCORED, are_unscored
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import by_model
from inl_scale.models.backbone import State
from inl_scale.models.model import Model
from inl_scale.ops.memory import scratch
from inl_scale.tasks.task import listing
from inl_scale.utils.errors import InputError

_ROWS_AT_ONCE = 1 << 15


def nodes_with_ids(store: Store, ids: Sequence[str]) -> np.ndarray:
    """Return the nodes with these ids, in their order. An id may have several nodes, at different times."""
    asked = pa.array(dict.fromkeys(ids), pa.string())
    comparable = asked
    if pa.types.is_integer(store.ids.type):  # far cheaper than spelling out every id of the store
        is_whole = pc.match_substring_regex(asked, r"^(0|-?[1-9]\d{0,19})$")
        comparable = pc.if_else(is_whole, asked, None).cast(pa.decimal128(20)).cast(store.ids.type, safe=False)
    place = pc.index_in(store.ids, comparable.cast(store.ids.type))
    nodes = pc.indices_nonzero(place.is_valid()).to_numpy().astype(np.int64)
    unknown = asked.filter(pc.invert(pc.is_in(asked, store.ids.take(nodes).cast(pa.string()))))
    if len(unknown):
        raise InputError(
            f"--nodes: {store.name} has no node with the id '{unknown[0]}': its ids look like '{store.ids[0]}'"
        )
    return store.asked_for(nodes[np.lexsort((store.table_rows[nodes], place.drop_null().to_numpy()))])


def chosen_nodes(store: Store, ids: Sequence[str], split: str | None) -> np.ndarray:
    """Return the nodes to predict, in the order of the output. With neither `ids` nor `split`, that is all nodes."""
    if ids:
        return nodes_with_ids(store, ids)
    if split is None:
        return store.asked_for(np.argsort(store.table_rows))
    nodes = store.asked_for(store.members(split))
    if not len(nodes):
        raise InputError(f"--split {split}: {store.name} has only {listing(list(store.manifest.splits))}: name one")
    return nodes[np.argsort(store.table_rows[nodes])]


def group_by_visible_graph(evaluator: Evaluator, nodes: np.ndarray) -> dict[str | None, np.ndarray]:
    """Masks of `nodes`, by the split whose graph and labels they are predicted from.

    A test set that may not see later ones keeps that limit. Any other node is predicted on the whole graph.
    """
    store = evaluator.store
    limited = [split for split in store.test_sets if evaluator.tier_for(split) < store.last_tier]
    masks: dict[str | None, np.ndarray] = {split: store.are_in(split, nodes) for split in limited}
    masks[UNSCORED] = are_unscored(store, nodes)
    masks[None] = ~np.any(list(masks.values()), axis=0)
    return {split: mask for split, mask in masks.items() if mask.any()}


def predict_nodes(evaluator: Evaluator, model: Model, nodes: np.ndarray, embeddings: bool = False) -> State:
    """A row for each of `nodes`, which are ascending."""
    masks = group_by_visible_graph(evaluator, nodes)
    if len(masks) < 2 or (set(masks) == {None, UNSCORED} and not model.reads_labels):
        return evaluator.rows(model, next(iter(masks), None), nodes, embeddings)
    tables: State = ()
    for split, mask in masks.items():
        own = evaluator.rows(model, split, nodes[mask], embeddings)
        tables = tables or tuple(scratch((len(nodes), each.shape[1]), each.dtype, each.device) for each in own)
        for table, rows in zip(tables, own):
            table[mask] = rows.to(table.device)
    return tables


def in_chunks(
    evaluator: Evaluator, model: Model, nodes: np.ndarray, embeddings: bool = False
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield `nodes` a chunk at a time, in their order, with their predictions and embeddings."""
    if not len(nodes):
        return
    ascending = np.sort(nodes)
    tables = predict_nodes(evaluator, model, ascending, embeddings)
    for start in range(0, len(nodes), _ROWS_AT_ONCE):
        chunk = nodes[start : start + _ROWS_AT_ONCE]
        rows = np.searchsorted(ascending, chunk)
        yield chunk, [table[rows].cpu().numpy() for table in tables]


def prediction_rows(store: Store, model: Model, nodes: np.ndarray, predictions: np.ndarray) -> pa.Table:
    parts = by_model(model, store, nodes)
    tables = [pa.table(store.keys_of(nodes[mask]) | own.schema.task.columns(predictions[mask])) for own, mask in parts]
    if len(tables) == 1:
        return tables[0]
    return pa.concat_tables(tables).take(np.argsort(np.concatenate([np.flatnonzero(mask) for _, mask in parts])))


def embedding_rows(store: Store, nodes: np.ndarray, embeddings: np.ndarray) -> pa.Table:
    return pa.table(store.keys_of(nodes) | {f"e{index}": column for index, column in enumerate(embeddings.T)})
