"""Turning a stream of edges into the store's tiered CSR, in bounded memory.

Row v lists the nodes that v gathers from, sorted by tier and then by a hash of the two node numbers.
So the graph visible at a tier is a prefix of each row, in an order that no file decides.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inl_scale.graph.edge_summaries import EdgeSummaries
from inl_scale.ops.kernels import compiled, mix
from inl_scale.ops.simd import prefetch

ENTRIES_IN_MEMORY = 96 << 20
ENTRIES_A_NODE = 8  # or more, so that the passes over the spool do not grow with the nodes
_READ_EDGES = 4 << 20
_AHEAD = 32
MOST_KINDS = 31  # each has a bit for either direction, in a signed word


@dataclass
class Edges:
    """A chunk of edges, by the row numbers of their ends in the node table."""

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    tier: np.ndarray | None = None  # from the edge's own time; its ends may make it later
    features: np.ndarray | None = None
    invariant: np.ndarray | None = None  # a generator's ground truth
    kind: np.ndarray | None = None  # a number under `MOST_KINDS`, or -1


@dataclass
class FinishedRows:
    """Consecutive rows of the CSR."""

    first: int
    degree: np.ndarray  # [tiers, rows], cumulative over tiers
    indices: np.ndarray
    weight: np.ndarray | None
    invariant: np.ndarray | None
    edge_rows: np.ndarray  # where each entry stands among the edges given, if they carry anything
    kinds: np.ndarray | None  # bit 2k is set for an edge of kind k as given, and bit 2k + 1 for one that is reversed


@compiled
def _count(ends: np.ndarray, directed: bool, counts: np.ndarray) -> int:
    loops = 0
    for i in range(len(ends)):
        source = ends[i, 0]
        target = ends[i, 1]
        if source == target:
            loops += 1
        else:
            counts[target] += 1
            counts[source] += not directed
    return loops


@compiled
def _scatter(
    ends: np.ndarray, offset: int, directed: bool, first: int, cursor: np.ndarray, out: np.ndarray, numbers: np.ndarray
) -> None:
    for i in range(len(ends)):
        for side in range(1 if directed else 2):
            source = ends[i, side]
            row = ends[i, 1 - side] - first
            if 0 <= row < len(cursor) and source != row + first:
                out[cursor[row]] = source
                if len(numbers):
                    numbers[cursor[row]] = 2 * (offset + i) + side
                cursor[row] += 1


@compiled
def _order_by_key(keys: np.ndarray, count: int, tiers: int, starts: np.ndarray, order: np.ndarray) -> None:
    """Sort keys of the form tier << 32 | hash in linear time: the hashes are uniform, so buckets are tiny."""
    buckets = count * tiers
    starts[: buckets + 1] = 0
    for i in range(count):
        starts[(keys[i] >> 32) * count + (((keys[i] & 0xFFFFFFFF) * count) >> 32) + 1] += 1
    for bucket in range(buckets):
        starts[bucket + 1] += starts[bucket]
    for i in range(count):
        bucket = (keys[i] >> 32) * count + (((keys[i] & 0xFFFFFFFF) * count) >> 32)
        order[starts[bucket]] = i
        starts[bucket] += 1
    for i in range(1, count):
        moved = order[i]
        j = i
        while j and keys[order[j - 1]] > keys[moved]:
            order[j] = order[j - 1]
            j -= 1
        order[j] = moved


@compiled
def _outranks(edge: int, other: int, weight: np.ndarray, attributes: np.ndarray) -> bool:
    """Compare repeated edges by weight and then by attributes, so that the order of the rows decides nothing."""
    if len(weight) and weight[edge] != weight[other]:
        return weight[edge] > weight[other]
    for column in range(attributes.shape[1]):
        own = attributes[edge, column]
        rival = attributes[other, column]
        if own != rival and not (np.isnan(own) and np.isnan(rival)):
            return own > rival or np.isnan(rival)
    return False


@compiled
def _finish_rows(
    first: int,
    bounds: np.ndarray,
    indices: np.ndarray,
    numbers: np.ndarray,
    node_tier: np.ndarray,
    edge_tier: np.ndarray,
    weight: np.ndarray,
    attributes: np.ndarray,
    edge_kind: np.ndarray,
    slot_of: np.ndarray,
    degree: np.ndarray,
    kinds: np.ndarray,
) -> int:
    """Drop repeats, sort each row and close the gaps, in place. Returns the entries kept."""
    tiers = len(degree)
    longest = np.diff(bounds).max()
    keys = np.empty(longest, np.int64)
    order = np.empty(longest, np.int64)
    sources = np.empty(longest, np.int32)
    chosen = np.zeros(longest, np.int64)
    bits = np.zeros(longest, np.int64)
    starts = np.empty(longest * tiers + 1, np.int64)
    kept = 0
    for row in range(len(bounds) - 1):
        target = first + row
        count = 0
        for entry in range(bounds[row], bounds[row + 1]):
            soon = indices[min(entry + _AHEAD, len(indices) - 1)]
            prefetch(slot_of, soon)
            prefetch(node_tier, soon)
            source = indices[entry]
            number, side = divmod(numbers[entry] if len(numbers) else 0, 2)
            bit = 1 << (2 * edge_kind[number] + side) if len(edge_kind) and edge_kind[number] >= 0 else 0
            tier = max(node_tier[source], node_tier[target], edge_tier[number] if len(edge_tier) else 0)
            slot = slot_of[source]
            if slot < 0:
                slot = slot_of[source] = count
                count += 1
                bits[slot] = bit
            else:  # of repeats, the earliest wins, and then the heaviest; the earliest all give their kinds
                held = keys[slot] >> 32
                if tier <= held:
                    bits[slot] = bit | (bits[slot] if tier == held else 0)
                if tier > held or (tier == held and not _outranks(number, chosen[slot], weight, attributes)):
                    continue
            hashed = mix(np.uint64(target) << np.uint64(32) | np.uint64(source)) >> np.uint64(32)
            keys[slot] = np.int64(tier) << 32 | np.int64(hashed)
            sources[slot] = source
            chosen[slot] = number
        _order_by_key(keys, count, tiers, starts, order)
        for i in range(count):
            slot = order[i]
            slot_of[sources[slot]] = -1
            indices[kept + i] = sources[slot]
            if len(numbers):
                numbers[kept + i] = chosen[slot]
            if len(kinds):
                kinds[kept + i] = bits[slot]
            degree[keys[slot] >> 32, row] += 1
        kept += count
    return kept


class AdjacencyBuilder:
    """Spools edges to disk while counting degrees, then builds as many rows at a time as fit in memory."""

    def __init__(self, spool: Path, number_of: np.ndarray, node_tier: np.ndarray, tiers: int, directed: bool):
        self.spool = spool
        self.number_of = number_of.astype(np.int32)
        self.node_tier = node_tier
        self.tiers = tiers
        self.directed = directed
        self.counts = np.zeros(len(node_tier), np.int64)
        self.edge_rows = self.self_loops = 0
        self.attribute_width = 0

    def add(self, chunks: Iterable[Edges], summaries: EdgeSummaries | None = None, attribute_width: int = 0) -> None:
        """The first `attribute_width` of the edges' features are kept."""
        self.attribute_width = attribute_width
        for chunk in chunks:
            ends = np.stack([self.number_of[chunk.source], self.number_of[chunk.target]], axis=1)
            self.self_loops += _count(ends, self.directed, self.counts)
            self.edge_rows += len(ends)
            self._spool("ends", ends, np.int32)
            self._spool("weight", chunk.weight, np.float32)
            self._spool("tier", chunk.tier, np.int8)
            self._spool("kind", chunk.kind, np.int8)
            self._spool("invariant", chunk.invariant, np.bool_)
            if attribute_width and chunk.features is not None:
                self._spool("attributes", chunk.features[:, :attribute_width], np.float32)
            if summaries:
                tier = self.node_tier[ends].max(axis=1)
                tier = tier if chunk.tier is None else np.maximum(tier, chunk.tier.astype(np.int8))
                summaries.add(ends, tier, chunk.features)

    def _spool(self, name: str, values: np.ndarray | None, dtype: type) -> None:
        if values is not None and len(values):
            with (self.spool / name).open("ab") as file:
                file.write(np.ascontiguousarray(values, dtype).data)

    def _spooled(self, name: str, dtype: type) -> np.ndarray:
        path = self.spool / name
        return np.asarray(np.memmap(path, dtype, "c")) if path.exists() else np.empty(0, dtype)

    @property
    def attributes(self) -> np.ndarray:
        """Return the attributes of the edges as they were given."""
        return self._spooled("attributes", np.float32).reshape(self.edge_rows, self.attribute_width)

    def rows(self) -> Iterator[FinishedRows]:
        weight = self._spooled("weight", np.float32)
        invariant = self._spooled("invariant", np.bool_)
        edge_tier = self._spooled("tier", np.int8)
        edge_kind = self._spooled("kind", np.int8)
        numbered = bool(len(edge_kind) or len(weight) or len(invariant) or len(edge_tier) or self.attribute_width)
        room = max(ENTRIES_IN_MEMORY, ENTRIES_A_NODE * len(self.counts)) // (
            1 + 2 * numbered + 2 * bool(len(edge_kind))
        )
        offsets = np.concatenate([[0], self.counts.cumsum()])
        slot_of = np.full(len(self.counts), -1, np.int32)
        first = 0
        while first < len(self.counts):
            last = max(first + 1, int(np.searchsorted(offsets, offsets[first] + room, "right")) - 1)
            bounds = offsets[first : last + 1] - offsets[first]
            indices = np.empty(bounds[-1], np.int32)
            numbers = np.empty(bounds[-1] if numbered else 0, np.int64)
            cursor = bounds[:-1].copy()
            for offset in range(0, self.edge_rows, _READ_EDGES):
                ends = np.fromfile(self.spool / "ends", np.int32, 2 * _READ_EDGES, offset=8 * offset)
                _scatter(ends.reshape(-1, 2), offset, self.directed, first, cursor, indices, numbers)
            degree = np.zeros((self.tiers, last - first), np.int32)
            kinds = np.empty(len(indices) if len(edge_kind) else 0, np.int64)
            kept = _finish_rows(
                first,
                bounds,
                indices,
                numbers,
                self.node_tier,
                edge_tier,
                weight,
                self.attributes,
                edge_kind,
                slot_of,
                degree,
                kinds,
            )
            yield FinishedRows(
                first,
                degree.cumsum(axis=0, dtype=np.int32),
                indices[:kept],
                weight[numbers[:kept]] if len(weight) else None,
                invariant[numbers[:kept]] if len(invariant) else None,
                numbers[:kept],
                kinds[:kept] if len(edge_kind) else None,
            )
            first = last
