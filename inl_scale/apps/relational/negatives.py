"""Negatives for link prediction: a link's source and time, with the target of another link. All are drawn by key."""

from __future__ import annotations

import numpy as np

from inl_scale.apps.relational.link_scores import PARTNER, POPULAR, RANDOM
from inl_scale.apps.relational.pair_history import are_joined
from inl_scale.apps.relational.tables import ALWAYS, MADE_UP_UNIT, LinkedTables
from inl_scale.ops.kernels import compiled, mix

HARD_SHARE = 0.1  # of training's negatives: half are earlier partners, and half popular targets
ATTEMPTS = 24  # a drawn target may be a true link, most of all in a dense graph
LONGEST_PERIOD = 1.05  # of the usual one: a day may have 25 hours


@compiled
def chances(keys: np.ndarray, salt: int) -> np.ndarray:
    """A number from 0 to 1 for each uint64 key."""
    out = np.empty(len(keys))
    for index, key in enumerate(keys):
        out[index] = (mix(mix(key) + np.uint64(salt)) >> np.uint64(11)) / 2.0**53
    return out


def training_kinds(keys: np.ndarray) -> np.ndarray:
    thresholds = [1 - HARD_SHARE, 1 - HARD_SHARE / 2]
    return (RANDOM + np.searchsorted(thresholds, chances(keys, 0))).astype(np.int8)


def known_links(time: np.ndarray, members: np.ndarray, split_numbers: np.ndarray) -> np.ndarray:
    """A mask of some splits' rows, and of those in no split that are no later."""
    is_known = (split_numbers < 0) & (time <= time[members].max())
    is_known[members] = True
    return is_known


def _among(values: np.ndarray, ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each is there, and where."""
    place = np.searchsorted(ascending, values).clip(max=len(ascending) - 1)
    return ascending[place] == values, place


class Negatives:
    """Of the links that one tier knows. The order in which they are given decides nothing.

    `codes` number their sources and targets, and `rows` are those ends in the tables, or -1. A negative is never a
    link of its own instant, among these or in the tables. In a graph with no times, it is no link that the tier knows.
    """

    def __init__(
        self, tables: LinkedTables, codes: list[np.ndarray], rows: list[np.ndarray], time: np.ndarray, tier: int
    ) -> None:
        self.tables = tables
        self.source, self.target = (each.astype(np.int64) + 1 for each in codes)
        self.rows = rows
        self.time = time
        self.tier = tier
        self.instant = np.unique(time if tables.info.windows else np.zeros(len(time)), return_inverse=True)[1]
        self.in_order = np.lexsort((self.target, time, self.source))
        self.distinct_targets = self.in_order[np.unique(self.target[self.in_order], return_index=True)[1]]

        source, target, instant = self.source, self.target, self.instant
        if tables.info.ignores_direction:
            source, target, instant = np.append(source, target), np.append(target, source), np.tile(instant, 2)
        self.pairs, pair_numbers = np.unique(source << 32 | target, return_inverse=True)
        self.meetings = np.unique(pair_numbers << 32 | instant)

        # Each source's distinct partners, in the order in which it first met them.
        pair_numbers = pair_numbers[: len(time)]
        firsts = np.unique(pair_numbers[self.in_order], return_index=True)[1]
        self.partners = self.in_order[np.sort(firsts)]
        self.partner_keys = self.source[self.partners] << 32 | self.instant[self.partners]
        first_instants = np.zeros(len(self.pairs), np.int64)
        first_instants[pair_numbers[self.partners]] = self.instant[self.partners]
        self.is_a_repeat = first_instants[pair_numbers] < self.instant

    def _are_in_the_tables(self, links: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        info = self.tables.info
        ends = [self.rows[0][links], self.rows[1][drawn]]
        found = np.zeros(len(links), bool)
        for pair in info.pair_links():
            after = self.time[links]
            until = np.nextafter(after + LONGEST_PERIOD * info.tables[pair[0].child].period, np.inf)
            if not info.windows:
                after, until = (np.full(len(links), each) for each in (ALWAYS, (3 + self.tier) * MADE_UP_UNIT))
            elif not info.tables[pair[0].child].timed:
                continue
            for direction in (pair, pair[::-1])[: 1 + info.ignores_direction]:
                found |= are_joined(self.tables, direction, ends, after, until)
        return found

    def _are_allowed(self, links: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        info = self.tables.info
        is_a_pair, pair_numbers = _among(self.source[links] << 32 | self.target[drawn], self.pairs)
        is_a_link = is_a_pair & _among(pair_numbers << 32 | self.instant[links], self.meetings)[0]
        is_a_loop = (self.source[links] == self.target[drawn]) & (info.entity == info.target)
        return ~(is_a_link | is_a_loop | self._do_not_exist_yet(links, drawn) | self._are_in_the_tables(links, drawn))

    def _do_not_exist_yet(self, links: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Where the targets' own table says since when each exists. Such a negative would be no test of a model."""
        name = self.tables.info.target
        own = self.tables.info.tables[name]
        if not own.says_when_rows_begin:
            return np.zeros(len(links), bool)
        return self.rows[1][drawn] >= self.tables.tables[name].visible(
            np.nextafter(self.time[links] + LONGEST_PERIOD * own.period, np.inf)
        )

    def _try(
        self, links: np.ndarray, among: np.ndarray, first: np.ndarray, end: np.ndarray, keys: np.ndarray, salt: int
    ) -> np.ndarray:
        """For each link, an allowed one of `among[first:end]`, or -1."""
        found = np.full(len(links), -1)
        for attempt in range(ATTEMPTS):
            own = np.flatnonzero((found < 0) & (end > first))
            if not len(own):
                break
            drawn = among[first[own] + (chances(keys[own], salt + attempt) * (end - first)[own]).astype(np.int64)]
            found[own] = np.where(self._are_allowed(links[own], drawn), drawn, -1)
        return found

    def draw(self, links: np.ndarray, kinds: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each link, the link that lends its negative a target, or -1; and the kind of that negative.

        A random one stands in for a missing hard one.
        """
        source = self.source[links] << 32
        first, end = (np.searchsorted(self.partner_keys, each) for each in (source, source | self.instant[links]))
        drawn = self._try(links, self.partners, first, np.where(kinds == PARTNER, end, 0), keys, 100)
        start = np.zeros(len(links), np.int64)
        popular = self._try(links, self.in_order, start, (kinds == POPULAR) * len(self.in_order), keys, 200)
        drawn = np.maximum(drawn, popular)
        random = self._try(links, self.distinct_targets, start, (drawn < 0) * len(self.distinct_targets), keys, 300)
        return np.maximum(drawn, random), np.where(drawn < 0, RANDOM, kinds)
