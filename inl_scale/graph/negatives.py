"""Negatives for link prediction: a link's source and time, with the target of another link. All are drawn by key."""

from __future__ import annotations

import numpy as np

from inl_scale.ops.kernels import compiled, mix

POSITIVE, RANDOM, PARTNER, POPULAR = range(4)
HARD_SHARE = 0.1  # of training's negatives: half are earlier partners, and half popular targets
HARD_ATTEMPTS = 8  # a source's earlier partner is often the true target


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


class Negatives:
    """Of some links, whose ends are numbers. The order in which they are given decides nothing."""

    def __init__(self, source: np.ndarray, target: np.ndarray, time: np.ndarray) -> None:
        self.order = np.lexsort((target, time, source))
        self.target = target[self.order]
        self.moments = np.unique(time)
        self.places = self._place_of(source[self.order], time[self.order])
        self.distinct = np.unique(self.target, return_index=True)[1]

    def _place_of(self, source: np.ndarray, time: np.ndarray | float) -> np.ndarray:
        return source.astype(np.int64) * (len(self.moments) + 1) + np.searchsorted(self.moments, time)

    def draw(
        self, source: np.ndarray, target: np.ndarray, time: np.ndarray, kinds: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """For each of these links, one of ours with another target. A random one stands in for a missing hard one."""
        first, end = (np.searchsorted(self.places, self._place_of(source, each)) for each in (-np.inf, time))
        first = np.where(kinds == PARTNER, first, 0)
        end = np.select([kinds == PARTNER, kinds == POPULAR], [end, len(self.target)])
        hard = np.full(len(keys), -1)
        for attempt in range(HARD_ATTEMPTS):
            own = np.flatnonzero((hard < 0) & (end > first))
            drawn = first[own] + (chances(keys[own], 10 + attempt) * (end - first)[own]).astype(np.int64)
            hard[own] = np.where(self.target[drawn] == target[own], -1, drawn)
        turn = (chances(keys, 2) * len(self.distinct)).astype(np.int64)
        turn += self.target[self.distinct[turn]] == target
        return self.order[np.where(hard >= 0, hard, self.distinct[turn % len(self.distinct)])]
