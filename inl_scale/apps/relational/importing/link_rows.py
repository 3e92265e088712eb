"""The rows that `links: true` adds to a task: a negative for each link, and more for some held-out ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.apps.relational.link_scores import PARTNER, POSITIVE, RANDOM
from inl_scale.apps.relational.negatives import Negatives, chances, known_links, training_kinds
from inl_scale.apps.relational.tables import LinkedTables
from inl_scale.graph.manifest import TRAIN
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
    tables: LinkedTables, codes: list[np.ndarray], ends: list[np.ndarray], keys: np.ndarray, splits: Splits
) -> LinkRows:
    """A split's negatives know its own links and those of earlier splits, so that no test link reaches training."""
    rows = np.arange(len(keys))
    time = tables.node_times
    parts = [(rows, rows, np.full(len(rows), POSITIVE), splits.member_of)]
    tiers = splits.node_tiers()
    for number, (name, tier) in enumerate(splits.tiers.items()):
        if not (splits.member_of == number).any():
            continue
        known = rows[known_links(time, rows[(splits.member_of >= 0) & (tiers <= tier)], splits.member_of)]
        negatives = Negatives(
            tables, [each[known] for each in codes], [each[known] for each in ends], time[known], tier
        )
        own = np.flatnonzero(splits.member_of[known] == number)
        own_keys = keys[known]
        draws = [(own, training_kinds(own_keys[own]) if name == TRAIN else RANDOM, number)]
        if name != TRAIN:
            ranked = own[np.argsort(chances(own_keys[own], 3), kind="stable")[:RANKED_LINKS]]
            # Against an earlier partner, a link to a new one would be told apart by its lack of history alone.
            draws += [(ranked[negatives.is_a_repeat[ranked]], PARTNER, -1), *[(ranked, RANDOM, -1)] * RIVALS]
        for turn, (links, kind, split) in enumerate(draws):
            asked = np.broadcast_to(kind, len(links))
            drawn, kinds = negatives.draw(links, asked, own_keys[links] + np.uint64(turn))
            kept = (drawn >= 0) & ((kinds == asked) | (split >= 0))
            parts.append((known[links[kept]], known[drawn[kept]], kinds[kept], np.full(kept.sum(), split, np.int16)))
    return LinkRows(*map(np.concatenate, zip(*parts)))
