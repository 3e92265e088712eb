"""The names and kinds of a graph's features, kept in groups so that a million of them stay cheap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, repeat
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, model_validator

from inl_scale.utils import compat

# number: standardised, and may be missing. flag: 0 or 1, for one category. word: the same, for a word of a text.
# raw: used as it is.
FeatureKind = Literal["number", "flag", "word", "raw"]


class FeatureGroup(BaseModel):
    """Consecutive features of one kind, from one column."""

    kind: FeatureKind = "raw"
    column: str = ""  # of the user's table, if they came from one
    names: list[str] = []
    numbered: int = 0  # a matrix's columns have no names, and are called x0, x1 and so on
    offsets: list[float] = []  # subtracted before storing, from numbers too large for float32's precision

    def __len__(self) -> int:
        return self.numbered or len(self.names)

    def all_names(self) -> list[str]:
        return self.names or [f"x{index}" for index in range(self.numbered)]


class Features(BaseModel):
    groups: list[FeatureGroup] = []

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, value: Any) -> Any:
        return compat.upgraded_features(value)

    @classmethod
    def named(cls, names: Iterable[str], kind: FeatureKind = "raw", column: str = "") -> Features:
        return cls(groups=[FeatureGroup(kind=kind, column=column, names=list(names))])

    @classmethod
    def numbered(cls, count: int, kind: FeatureKind = "raw") -> Features:
        return cls(groups=[FeatureGroup(kind=kind, numbered=count)])

    @classmethod
    def joined(cls, parts: Iterable[Features]) -> Features:
        return cls(groups=[group for part in parts for group in part.groups if len(group)])

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    @cached_property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group.all_names()]

    @cached_property
    def columns(self) -> list[str]:
        """The column of each feature."""
        return [group.column for group in self.groups for _ in range(len(group))]

    def spans(self) -> Iterator[tuple[FeatureGroup, slice]]:
        """Yield each group, and the positions of its features."""
        start = 0
        for group in self.groups:
            yield group, slice(start, start + len(group))
            start += len(group)

    def of_kind(self, *kinds: FeatureKind) -> np.ndarray:
        """A mask over the features."""
        chosen = np.array([group.kind in kinds for group in self.groups], bool)
        return np.repeat(chosen, [len(group) for group in self.groups])

    def offsets(self) -> np.ndarray:
        offsets = np.zeros(len(self))
        for group, span in self.spans():
            offsets[span] = group.offsets or 0
        return offsets

    def keeping(self, keep: np.ndarray, numbered: bool = True) -> Features:
        """Return the features in the mask `keep`, with no offsets.

        With `numbered`, a matrix's columns stay together.
        """
        groups = []
        for group, span in self.spans():
            names = [name for name, kept in zip(group.names, keep[span]) if kept]
            groups.append(
                FeatureGroup(kind=group.kind, column=group.column, names=names, numbered=group.numbered * numbered)
            )
        return Features(groups=[group for group in groups if len(group)])

    def names_at(self, positions: Sequence[int] | np.ndarray) -> list[str]:
        return [self.names[position] for position in positions]

    def records(self, chosen: np.ndarray | None = None) -> list[dict[str, str]]:
        """Return a record for each feature, or for each in a mask."""
        return [
            {"name": name, "kind": group.kind, "column": group.column}
            for group, span in self.spans()
            for name in compress(group.all_names(), repeat(True) if chosen is None else chosen[span])
        ]
