"""Reading nodes' features as a model expects them: selected, scaled, bounded, and still sparse if stored so."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.columns import Columns
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import current_file
from inl_scale.graph.stored_features import ShardedRows
from inl_scale.graph.sweeps import swept_rows
from inl_scale.ops import kernels
from inl_scale.ops.memory import worker_count
from inl_scale.ops.paging import read_ahead
from inl_scale.ops.sparse import Pattern, Rows, SparseRows, as_array, expand_ranges, uses_kernels
from inl_scale.utils.machine import usable_memory

_CACHED_CELLS = 1 << 17
SHARE_FOR_A_WINDOW = 0.1  # of the memory, for its samples and for rows of two bytes a value


class Scaler:
    """A schema's scaling, for values from which `offsets` were already subtracted."""

    def __init__(self, schema: Columns, offsets: np.ndarray | float, dtype: torch.dtype, device: torch.device) -> None:
        scaling = schema.scaling
        self.is_number = schema.features.of_kind("number")[schema.inputs]
        self.standardises = bool(self.is_number.any() or np.any(offsets) or np.any(scaling.center))
        self.center = torch.tensor(np.array(scaling.center) - offsets, dtype=dtype, device=device)
        self.scale = torch.tensor(scaling.scale, dtype=dtype, device=device)
        self.lower = torch.tensor(scaling.lower or [-np.inf] * schema.width, dtype=dtype, device=device)
        self.upper = torch.tensor(scaling.upper or [np.inf] * schema.width, dtype=dtype, device=device)
        self.ranked = None
        if scaling.quantiles and scaling.quantiles.inputs:
            self.ranked = torch.tensor(scaling.quantiles.inputs, device=device)
            self.knots = torch.tensor(scaling.quantiles.knots, dtype=dtype, device=device)
            self.scores = torch.tensor(scaling.quantiles.scores, dtype=dtype, device=device)

    def standardise(self, x: Tensor, inputs: Tensor | slice = slice(None)) -> Tensor:
        """The last axis of `x` holds these `inputs`."""
        if not self.standardises:
            return x
        return ((x - self.center[inputs]) / self.scale[inputs]).nan_to_num(nan=0.0)

    def bound(self, x: Tensor, inputs: Tensor | slice = slice(None)) -> Tensor:
        """Clip values and map them through the quantiles. A vector holds sparse entries, which are never numbers."""
        x = x.clamp(self.lower[inputs], self.upper[inputs])
        if self.ranked is None or x.ndim == 1:
            return x
        columns = self.ranked if isinstance(inputs, slice) else torch.searchsorted(inputs, self.ranked)
        return x.index_copy(1, columns, self._normal_scores(x[:, columns].T.contiguous()).T)

    def _normal_scores(self, values: Tensor) -> Tensor:
        above = torch.searchsorted(self.knots, values.detach()).clamp(1, self.knots.shape[1] - 1)
        low = self.knots.gather(1, above - 1)
        high = self.knots.gather(1, above)
        share = ((values - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        return self.scores.gather(1, above - 1).lerp(self.scores.gather(1, above), share)

    def take(self, table: Tensor, rows: Tensor) -> Tensor:
        """Return some rows of a table on the CPU, scaled, in one pass over them."""
        out = self.center.new_empty(len(rows), table.shape[1])
        values = table.view(torch.uint16) if table.dtype == torch.float16 else table
        scale = self.scale if self.standardises else torch.ones_like(self.scale)
        scaling = torch.stack([self.center, scale, self.lower, self.upper])
        kernels.take_scaled(values.numpy(), as_array(rows), scaling.numpy(), out.numpy())
        return out

    def __call__(self, x: Tensor, inputs: Tensor | slice = slice(None)) -> Tensor:
        return self.bound(self.standardise(x, inputs), inputs)


class FeatureReader:
    """Called with nodes, it gives their inputs."""

    def __init__(self, store: Store, schema: Columns, tier: int, dtype: torch.dtype, device: torch.device) -> None:
        store = schema.source(store)
        stored = store.features
        self.dtype = dtype
        self.width = schema.width
        columns = schema.columns_in(store)
        self.scaler = Scaler(schema, np.where(columns >= 0, stored.described.offsets()[columns], 0), dtype, device)
        self.selects = not np.array_equal(columns, np.arange(stored.width))
        self.columns = torch.as_tensor(columns, device=device)

        visible = store.manifest.tier_sizes[tier]
        self.is_paged = device.type == "cpu" and stored.is_paged
        self.sharded = stored.dense if isinstance(stored.dense, ShardedRows) else None
        matrices = [stored.dense, None if stored.by_tier is None else stored.by_tier[tier]]
        self.matrices = [store.on(device, each)[:visible] for each in matrices if isinstance(each, np.ndarray)]
        self.stored_rows = stored.dense
        self.file = current_file(store.path, "x.bin")
        self.window: tuple[Tensor, Tensor] | None = None  # each node's place among some rows or -1, and those rows
        self.sparse = None
        if stored.sparse is not None:
            self.sparse = [store.on(device, array) for array in stored.sparse]
            self._plan_sparse(columns, stored.own_width, stored.width, device)

    def _plan_sparse(self, columns: np.ndarray, own_width: int, width: int, device: torch.device) -> None:
        """Centring or bounding can turn a zero into something else. Such inputs get an entry in every row."""
        input_of = np.full(width, -1)
        input_of[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
        changes_zero = self.scaler(torch.zeros_like(self.scaler.center)).cpu().numpy() != 0
        filled = np.flatnonzero(self.scaler.is_number | changes_zero)
        slot_of = np.full(self.width, -1)
        slot_of[filled] = np.arange(len(filled))
        derived = np.flatnonzero(input_of[own_width:] >= 0)
        self.input_of = torch.as_tensor(input_of, device=device)
        self.filled = torch.as_tensor(filled, device=device)
        self.slot_of = torch.as_tensor(slot_of, device=device)
        self.derived_columns = torch.as_tensor(derived, device=device)
        self.derived_slots = torch.as_tensor(slot_of[input_of[own_width:][derived]], device=device)

    def __call__(self, nodes: Tensor, bounded: bool = True) -> Rows:
        scale = self.scaler if bounded else self.scaler.standardise
        if self.sparse is None:
            return self._dense_inputs(nodes, scale)
        row, col, values = self._sparse_entries(nodes)
        if not len(self.filled):
            return SparseRows(Pattern(row, col, (len(nodes), self.width)), scale(values, col))
        slot = self.slot_of[col]
        in_block = slot >= 0
        block = values.new_zeros(len(nodes), len(self.filled))
        block[row[in_block], slot[in_block]] = values[in_block]
        for matrix in self.matrices:
            block[:, self.derived_slots] = matrix.index_select(0, nodes)[:, self.derived_columns].to(self.dtype)
        row = row[~in_block]
        col = col[~in_block]
        values = values[~in_block]
        values = torch.cat([scale(values, col), scale(block, self.filled).flatten()])
        row = torch.cat([row, torch.arange(len(nodes), device=row.device).repeat_interleave(len(self.filled))])
        col = torch.cat([col, self.filled.repeat(len(nodes))])
        return SparseRows(Pattern(row, col, (len(nodes), self.width)), values)

    @property
    def window_rows(self) -> int:
        """Return how many rows to read ahead at once from a disk or other hosts, or 0 if the rows are in memory."""
        if self.stored_rows is None or not (self.is_paged or self.sharded):
            return 0
        return int(SHARE_FOR_A_WINDOW * usable_memory() / worker_count() / (2 * len(self.scaler.scale) + 64))

    def hold(self, is_wanted: np.ndarray | None) -> None:
        """Read the rows in a mask of the nodes in one ordered pass, and serve them from memory until the next call."""
        self.window = None
        if is_wanted is None or self.stored_rows is None:
            return
        nodes = np.flatnonzero(is_wanted)
        table = self.stored_rows
        rows = swept_rows(table, self.file, nodes) if isinstance(table, np.ndarray) else table[nodes]
        places = np.full(len(is_wanted), -1, np.int32)
        places[nodes] = np.arange(len(nodes))
        self.window = torch.from_numpy(places), torch.from_numpy(rows)

    def _tables(self, nodes: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each table that holds some of the nodes' columns, and the places of their rows there."""
        tables = [(matrix, nodes) for matrix in self.matrices]
        if (window := self.window) and ((places := window[0][nodes].long()) >= 0).all():
            return [(window[1], places), *(tables if self.sharded else tables[1:])]
        for matrix in self.matrices if self.is_paged else ():
            read_ahead(matrix.numpy(), nodes.numpy())
        if self.sharded:
            tables.insert(0, (torch.from_numpy(self.sharded[nodes.numpy()]), torch.arange(len(nodes))))
        return tables

    def _dense_inputs(self, nodes: Tensor, scale: Callable[[Tensor], Tensor]) -> Tensor:
        tables = self._tables(nodes)
        is_one_table = len(tables) == 1 and not self.selects
        if is_one_table and scale is self.scaler and self.scaler.ranked is None and uses_kernels(nodes):
            return self.scaler.take(*tables[0])
        # A few rows at a time, so that every pass over them but the first stays in the cache.
        step = max(256, _CACHED_CELLS // self.width)
        if len(nodes) <= 2 * step or nodes.device.type != "cpu":
            return scale(self._dense_values(tables, slice(None)))
        x = torch.empty(len(nodes), self.width, dtype=self.dtype)
        for start in range(0, len(nodes), step):
            rows = slice(start, start + step)
            x[rows] = scale(self._dense_values(tables, rows))
        return x

    def _dense_values(self, tables: list[tuple[Tensor, Tensor]], rows: slice) -> Tensor:
        parts = [table.index_select(0, places[rows]).to(self.dtype) for table, places in tables]
        x = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return torch.where(self.columns >= 0, x[:, self.columns], 0) if self.selects else x

    def _sparse_entries(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        assert self.sparse is not None
        indptr, indices, stored_values = self.sparse
        starts = indptr.index_select(0, nodes)
        row, entry = expand_ranges(starts, indptr.index_select(0, nodes + 1) - starts)
        col = indices.index_select(0, entry).long()
        values = stored_values.index_select(0, entry).to(self.dtype)
        if not self.selects:
            return row, col, values
        col = self.input_of.index_select(0, col)
        read = col >= 0
        return (row, col, values) if read.all() else (row[read], col[read], values[read])
