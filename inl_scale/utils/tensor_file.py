"""Models and checkpoints on disk: tensors and one JSON record in a safetensors file. Nothing is pickled."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from inl_scale.utils import compat
from inl_scale.utils.errors import DamagedFileError, check_format
from inl_scale.utils.files import BLANK_CHECKSUM, is_intact, sealed

_RECORD = "inl_scale"
LONGEST_IN_HEADER = 16 << 20  # safetensors caps its header at 100 MB, so a longer record goes into a tensor


def pack(tensors: Mapping[str, Tensor], record: dict[str, Any], version: int) -> bytes:
    on_host = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    stamp = {"format": version, "checksum": BLANK_CHECKSUM}
    text = json.dumps(stamp | record)
    if len(text) > LONGEST_IN_HEADER:
        on_host[_RECORD] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        text = json.dumps(stamp)
    return sealed(safetensors.torch.save(on_host, {_RECORD: text}))


def unpack(payload: bytes, version: int, where: object, fix: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    damaged = DamagedFileError(f"{where} is truncated or damaged: {fix}")
    try:
        header = json.loads(payload[8 : 8 + int.from_bytes(payload[:8], "little")])
        record = json.loads(header["__metadata__"][_RECORD])
        found_version = int(record["format"])
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    check_format(found_version, version, where)
    has_checksum = found_version != 1 or "checksum" in record
    if has_checksum and not is_intact(payload, record.get("checksum")):
        raise damaged
    try:
        tensors = safetensors.torch.load(payload)
        record = json.loads(tensors.pop(_RECORD).numpy().tobytes()) if _RECORD in tensors else record
    except (SafetensorError, ValueError, KeyError):
        raise damaged from None
    return tensors, compat.upgraded_record(record, tensors, found_version)


def is_tensor_file(file: Path) -> bool:
    """Return whether we wrote it. Either mark will do, since a damaged file is still ours to replace."""
    with file.open("rb") as stream:
        head = stream.read(256)
    return f'"{_RECORD}":'.encode() in head or b'{\\"format\\": ' in head


def misfit(saved: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str | None:
    """The name of a tensor that one lacks, or that has another shape."""
    shapes = [{(name, each.shape) for name, each in tensors.items()} for tensors in (saved, expected)]
    return min((name for name, _ in shapes[0] ^ shapes[1]), default=None)


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prefixed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
