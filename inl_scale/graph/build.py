"""Writing a store from nodes in memory and edges in chunks."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pydantic import BaseModel

from inl_scale.graph.adjacency import AdjacencyBuilder, Edges
from inl_scale.graph.derived import degree_features, prefix_sums
from inl_scale.graph.edge_summaries import EdgeSummaries
from inl_scale.graph.feature_names import FeatureGroup, Features
from inl_scale.graph.ids import id_order
from inl_scale.graph.manifest import IDS, MANIFEST, ArrayInfo, ImportReport, Manifest, describe_file
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import new_store
from inl_scale.graph.stored_features import offsets_for
from inl_scale.ops.sparse import Matrix
from inl_scale.tasks.table import task_storing
from inl_scale.utils.compat import ReadingRules

SPARSE_WIDTH = 128
SPARSE_DENSITY = 0.1
_CELLS_AT_ONCE = 1 << 24


class LazyMatrix(Protocol):
    """A dense matrix that is never in memory whole."""

    shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(kw_only=True)
class Nodes:
    """Everything known about the nodes, in the user's row order."""

    ids: pa.Array | np.ndarray
    splits: Splits
    y: np.ndarray  # class numbers, or a 0/1 column for each label; -1 where missing
    classes: Sequence[str]
    x: Matrix | LazyMatrix | None = None
    features: Features | None = None
    domain: np.ndarray | None = None  # the known environment; -1 where missing
    domains: Sequence[str] = ()
    true_environment: np.ndarray | None = None
    invariant_features: np.ndarray | None = None
    more_arrays: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # with a row for each node, for a store's extension
    tie_breakers: tuple[str, ...] = ()  # those of them that order nodes of one id and time
    time: np.ndarray | None = None
    id_name: str = "id"
    sorting_ids: pa.Array | None = None  # in the place of `ids`, where the order of a pair's ends means nothing
    more_keys: dict[str, pa.Array] = field(default_factory=dict)  # that follow `id` in predictions


@dataclass
class ArrayFiles:
    """The raw array files of a store that is being written."""

    folder: Path
    written: dict[str, ArrayInfo] = field(default_factory=dict)

    def append(self, name: str, values: np.ndarray | None, dtype: str) -> None:
        if values is None:
            return
        with (self.folder / f"{name}.bin").open("ab") as file:
            file.write(np.ascontiguousarray(values, dtype).reshape(-1).data)
        before = self.written[name].shape[0] if name in self.written else 0
        self.written[name] = ArrayInfo(dtype=dtype, shape=(before + len(values), *values.shape[1:]))

    def mapped(self) -> dict[str, np.ndarray]:
        return {name: info.mapped(self.folder / f"{name}.bin") for name, info in self.written.items()}

    def take_over(self, other: ArrayFiles) -> None:
        for file in other.folder.iterdir():
            shutil.move(file, self.folder / file.name)
        self.written |= other.written


def write_store(
    out: str | Path,
    nodes: Nodes,
    edges: Iterable[Edges],
    *,
    directed: bool = False,
    edge_features: Sequence[str] = (),
    edge_attr: Sequence[str] | None = None,
    edge_summaries: bool = False,
    edge_kinds: Sequence[str] = (),
    rules: ReadingRules = ReadingRules(),
    metric: str | None = None,
    positive: str | None = None,
    origin: dict[str, Any] | None = None,
    report: ImportReport | None = None,
    extension: tuple[BaseModel, ArrayFiles] | None = None,
) -> Store:
    """Write a store whole, or leave `out` as it was.

    `edge_features` names the columns of the edges' `features`. Nodes with no features get their means, and with
    `edge_summaries`, any nodes get all their summaries. The store keeps the columns in `edge_attr`, which come first,
    and by default are all. `report` is read only after the last edge.
    The `rules` of an older format give the store that a run of that format knows by its fingerprint.
    """
    node_tier = nodes.splits.node_tiers()
    tiers = nodes.splits.tier_count
    # In tier order, the numbers of training nodes cannot depend on what the test sets hold.
    order = _in_order_of_ids(nodes) if rules.goes_by_ids else np.arange(len(node_tier))
    order = order[np.argsort(node_tier[order], kind="stable")]
    summaries = None
    kept = list(edge_features if edge_attr is None else edge_attr) if rules.keeps_edge_attr else []
    if edge_summaries or (edge_features and nodes.x is None):
        summaries = EdgeSummaries(edge_features, tiers, len(order), directed, full=edge_summaries)
    with new_store(Path(out)) as folder:
        arrays = ArrayFiles(folder)
        (folder / "spool").mkdir()
        builder = AdjacencyBuilder(folder / "spool", np.argsort(order), node_tier[order], tiers, directed)
        builder.add(edges, summaries, len(kept))
        indptr, degree = _write_edges(arrays, builder)
        shutil.rmtree(folder / "spool")

        features = []
        if nodes.x is not None:
            features.append(nodes.features or Features.numbered(nodes.x.shape[1]))
            _write_features(arrays, nodes.x, order, nodes.splits.seen_in_training())
        if summaries:
            names, values = summaries.features(degree)
            offsets = offsets_for(values[node_tier.min()]) * rules.offsets_numbers
            group = FeatureGroup(kind="number", names=names, offsets=offsets.tolist() if offsets.any() else [])
            features.append(Features(groups=[group]))
            arrays.append("x_by_tier", values - offsets, "<f4")
        elif nodes.x is None:
            indices = np.memmap(folder / "indices.bin", "<i4", "r") if indptr[-1] else np.empty(0, "<i4")
            names, values = degree_features(indptr, np.asarray(indices), degree)
            del indices  # Windows cannot rename the folder of a mapped file
            features.append(Features.named(names, "number"))
            arrays.append("x_by_tier", values, "<f4")
        _write_nodes(arrays, nodes, order)
        if extension:
            arrays.take_over(extension[1])

        repeats = builder.edge_rows - builder.self_loops - int(indptr[-1]) // (1 if directed else 2)
        manifest = Manifest(
            format=max(rules.format, 2),
            tier_sizes=np.bincount(node_tier, minlength=tiers).cumsum().tolist(),
            splits=nodes.splits.tiers,
            features=Features.joined(features),
            edge_attr=kept,
            edge_kinds=list(edge_kinds),
            classes=list(nodes.classes),
            multilabel=nodes.y.ndim == 2,
            domains=list(nodes.domains),
            directed=directed,
            metric=metric,
            positive=positive,
            dropped={"self-loops": builder.self_loops, "repeated edges": repeats},
            origin=origin or {},
            arrays=arrays.written,
            files={file.name: describe_file(file) for file in sorted(folder.iterdir())},
            extension=extension[0] if extension else None,
            report=report or ImportReport(),
        )
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
    return Store(out)


def _in_order_of_ids(nodes: Nodes) -> np.ndarray:
    """Sort the nodes by id, so that nothing that follows depends on the order of the user's rows."""
    sorting_ids = pa.array(nodes.ids if nodes.sorting_ids is None else nodes.sorting_ids)
    order = id_order(sorting_ids)
    if nodes.time is None:
        return order
    labels = nodes.y.reshape(len(order), -1)[order].T  # an entity may have several rows at one time
    ids = sorting_ids.take(order).dictionary_encode().indices.to_numpy()
    tie_breakers = [nodes.more_arrays[name][order] for name in nodes.tie_breakers if name in nodes.more_arrays]
    return order[np.lexsort((*labels[:8], *tie_breakers, ids, nodes.time[order]))]


def _write_edges(arrays: ArrayFiles, builder: AdjacencyBuilder) -> tuple[np.ndarray, np.ndarray]:
    degrees = []
    weighted_degrees = []
    for rows in builder.rows():
        arrays.append("indices", rows.indices, "<i4")
        arrays.append("weight", rows.weight, "<f4")
        arrays.append("edge_kinds", rows.kinds, "<i8")
        arrays.append("truth_edges", rows.invariant, "|b1")
        if builder.attribute_width:
            for own in np.array_split(
                rows.edge_rows, len(rows.edge_rows) * builder.attribute_width // _CELLS_AT_ONCE + 1
            ):
                arrays.append("edge_attr", builder.attributes[own], "<f4")
        degrees.append(rows.degree)
        if rows.weight is not None:
            starts = rows.degree[-1].cumsum(dtype=np.int64) - rows.degree[-1]
            weighted_degrees.append(prefix_sums(starts, rows.degree, rows.weight))
    degree = np.concatenate(degrees, axis=1)
    indptr = np.concatenate([[0], degree[-1].cumsum(dtype=np.int64)])
    arrays.append("indptr", indptr, "<i8")
    arrays.append("degree", degree, "<i4")
    if weighted_degrees:
        arrays.append("strength", np.concatenate(weighted_degrees, axis=1), "<f8")
    return indptr, degree


def _in_steps(order: np.ndarray, x: Matrix | LazyMatrix) -> list[np.ndarray]:
    cells = x.nnz if isinstance(x, sp.csr_matrix) else x.shape[0] * x.shape[1]
    return np.array_split(order, min(len(order), cells // _CELLS_AT_ONCE + 1))


def _write_features(arrays: ArrayFiles, x: Matrix | LazyMatrix, order: np.ndarray, in_training: np.ndarray) -> None:
    if not _better_sparse(x[order[in_training[order]][:4096]]):
        stored_type = "<f2" if x.dtype == np.float16 else "<f4"
        for own in _in_steps(order, x):
            rows = x[own]
            arrays.append("x", rows if isinstance(rows, np.ndarray) else rows.toarray(), stored_type)
        return
    matrix = sp.vstack([sp.csr_matrix(x[rows].astype(np.float32)) for rows in _in_steps(order, x)], format="csr")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    arrays.append("x_indptr", matrix.indptr, "<i8")
    arrays.append("x_indices", matrix.indices, "<i4")
    arrays.append("x_values", matrix.data, "<f4")


def _better_sparse(sample: Matrix) -> bool:
    """Judged on training rows and the columns they use, so that test nodes cannot change the arithmetic."""
    matrix = sp.csr_matrix(sample.astype(np.float32))
    width = len(np.unique(matrix.indices))
    mostly_empty = matrix.shape[1] > 64 * SPARSE_WIDTH and matrix.nnz < matrix.shape[0] * SPARSE_WIDTH
    return mostly_empty or (width > SPARSE_WIDTH and matrix.nnz < SPARSE_DENSITY * width * matrix.shape[0])


def _write_nodes(arrays: ArrayFiles, nodes: Nodes, order: np.ndarray) -> None:
    arrays.append("row", order, "<i4")
    arrays.append("split", nodes.splits.member_of[order], "<i2")
    arrays.append("y", nodes.y[order], task_storing(nodes.y).stored_type)
    arrays.append("truth_features", nodes.invariant_features, "|b1")
    for name, values in (("domain", nodes.domain), ("truth_environment", nodes.true_environment)):
        arrays.append(name, None if values is None else values[order], "<i4")
    for name, values in nodes.more_arrays.items():
        arrays.append(name, values[order], values.dtype.str)
    arrays.append("time", None if nodes.time is None else nodes.time[order], "<f8")
    table = pa.table({nodes.id_name: pa.array(nodes.ids)} | nodes.more_keys).take(order)
    with pa.ipc.new_file(str(arrays.folder / IDS), table.schema) as writer:
        writer.write_table(table)
