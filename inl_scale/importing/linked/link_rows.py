"""The rows that `links: true` adds to a task: a negative for each link, and more for some held-out ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.negatives import PARTNER, POSITIVE, RANDOM, Negatives, chances, training_kinds
from inl_scale.graph.splits import Splits

RANKED_LINKS = 1000  # of each held-out split, for MRR and the historical negatives
RIVALS = 20  # random negatives that each is ranked among


@dataclass
class LinkRows:
    """The user's own come first."""

    link: np.ndarray  # the row that gives each its source and its time
    target: np.ndarray  # and the one that gives its target
    kind: np.ndarray
    member_of: np.ndarray


def with_negatives(
    source: np.ndarray, target: np.ndarray, time: np.ndarray, keys: np.ndarray, splits: Splits
) -> LinkRows:
    """A split's negatives take their targets from its own links and those of earlier splits."""
    rows = np.arange(len(source))
    parts = [(rows, rows, np.full(len(rows), POSITIVE), splits.member_of)]
    tiers = splits.node_tiers()
    for number, (name, tier) in enumerate(splits.tiers.items()):
        own = rows[splits.member_of == number]
        if not len(own):
            continue
        known = rows[(splits.member_of >= 0) & (tiers <= tier)]
        negatives = Negatives(source[known], target[known], time[known])
        draws = [(own, training_kinds(keys[own]) if name == TRAIN else RANDOM, number)]
        if name != TRAIN:
            ranked = own[np.argsort(chances(keys[own], 3), kind="stable")[:RANKED_LINKS]]
            draws += [(ranked, kind, -1) for kind in (PARTNER, *[RANDOM] * RIVALS)]
        for turn, (links, kind, split) in enumerate(draws):
            kinds = np.broadcast_to(kind, len(links))
            drawn = negatives.draw(source[links], target[links], time[links], kinds, keys[links] + np.uint64(turn))
            parts.append((links, known[drawn], kinds, np.full(len(links), split, np.int16)))
    return LinkRows(*map(np.concatenate, zip(*parts)))
