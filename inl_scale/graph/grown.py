"""A store's graph with a few new nodes, as a view. The store is neither changed nor copied."""

from __future__ import annotations

import copy

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK, RELATIVE_DEGREE, degree_features, degree_ranks
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.ops.sparse import Pattern, Rows, SparseRows, as_matrix, dense, expand_ranges


class Addition:
    """`piece` is a store of the new nodes and their edges. Its other nodes stand for the stored ends of those."""

    def __init__(self, store: Store, piece: Store, stored_numbers: np.ndarray) -> None:
        """`stored_numbers` has each of the piece's nodes in `store`, or -1 for a new one."""
        self.store = store
        self.piece = piece
        self.new = np.flatnonzero(stored_numbers < 0)
        self.numbers = stored_numbers.copy()  # in the grown graph, where the new nodes come last
        self.numbers[self.new] = store.num_nodes + np.arange(len(self.new))

    def _degree_columns(self) -> dict[str, np.ndarray]:
        """A degree's rank depends on the whole graph, so this takes a pass over all edges."""
        stored, added = self.store.adjacency, self.piece.adjacency
        degree = np.r_[stored.degree[-1], np.zeros(len(self.new), np.int32)]
        degree[self.numbers] += added.degree[-1]
        indptr = np.r_[stored.indptr, [stored.indptr[-1]] * len(self.new)]
        targets = self.numbers.repeat(added.degree[-1])
        order = np.argsort(targets, kind="stable")
        indices = np.insert(stored.indices, indptr[targets[order]], self.numbers[added.indices][order])
        graph = (np.r_[0, degree.cumsum()], indices, degree[None])
        profile = degree_features(*graph)[1][0]
        relative = profile[:, 0] - profile[:, 1]
        return dict(zip(DEGREE_NAMES, profile.T)) | {RELATIVE_DEGREE: relative, DEGREE_RANK: degree_ranks(*graph)[0]}

    def with_derived_features(self, schema: Schema) -> tuple[Store, Store]:
        """Return the store and the piece, with the features that follow from the edges as the grown graph has them."""
        store, piece = map(schema.source, (self.store, self.piece))
        if store.features.by_tier is None:
            return store, piece
        is_stored = self.numbers < store.num_nodes
        touched = self.numbers[is_stored]
        old = _derived_columns(store, touched)
        added = _derived_columns(piece, np.arange(piece.num_nodes))
        old_counts, added_counts = store.adjacency.degree[-1, touched], piece.adjacency.degree[-1, is_stored]
        of_ends = {name: column[is_stored] for name, column in added.items()}
        by_degree = self._degree_columns() if DEGREE_NAMES[0] in old else {}
        tables = [np.array(each.features.by_tier[-1]) for each in (store, piece)]  # type: ignore[index]
        offsets = store.manifest.features.offsets()[store.features.own_width :]
        for index, name in enumerate(old):
            if name in by_degree:
                tables[0][:, index] = by_degree[name][: store.num_nodes]
                tables[1][:, list(added).index(name)] = by_degree[name][self.numbers]
            elif name in of_ends:
                tables[0][touched, index] = _merged(name, (old, old_counts), (of_ends, added_counts)) - offsets[index]
        return _with_derived(store, tables[0]), _with_derived(piece, tables[1])


def _derived_columns(store: Store, nodes: np.ndarray) -> dict[str, np.ndarray]:
    features = store.features
    assert features.by_tier is not None
    values = features.by_tier[-1][nodes] + features.described.offsets()[features.own_width :]
    return dict(zip(features.described.names_at(np.arange(features.own_width, features.width)), values.T))


def _merged(name: str, *parts: tuple[dict[str, np.ndarray], np.ndarray]) -> np.ndarray:
    """Return an aggregate of the edges of two graphs together, from each one's aggregates and degrees."""
    side, _, what = name.partition(": ") if name.startswith("edges") else ("", "", name)
    values = np.stack([columns[name] for columns, _ in parts])
    if what.startswith("max "):
        return np.fmax.reduce(values)
    if not what.startswith("mean "):
        return values.sum(axis=0)
    counts = np.stack([columns.get(f"{side}: count", degree) for columns, degree in parts]).astype(float)
    with np.errstate(all="ignore"):
        if side:  # a missing value is not counted
            totals = np.stack([columns[f"{side}: total {what.removeprefix('mean ')}"] for columns, _ in parts])
            counts = np.where(np.abs(values) > 1e-6, np.rint(totals / values), counts)
        counts[np.isnan(values)] = 0
        return np.nansum(counts * values, axis=0) / counts.sum(axis=0)


def _with_derived(store: Store, table: np.ndarray) -> Store:
    changed = copy.copy(store)
    vars(changed).pop("with_degree_features", None)
    changed.features = copy.copy(store.features)
    changed.features.by_tier = np.broadcast_to(table, (store.last_tier + 1, *table.shape))
    return changed


class GrownView(View):
    """A view with added nodes, whose edges are numbered after the store's."""

    def __init__(self, addition: Addition, schema: Schema, dtype: torch.dtype) -> None:
        self.old, self.added = (
            View(each, schema, each.last_tier, dtype) for each in addition.with_derived_features(schema)
        )
        self.numbers = torch.from_numpy(addition.numbers)
        self.new = torch.from_numpy(addition.new)
        self.schema = schema
        self.tier = self.old.tier
        self.dtype = dtype
        self.device = self.old.device
        self.num_nodes = self.old.num_nodes + len(self.new)
        self.degree = self._summed(self.old.degree, self.added.degree)
        self._weight = self.old._weight
        self._total_weight = None
        if self.old.weighted:
            self._total_weight = (
                self._summed(self.old.weighted_degree, self.added.weighted_degree) * schema.weight_scale
            )
        self.place_in_piece = dict(zip(addition.numbers.tolist(), range(len(self.numbers))))
        self.features = self._features_of

    def _summed(self, old: Tensor, added: Tensor) -> Tensor:
        return torch.nn.functional.pad(old, (0, len(self.new))).index_add_(0, self.numbers, added)

    def _features_of(self, nodes: Tensor) -> Rows:
        is_new = nodes >= self.old.num_nodes
        if not is_new.any():
            return self.old.features(nodes)
        parts = self.old.features(nodes[~is_new]), self.added.features(self.new[nodes[is_new] - self.old.num_nodes])
        places = [mask.nonzero().flatten() for mask in (~is_new, is_new)]
        if isinstance(parts[0], Tensor):
            return torch.cat([parts[0], dense(parts[1])])[torch.cat(places).argsort()]
        entries = [sp.coo_matrix(as_matrix(each)) for each in parts]
        row = torch.cat([own[torch.from_numpy(each.row).long()] for own, each in zip(places, entries)])
        col, values = (
            torch.from_numpy(np.concatenate([getattr(each, name) for each in entries])) for name in ("col", "data")
        )
        return SparseRows(Pattern(row, col.long(), (len(nodes), self.schema.width)), values.to(self.dtype))

    def incoming(self, nodes: Tensor, most: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        stored = (nodes < self.old.num_nodes).nonzero().flatten()
        touched = torch.isin(nodes, self.numbers).nonzero().flatten()
        in_piece = torch.tensor([self.place_in_piece[each] for each in nodes[touched].tolist()], dtype=torch.long)
        old, added = self.old.incoming(nodes[stored]), self.added.incoming(in_piece)
        target, order = torch.cat([stored[old[0]], touched[added[0]]]).sort(stable=True)
        if most > 0:  # at even steps, as a stored row gives them
            degree, taken = self.degree[nodes].long(), self.taken(nodes, most)
            target, turn = expand_ranges(torch.zeros_like(taken), taken)
            order = order[(degree.cumsum(0) - degree)[target] + (2 * turn + 1) * degree[target] // (2 * taken[target])]
        source = torch.cat([old[1], self.numbers[added[1]]])
        return target, source[order], torch.cat([old[2], added[2] + len(self.old.indices)])[order]

    def _of_entries(self, name: str, entries: Tensor) -> Tensor:
        is_added = entries >= len(self.old.indices)
        old = getattr(self.old, name)(entries[~is_added])
        values = old.new_empty(len(entries), *old.shape[1:])
        values[~is_added] = old
        values[is_added] = getattr(self.added, name)(entries[is_added] - len(self.old.indices))
        return values

    def weights(self, entries: Tensor) -> Tensor:
        return self._of_entries("weights", entries) if self.weighted else super().weights(entries)

    def edge_attr(self, entries: Tensor) -> Tensor:
        return self._of_entries("edge_attr", entries)

    def in_store(self, nodes: Tensor) -> tuple[View, np.ndarray]:
        """The nodes must all be new, or all be stored."""
        if len(nodes) and nodes[0] >= self.old.num_nodes:
            return self.added.in_store(self.new[nodes - self.old.num_nodes])
        return self.old.in_store(nodes)
