"""The memory-mapped graph store. `docs/formats.md` describes its arrays."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK, RELATIVE_DEGREE, degree_features, degree_ranks
from inl_scale.graph.feature_names import Features
from inl_scale.graph.integrity import check_contents, check_sizes
from inl_scale.graph.kinds import store_kind
from inl_scale.graph.manifest import IDS, MANIFEST, TRAIN, VALID, Manifest
from inl_scale.graph.moments import Moments, column_moments
from inl_scale.graph.store_folder import current_file, is_store, store_folder
from inl_scale.graph.stored_features import ShardedRows, StoredFeatures
from inl_scale.ops.keys import some_of
from inl_scale.ops.paging import exceeds_memory, read_sparingly
from inl_scale.tasks.table import has_label
from inl_scale.tasks.task import StoredLabels
from inl_scale.utils import compat
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

MOST_FITTED_CELLS = 1 << 26


@dataclass(frozen=True)
class Adjacency:
    """Row v lists the nodes that v gathers from. The first `degree[tier, v]` of them are visible at a tier."""

    indptr: np.ndarray
    indices: np.ndarray
    degree: np.ndarray  # [tiers, nodes]
    weight: np.ndarray | None
    weighted_degree: np.ndarray | None  # [tiers, nodes]
    edge_attr: np.ndarray | None  # [entries, features]
    edge_kinds: np.ndarray | None = None  # bit 2k marks kind k, and bit 2k + 1 that kind against its direction


@dataclass(frozen=True)
class Truth:
    """What a generator knows, for scoring masks and environments. Training never reads it."""

    environment: np.ndarray | None
    invariant_features: np.ndarray | None
    invariant_edges: np.ndarray | None


class Store:
    """A read-only graph, known to be undamaged."""

    uri: str | None = None  # where it was copied from, if anywhere

    def __init__(self, path: str | Path, sharded: ShardedRows | None = None) -> None:
        """Open a store. With `sharded`, the folder need not hold the dense features."""
        if not is_store(Path(path)):
            raise InputError(f"no graph store at {path}: make one with `inl-scale import` or `inl-scale generate`")
        self.path = store_folder(Path(path).absolute())
        self.name = str(path)  # what messages call it: the user may have given tables, and know of no store
        manifest_file = current_file(self.path, MANIFEST)
        self.manifest = Manifest.from_bytes(manifest_file.read_bytes() if manifest_file.exists() else b"", path)
        local = self.manifest.without_dense_features() if sharded else self.manifest
        check_sizes(self.path, local)
        # Mapped now, so that a later import over this path cannot mix two graphs.
        self.arrays = {name: info.mapped(current_file(self.path, f"{name}.bin")) for name, info in local.arrays.items()}
        dense = self.manifest.arrays["x"] if sharded else None
        stand_in = {"x": np.broadcast_to(0, dense.shape)} if dense else {}
        check_contents(self.path, local, self.arrays | stand_in)
        self._ids = pa.memory_map(str(current_file(self.path, IDS)))
        self._moments: dict[int, Moments] = {}

        arrays = self.arrays
        self.adjacency = Adjacency(
            arrays["indptr"],
            arrays["indices"],
            arrays["degree"],
            arrays.get("weight"),
            arrays.get("strength"),
            arrays.get("edge_attr"),
            arrays.get("edge_kinds"),
        )
        self.features = StoredFeatures(self.manifest.features, arrays)
        self.features.dense = sharded or self.features.dense
        self.features.is_paged = sharded is None and exceeds_memory(self.size)
        for name in arrays.keys() & {"x", "indices"} if self.features.is_paged else ():
            read_sparingly(arrays[name])
        self.labels = arrays["y"]
        self.split_numbers = arrays["split"]  # positions in `manifest.splits`, or -1
        self.domains = arrays.get("domain")
        self.table_rows = arrays["row"]  # where each node stands in the user's table
        self.extension = store_kind().open(self.manifest.extension, arrays) if self.manifest.extension else None
        self.truth = Truth(arrays.get("truth_environment"), arrays.get("truth_features"), arrays.get("truth_edges"))

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def has_fingerprint(self, fingerprint: str) -> bool:
        return fingerprint == self.fingerprint or fingerprint == compat.first_fingerprint(
            self.manifest.model_dump(mode="json"), self.manifest.features.records()
        )

    @property
    def num_nodes(self) -> int:
        return self.manifest.tier_sizes[-1]

    @property
    def last_tier(self) -> int:
        return len(self.manifest.tier_sizes) - 1

    @property
    def test_sets(self) -> list[str]:
        return [name for name in self.manifest.splits if name not in (TRAIN, VALID)]

    @cached_property
    def _keys(self) -> pa.Table:
        return pa.ipc.open_file(self._ids).read_all()

    @property
    def ids(self) -> pa.ChunkedArray:
        """The user's own id of each node."""
        return self._keys.column(0)

    def keys_of(self, nodes: np.ndarray) -> dict[str, pa.ChunkedArray]:
        """The columns that tell the user which nodes these are: `id`, and any others of the store's kind."""
        return {name: self._keys[name].take(nodes) for name in self._keys.column_names}

    def asked_for(self, nodes: np.ndarray) -> np.ndarray:
        """Select the nodes that the user wants predicted, which excludes drawn negatives and other node types."""
        return nodes[self.table_rows[nodes] < self.manifest.origin.get("own_rows", self.num_nodes)]

    def members(self, split: str) -> np.ndarray:
        if split not in self.manifest.splits:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.split_numbers == list(self.manifest.splits).index(split))

    def are_in(self, split: str, nodes: np.ndarray) -> np.ndarray:
        if split not in self.manifest.splits:
            return np.zeros(len(nodes), bool)
        return self.split_numbers[nodes] == list(self.manifest.splits).index(split)

    def labelled(self, split: str) -> np.ndarray:
        """The nodes of a split that have a label: those trained on, or scored."""
        members = self.members(split)
        return members[has_label(self.labels[members])]

    def labels_of(self, nodes: np.ndarray) -> StoredLabels:
        listed = self.manifest.origin.get("listed_labels", False)
        return StoredLabels(self.labels[nodes], self.manifest.classes, self.name, listed)

    def moments(self, tier: int) -> Moments:
        """Return the features' moments over the nodes that a tier sees, or over a sample if they are very many."""
        if tier not in self._moments:
            count = self.manifest.tier_sizes[tier]
            most = count if self.features.sparse else max(100_000, MOST_FITTED_CELLS // self.features.width)
            self._moments[tier] = column_moments(self.features, some_of(count, most), tier)
        return self._moments[tier]

    @property
    def size(self) -> int:
        """Return the size in bytes."""
        return sum(file.size for file in self.manifest.files.values())

    def on(self, device: torch.device, array: np.ndarray) -> Tensor:
        """Return one of the store's arrays on a device. A GPU gets one copy, which all views share."""
        from inl_scale.ops.memory import shared_tensor  # reading a store needs no torch

        if device.type == "cpu":
            return shared_tensor(array)
        key = (device, array.ctypes.data, array.shape)
        if key not in self._uploaded:
            self._uploaded[key] = array, shared_tensor(array).to(device)  # holding the array keeps its address its own
        return self._uploaded[key][1]

    @cached_property
    def _uploaded(self) -> dict[object, tuple[np.ndarray, Tensor]]:
        return {}

    @property
    def has_only_degrees(self) -> bool:
        """Return whether its nodes came with no features."""
        return any(group.names == DEGREE_NAMES for group in self.manifest.features.groups[:1])

    @cached_property
    def with_degree_features(self) -> Store:
        """Return the same graph with more features: each tier's relative degrees, and the degrees or their ranks."""
        described = self.manifest.features
        if described.groups[-1].names[:1] == [RELATIVE_DEGREE]:
            return self
        _, profile = degree_features(self.adjacency.indptr, self.adjacency.indices, self.adjacency.degree)
        added = {RELATIVE_DEGREE: profile[..., 0] - profile[..., 1]}
        if described.groups[-1].names != DEGREE_NAMES:
            added[DEGREE_NAMES[0]] = profile[..., 0]
        else:
            added[DEGREE_RANK] = degree_ranks(self.adjacency.indptr, self.adjacency.indices, self.adjacency.degree)
        values = np.stack(list(added.values()), axis=-1)
        if self.features.by_tier is not None:
            values = np.concatenate([self.features.by_tier, values], axis=-1)
        described = Features.joined([described, Features.named(added, "number")])
        extended = copy.copy(self)
        extended.manifest = self.manifest.model_copy(update={"features": described})
        extended.features = StoredFeatures(described, self.arrays | {"x_by_tier": values})
        extended.features.dense = self.features.dense
        extended.features.is_paged = self.features.is_paged
        extended._moments = {}
        return extended

    def with_validation_in_training(self) -> Store:
        """Return the same graph with the validation nodes in training, which then sees what they saw.

        A node of a class that training lacks stays unscored, since a model has no output for it.
        """
        splits = self.manifest.splits
        joining = self.labelled(VALID)
        if self.labels.ndim == 1 and self.manifest.classes:
            joining = joining[np.isin(self.labels[joining], self.labels[self.labelled(TRAIN)])]
        merged = copy.copy(self)
        vars(merged).pop("with_degree_features", None)
        merged.manifest = self.manifest.model_copy(update={"splits": splits | {TRAIN: splits[VALID]}})
        merged.split_numbers = np.array(self.split_numbers)
        merged.split_numbers[self.members(VALID)] = -1
        merged.split_numbers[joining] = list(splits).index(TRAIN)
        return merged

    def without_labels(self) -> Store:
        """Return the same graph with its labels out of reach, for code that must see none."""
        blind = copy.copy(self)
        del blind.labels
        blind.arrays = {name: array for name, array in self.arrays.items() if name != "y"}
        return blind

    def tier_of(self, split: str, transductive: bool = False) -> int:
        return self.last_tier if transductive else self.manifest.splits.get(split, 0)

    def input_paths(self) -> list[Path]:
        """The store's own files and the tables that it came from, which no output may replace."""
        own = [self.path / name for name in (MANIFEST, *self.manifest.files)]
        return own + [self.path.resolve() / source for source in self.manifest.report.sources]
