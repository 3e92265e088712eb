"""The failures that a user is expected to meet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad data or settings. The message is one line that names the cause and the fix."""


class DamagedFileError(InputError):
    """A file of ours is truncated, or fails its checksum."""


class TrainingError(RuntimeError):
    """A run that could not go on, such as one whose loss stopped being finite."""


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    """Look `name` up in a table of methods, backbones or the like."""
    if name not in table:
        raise InputError(f"unknown {what} '{name}': choose one of {', '.join(table)}")
    return table[name]


def check_format(found: int, supported: int, path: object) -> None:
    if found > supported:
        raise InputError(
            f"{path} has format {found}, and this inl-scale reads up to {supported}: "
            "upgrade inl-scale, or if no newer one wrote it, it is damaged"
        )
