"""Which nodes are trained on or scored, and which part of the graph each split may see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from inl_scale.graph.ids import id_hashes
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.utils.errors import InputError

MOST_SPLITS = 100


def check_split_count(names: Sequence[str]) -> None:
    tests = [name for name in names if name not in (TRAIN, VALID)]
    if len(tests) > MOST_SPLITS:
        raise InputError(
            f"the split names {len(tests)} test sets, such as '{tests[0]}', and the limit is {MOST_SPLITS}: "
            "use train, valid and a few test names, or --split-by with ranges"
        )


class SplitRule(BaseModel):
    """An invented 60 / 20 / 20 split. A model keeps it, so that a node stays in its split in any later table."""

    seed: int = 0  # of the hash of a node's id
    cuts: tuple[float, float] | None = None  # or the first times of validation and of the test

    @classmethod
    def by_time(cls, times: np.ndarray) -> SplitRule:
        """Cut the splits by time, or by the ids where there are too few distinct times."""
        times = np.unique(times)
        if len(times) < 3:
            return cls()
        first_test = min(round(0.8 * len(times)), len(times) - 1)
        first_valid = min(round(0.6 * len(times)), first_test - 1)
        return cls(cuts=(times[first_valid], times[first_test]))

    def spares_the_test_of(self, other: SplitRule) -> bool:
        return other.cuts[1] >= self.cuts[1] if self.cuts and other.cuts else self == other

    def splits(self, ids: pa.Array, labelled: np.ndarray, times: np.ndarray | None = None) -> Splits:
        if self.cuts and times is not None:
            part = np.searchsorted(self.cuts, times, "right")
        else:
            hashes = id_hashes(ids, (2 * self.seed + 1) * 0x9E3779B97F4A7C15 % 2**63)
            part = np.where(labelled, np.searchsorted([0.6, 0.8], hashes / 2**64, "right"), -1)
        members = {name: part == number for number, name in enumerate((TRAIN, VALID, "test"))}
        return Splits.of({name: mask for name, mask in members.items() if mask.any()}, len(ids))


@dataclass
class Splits:
    member_of: np.ndarray  # position in `tiers`, or -1 for context: visible, never scored
    tiers: dict[str, int]
    context_tier: np.ndarray | None = None  # context nodes are visible in training unless this says otherwise
    last_tier: int = 0  # set when some of the graph is later than every split

    @classmethod
    def of(cls, members: Mapping[str, np.ndarray], count: int, *, staged: bool = False) -> Splits:
        """Build the splits from each one's rows or mask. With `staged`, a test set does not see those after it."""
        tests = [name for name in members if name not in (TRAIN, VALID)]
        check_split_count(tests)
        tiers = {TRAIN: 0, VALID: 1} | {name: 2 + staged * index for index, name in enumerate(tests)}
        tiers = {name: tier for name, tier in tiers.items() if name in members}
        member_of = np.full(count, -1, np.int16)
        for index, name in enumerate(tiers):
            if (member_of[members[name]] >= 0).any():
                raise InputError(f"some nodes are in '{name}' and in an earlier split: keep the splits apart")
            member_of[members[name]] = index
        return cls(member_of, tiers)

    @classmethod
    def random(cls, labelled: np.ndarray, seed: int) -> Splits:
        """60 / 20 / 20 of the labelled nodes, by their rows. Only for files that never change."""
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(labelled))
        parts = np.split(rows, [round(0.6 * len(rows)), round(0.8 * len(rows))])
        return cls.of({name: part for name, part in zip((TRAIN, VALID, "test"), parts) if len(part)}, len(labelled))

    @classmethod
    def all_test(cls, count: int) -> Splits:
        return cls.of({"test": np.arange(count)}, count)

    def transductive(self) -> Splits:
        return Splits(self.member_of, dict.fromkeys(self.tiers, 0))

    @property
    def tier_count(self) -> int:
        return max([self.last_tier, *self.tiers.values()]) + 1

    def mask_of(self, name: str) -> np.ndarray:
        if name not in self.tiers:
            return np.zeros(len(self.member_of), bool)
        return self.member_of == list(self.tiers).index(name)

    def seen_in_training(self) -> np.ndarray:
        """A mask of the nodes in the first tier that has any."""
        tiers = self.node_tiers()
        return tiers == tiers.min()

    def node_tiers(self) -> np.ndarray:
        own = np.array([*self.tiers.values(), 0], np.int8)[self.member_of]
        if self.context_tier is None:
            return own
        return np.where(self.member_of < 0, self.context_tier, own).astype(np.int8)
