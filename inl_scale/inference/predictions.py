"""Every node's prediction, under the user's own ids and class names, in the user's own order."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from torch import Tensor

from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.backbone import State
from inl_scale.models.blend import AnyModel

_ROWS_AT_ONCE = 1 << 15


def predict_all(evaluator: Evaluator, model: AnyModel, embeddings: bool) -> State:
    """Tables over all nodes, on the whole graph. A test set that may not see later ones does not."""
    store = evaluator.store
    tables = evaluator.tables(model, None, np.arange(store.num_nodes), embeddings)
    for split in store.test_sets:
        if store.tier_of(split, evaluator.transductive) < store.last_tier:
            nodes = store.members(split)
            for table, earlier in zip(tables, evaluator.tables(model, split, nodes, embeddings)):
                table[nodes] = earlier[nodes]
    return tables


def _in_user_order(store: Store, table: Tensor, columns: Callable[[np.ndarray], dict]) -> Iterator[pa.Table]:
    order = np.argsort(store.table_rows)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        nodes = order[start : start + _ROWS_AT_ONCE]
        yield pa.table({"id": store.ids.take(nodes), **columns(table[nodes].cpu().numpy())})


def prediction_rows(store: Store, schema: Schema, probabilities: Tensor) -> Iterator[pa.Table]:
    return _in_user_order(store, probabilities, schema.task.columns)


def embedding_rows(store: Store, embeddings: Tensor) -> Iterator[pa.Table]:
    return _in_user_order(store, embeddings, lambda h: {f"e{index}": column for index, column in enumerate(h.T)})
