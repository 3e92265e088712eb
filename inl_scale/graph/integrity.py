"""Checking a store before any compiled kernel reads it, since those trust every index."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from inl_scale.graph.kinds import store_kind
from inl_scale.graph.manifest import Manifest, describe_file
from inl_scale.graph.store_folder import current_file
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, write_whole

ALWAYS_CHECKED_BYTES = 32 << 20  # a larger store is checked once, and again when a file's time or size changes
_ROWS_AT_ONCE = 1 << 20
_INDEX_TYPES = {"indptr": "<i8", "indices": "<i4", "degree": "<i4", "x_indptr": "<i8", "x_indices": "<i4"}


def _damaged(file: Path, how: str) -> InputError:
    return InputError(f"{file} is {how}: copy the store again, or import it again")


def check_sizes(folder: Path, manifest: Manifest) -> None:
    """Enough for the arrays to be mapped safely."""
    for name, info in manifest.files.items():
        file = current_file(folder, name)
        if not file.is_file() or file.stat().st_size != info.size:
            raise _damaged(folder / name, "missing or truncated")
    for name, array in manifest.arrays.items():
        file_info = manifest.files.get(f"{name}.bin")
        known_type = array.dtype in ("<i8", "<i4", "<i2", "|i1", "|b1", "<f2", "<f4", "<f8")
        if not (file_info and known_type and file_info.size == math.prod(array.shape) * int(array.dtype[2])):
            raise _damaged(folder / "store.json", "damaged")


def check_contents(folder: Path, manifest: Manifest, arrays: Mapping[str, np.ndarray]) -> None:
    large = sum(file.size for file in manifest.files.values()) > ALWAYS_CHECKED_BYTES
    if large and _was_checked(folder, manifest):
        return
    for name, expected in manifest.files.items():
        if describe_file(current_file(folder, name)) != expected:
            raise _damaged(folder / name, "damaged, since it fails its checksum")
    try:
        consistent = _shapes_agree(manifest, arrays) and _indices_in_range(manifest, arrays)
        consistent = consistent and (not manifest.extension or store_kind().is_consistent(manifest.extension, arrays))
    except (LookupError, TypeError, ValueError):
        consistent = False
    if not consistent:
        raise _damaged(folder / "store.json", "damaged, since it does not agree with the arrays beside it")
    if large:
        record_check(folder, manifest)


def record_check(folder: Path, manifest: Manifest) -> None:
    with suppress(OSError):  # it is then only checked again
        write_whole(_record_file(folder), _file_states(folder, manifest))


def _was_checked(folder: Path, manifest: Manifest) -> bool:
    record = _record_file(folder)
    return record.exists() and record.read_bytes() == _file_states(folder, manifest)


def _record_file(folder: Path) -> Path:
    """Return a path in the cache, since a store may be read-only."""
    return cache_folder("checked", hashlib.sha256(bytes(folder.resolve())).hexdigest()[:24])


def _file_states(folder: Path, manifest: Manifest) -> bytes:
    states = [current_file(folder, name).stat() for name in manifest.files]
    stamps = [(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    return json.dumps([manifest.fingerprint, stamps]).encode()


def _shapes_agree(manifest: Manifest, arrays: Mapping[str, np.ndarray]) -> bool:
    nodes = manifest.tier_sizes[-1]
    tiers = len(manifest.tier_sizes)
    entries = len(arrays["indices"])
    leading: dict[str, tuple[int, ...]] = dict.fromkeys(
        ("x", "y", "row", "split", "domain", "truth_environment"), (nodes,)
    )
    leading |= dict.fromkeys(("degree", "strength", "x_by_tier"), (tiers, nodes))
    leading |= dict.fromkeys(("indptr", "x_indptr"), (nodes + 1,))
    leading |= dict.fromkeys(("weight", "truth_edges", "edge_attr", "edge_kinds"), (entries,))
    width = sum(arrays[name].shape[-1] for name in ("x", "x_by_tier") if name in arrays)
    return (
        all(arrays[name].shape[: len(shape)] == shape for name, shape in leading.items() if name in arrays)
        and all(arrays[name].dtype == dtype for name, dtype in _INDEX_TYPES.items() if name in arrays)
        and all(name in arrays for name in ("y", "row", "split"))
        and manifest.tier_sizes == sorted(manifest.tier_sizes)
        and all(0 <= tier < tiers for tier in manifest.splits.values())
        and ("x_indptr" in arrays or width == len(manifest.features))
    )


def within(values: np.ndarray, lowest: int, limit: int) -> bool:
    return not values.size or bool(lowest <= values.min() and values.max() < limit)


def is_csr(indptr: np.ndarray, indices: np.ndarray, columns: int) -> bool:
    ordered = indptr[0] == 0 and indptr[-1] == len(indices) and (indptr[1:] >= indptr[:-1]).all()
    return bool(ordered) and within(indices, 0, columns)


def _indices_in_range(manifest: Manifest, arrays: Mapping[str, np.ndarray]) -> bool:
    nodes = manifest.tier_sizes[-1]
    if "x_indptr" in arrays:
        columns = len(manifest.features) - (arrays["x_by_tier"].shape[-1] if "x_by_tier" in arrays else 0)
        same_length = len(arrays["x_values"]) == len(arrays["x_indices"])
        if not (same_length and is_csr(arrays["x_indptr"], arrays["x_indices"], columns)):
            return False
    y = arrays["y"]
    return (
        is_csr(arrays["indptr"], arrays["indices"], nodes)
        and all(_tier_is_closed(arrays, tier, size) for tier, size in enumerate(manifest.tier_sizes))
        and within(arrays["row"], 0, nodes)
        and within(arrays["split"], -1, len(manifest.splits))
        and (y.ndim == 2 or y.dtype.kind == "f" or within(y, -1, len(manifest.classes)))
    )


def _tier_is_closed(arrays: Mapping[str, np.ndarray], tier: int, size: int) -> bool:
    """Return whether each visible prefix lies inside its row, and names only nodes of the tier."""
    for first in range(0, size, _ROWS_AT_ONCE):
        bounds = arrays["indptr"][first : min(first + _ROWS_AT_ONCE, size) + 1]
        degree = arrays["degree"][tier, first : first + len(bounds) - 1]
        if ((degree < 0) | (degree > np.diff(bounds))).any():
            return False
        starts = bounds[:-1][degree > 0]
        if len(starts):
            ends = starts + degree[degree > 0]
            # Even positions reduce the visible prefixes, and odd ones the gaps between them.
            cuts = np.stack([starts, ends], axis=1).ravel()[:-1]
            if np.maximum.reduceat(arrays["indices"][: ends[-1]], cuts)[::2].max() >= size:
                return False
    return True
