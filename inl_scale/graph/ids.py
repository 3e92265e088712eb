"""What follows from a node's id alone, and so not from the order of the rows or from which others are there."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.ops.kernels import compiled, mix

_IDS_AT_ONCE = 1 << 20
MOST_SHORT_BYTES = 1 << 30


def as_text(values: Any) -> Any:
    """Cast an array to strings, with 64-bit offsets only where 32 bits would not reach."""
    return values.cast(pa.large_string() if values.nbytes > MOST_SHORT_BYTES else pa.string())


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return where each string starts, and the bytes of all."""
    _, starts, data = text.buffers()
    offset_type = np.int64 if pa.types.is_large_string(text.type) else np.int32
    return np.frombuffer(starts, offset_type)[text.offset :][: len(text) + 1], np.frombuffer(data or b"", np.uint8)


@compiled
def hash_strings(starts: np.ndarray, data: np.ndarray, salt: int) -> np.ndarray:
    """Saved models rest on these values, so they must never change."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for i in range(len(hashes)):
        hashed = np.uint64(salt)
        for at in range(starts[i], starts[i + 1]):
            hashed = (hashed ^ np.uint64(data[np.uint64(at)])) * np.uint64(0x100000001B3)
        hashes[i] = mix(hashed)
    return hashes


def id_hashes(ids: pa.Array | pa.ChunkedArray, salt: int = 0) -> np.ndarray:
    """Hash the ids as text, so that 7 and "7" agree."""
    parts = [np.empty(0, np.uint64)]
    for start in range(0, len(ids), _IDS_AT_ONCE):
        text = ids[start : start + _IDS_AT_ONCE].cast(pa.large_string()).fill_null("")
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        parts.append(hash_strings(*text_buffers(text), salt))
    return np.concatenate(parts)


def id_order(ids: pa.Array) -> np.ndarray:
    """Shorter ids first, so that numbers sort alike as text."""
    keys = {"id": ids} if pa.types.is_integer(ids.type) else {"length": pc.binary_length(ids), "id": ids}
    return pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy().view(np.int64)


def are_serial_numbers(values: np.ndarray) -> bool:
    """Whole numbers that all differ, and lie so close together that measurements would surely have repeated."""
    if len(values) < 2 or not np.isfinite(values).all() or (values % 1).any() or np.abs(values).max() > 2**53:
        return False
    gaps = np.diff(np.sort(values)).astype(np.int64)
    if not gaps.all():
        return False
    step = np.gcd.reduce(gaps)
    expected_repeats = len(values) ** 2 / 2 / (gaps.sum() / step)
    return bool(expected_repeats > 10 and step % 100)  # round steps are those of amounts
