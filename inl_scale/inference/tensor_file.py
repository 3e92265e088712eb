"""Models and checkpoints on disk: tensors and one JSON record in a safetensors file. Nothing is pickled."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from inl_scale.errors import InputError, check_format

_RECORD = "inl_scale"


def pack(tensors: Mapping[str, Tensor], record: dict[str, Any], version: int) -> bytes:
    on_host = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_host, {_RECORD: json.dumps({"format": version, **record})})


def unpack(payload: bytes, version: int, where: object, fix: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        tensors = safetensors.torch.load(payload)
        header = json.loads(payload[8 : 8 + int.from_bytes(payload[:8], "little")])
        record = json.loads(header["__metadata__"][_RECORD])
    except (SafetensorError, ValueError, KeyError):
        raise InputError(f"{where} is truncated or damaged: {fix}") from None
    check_format(record["format"], version, where)
    return tensors, record


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prefixed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
