"""A PyG `Data` object as a store. Nodes keep their indices as ids."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch

from inl_scale.apps.tables.columns import numbered
from inl_scale.apps.tables.from_hetero import as_one_graph
from inl_scale.apps.tables.from_ogb import graph_of
from inl_scale.apps.tables.matrix import checked_matrix
from inl_scale.apps.tables.recipe import Reading, Recipe
from inl_scale.apps.tables.sheet import without_missing_words
from inl_scale.apps.tables.splits import invented_splits
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID, ImportReport
from inl_scale.graph.splits import SplitRule, Splits
from inl_scale.graph.store import Store
from inl_scale.ops.sparse import Matrix
from inl_scale.tasks.table import has_label
from inl_scale.utils.compat import FORMAT, ReadingRules
from inl_scale.utils.errors import InputError

_READ = {"x", "y", "edge_index", "edge_weight", "edge_attr", "env", "env_id", "num_nodes"}
_SPLIT_PREFIXES = {TRAIN: ("train",), VALID: ("val", "valid"), "test": ("test",)}


def _array(data: Any, name: str, rows: int | None = None, text_allowed: bool = False) -> np.ndarray | None:
    value = getattr(data, name, None)
    if value is None:
        return None
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.dtype == torch.bfloat16 else value
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"data.{name} has rows of different lengths: give a tensor") from None
    if array.ndim == 0 or not (text_allowed or array.dtype.kind in "biuf"):
        raise InputError(f"data.{name} holds {array.dtype} of shape {array.shape}: give a tensor of numbers")
    if rows is not None and len(array) != rows:
        raise InputError(f"data.{name} has {len(array)} rows where {rows} are needed")
    return array


def _one_for_each(array: np.ndarray, name: str) -> np.ndarray:
    if array.size != len(array):
        raise InputError(f"data.{name} has shape {array.shape}: choose one column, such as [:, 0]")
    return array.reshape(len(array))


def _as_text(array: np.ndarray) -> pa.Array:
    return without_missing_words(pa.array([None if each is None else str(each) for each in array], pa.string()))


def _indices(array: np.ndarray, name: str, count: int) -> np.ndarray:
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise InputError(f"data.{name} holds numbers that are not whole: give node indices")
    if array.size and not 0 <= array.min() <= array.max() < count:
        raise InputError(f"data.{name} names nodes outside 0 to {count - 1}")
    return array.astype(np.int64)


def _features(data: Any, count: int) -> Matrix:
    x = data.x
    if isinstance(x, torch.Tensor) and x.layout != torch.strided and x.ndim == 2:
        entries = x.detach().cpu().float().to_sparse_coo().coalesce()
        x = sp.csr_matrix((entries.values().numpy(), tuple(entries.indices().numpy())), x.shape)
    matrix = sp.csr_matrix(x) if sp.issparse(x) else _array(data, "x")
    assert matrix is not None
    if matrix.ndim != 2 or matrix.shape[0] != count:
        raise InputError(f"data.x has shape {matrix.shape}: give a row of features for each of the {count} nodes")
    return matrix


def _labels(y: np.ndarray | None, count: int, task: str | None) -> tuple[np.ndarray, list[str]]:
    if y is None:
        return np.full(count, -1), []
    if y.dtype.kind not in "biuf":
        return numbered(_as_text(_one_for_each(y, "y")))
    y = y.reshape(count, -1).astype(np.float64)
    if np.isinf(y).any():
        raise InputError("data.y holds infinite values: use NaN for a missing label")
    if task == "regression" or (np.nan_to_num(y) % 1).any():
        return _one_for_each(y, "y"), ["y"]
    y = np.nan_to_num(y, nan=-1).clip(min=-1)
    if y.shape[1] > 1:
        if y.max() > 1:
            raise InputError("data.y has several columns, so each must hold 0 or 1")
        return y.astype(np.int8), [str(index) for index in range(y.shape[1])]
    classes = np.unique(y[y >= 0])
    return np.where(y[:, 0] < 0, -1, np.searchsorted(classes, y[:, 0])), [str(int(each)) for each in classes]


def _members(data: Any, prefix: str, count: int) -> np.ndarray | None:
    if (mask := _array(data, f"{prefix}_mask", count)) is not None:
        if mask.size != count:
            raise InputError(f"data.{prefix}_mask holds several splits: choose one column, such as [:, 0]")
        return mask.reshape(count).astype(bool)
    for name in (f"{prefix}_idx", f"{prefix}_index"):
        if (rows := _array(data, name)) is not None:
            return rows.ravel() if rows.dtype == bool and rows.size == count else _indices(rows.ravel(), name, count)
    return None


def _stated_splits(data: Any, count: int) -> Splits | None:
    """Any further mask of other nodes is a test set, as GOOD's `id_val_mask` and `id_test_mask` are."""
    members = {}
    for split, prefixes in _SPLIT_PREFIXES.items():
        for prefix in prefixes:
            if (found := _members(data, prefix, count)) is not None:
                members[split] = found
    if not members:
        return None
    taken = Splits.of(members, count).member_of >= 0
    for name in sorted(key for key in _keys(data) if key.endswith("_mask")):
        mask = _array(data, name, text_allowed=True)
        if mask is not None and mask.shape == (count,) and mask.dtype == bool and mask.any() and not taken[mask].any():
            members[name.removesuffix("_mask")] = mask
            taken |= mask
    return Splits.of(members, count)


def _keys(data: Any) -> list[str]:
    return list(data.keys() if hasattr(data, "keys") else vars(data))


def _unused_attributes(data: Any, splits: Splits) -> list[str]:
    prefixes = {*splits.tiers, "val"}
    of_splits = {f"{prefix}_{suffix}" for prefix in prefixes for suffix in ("mask", "idx", "index")}
    return sorted(set(_keys(data)) - _READ - of_splits)


def _read_domains(data: Any, nodes: Nodes) -> None:
    env = _array(data, "env" if "env" in _keys(data) else "env_id", len(nodes.y), text_allowed=True)
    if env is not None and env.dtype.kind in "biuf":
        domains, nodes.domain = np.unique(_one_for_each(env, "env"), return_inverse=True)
        nodes.domains = [str(name) for name in domains]
    elif env is not None:
        nodes.domain, nodes.domains = numbered(_as_text(_one_for_each(env, "env")))


def _edges(data: Any, count: int) -> Edges:
    ends = _array(data, "edge_index")
    assert ends is not None
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(f"data.edge_index has shape {ends.shape}: give 2 rows, of sources and of targets")
    edges = Edges(*_indices(ends, "edge_index", count))
    if (weight := _array(data, "edge_weight", ends.shape[1])) is not None:
        edges.weight = _one_for_each(weight, "edge_weight")
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise InputError("data.edge_weight must be finite and not negative")
    return edges


def store_from_pyg(data: Any, out: Path, reading: Reading | None, asked: dict[str, Any]) -> Store:
    """For a model, the edges follow its conventions."""
    data, metric = graph_of(data) if hasattr(data, "get_idx_split") else (data, None)
    of_types: dict[str, Any] = {}
    report = ImportReport()
    if hasattr(data, "node_types"):
        data, of_types = as_one_graph(data, reading.schema if reading else None, report.warnings)
        asked = {"edge_summaries": False} | asked | {"directed": True}  # of flags, they would be many and mostly empty
    if getattr(data, "edge_index", None) is None:
        raise InputError(
            "the data must be a path, tables as (nodes, edges), or a PyG Data or HeteroData with an edge_index"
        )
    options = reading.recipe.options if reading else asked
    count = int(data.num_nodes)
    of_the_types = list(report.warnings)
    edges = _edges(data, count)
    task = reading.schema.task.kind if reading else asked.get("task")
    y, classes = _labels(_array(data, "y", count, text_allowed=True), count, task)
    splits = _stated_splits(data, count)
    rule = None
    if splits is None:
        ids = pa.array(np.arange(count))
        is_by_rows = bool(reading and reading.was_split_by_rows)
        splits, rule = invented_splits(ids, has_label(y), SplitRule(), reading, report, is_by_rows=is_by_rows)
        report.warnings.append(
            "The data has no train_mask or train_idx, so a random split is used. It measures no shift."
        )
    if unused := _unused_attributes(data, splits):
        report.warnings.append(f"These attributes of the data are not used: {', '.join(unused)}.")
    nodes = Nodes(ids=np.arange(count), splits=splits, y=y, classes=classes)
    if data.x is not None:
        nodes.x, nodes.features = checked_matrix(_features(data, count), "data.x", standardise=False)
    _read_domains(data, nodes)

    summarised = options.get("edge_summaries", not reading and getattr(data, "edge_attr", None) is not None)
    format = reading.recipe.format if reading else FORMAT
    directed = reading.schema.directed if reading else asked.get("directed", False)
    flags = {name: True for name, is_set in (("edge_summaries", summarised), ("directed", directed)) if is_set}
    recipe = Recipe(options=flags, format=format, split=rule)
    names = []
    if getattr(data, "edge_attr", None) is not None:
        attributes = _array(data, "edge_attr", len(edges.source))
        assert attributes is not None
        edges.features = attributes.reshape(len(attributes), attributes[:1].size or attributes.shape[-1])
        if np.isinf(edges.features).any():
            raise InputError("data.edge_attr holds infinite values: use NaN for a missing one")
        names = [f"edge_attr[{index}]" for index in range(edges.features.shape[1])]
    if reading and reading.to_apply:
        report.warnings = of_the_types
    store = write_store(
        out,
        nodes,
        [edges],
        directed=directed,
        edge_features=names,
        edge_summaries=summarised,
        rules=ReadingRules.of(format),
        metric=metric,
        origin=recipe.model_dump(mode="json", exclude_defaults=True)
        | of_types
        | ({"split": rule.model_dump()} if rule else {}),
        report=report,
    )
    store.name = "the data"
    return store
