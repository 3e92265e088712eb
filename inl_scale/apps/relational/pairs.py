"""What a network reads of a pair besides its two trees, and training's fresh negatives."""

from __future__ import annotations

import numpy as np

from inl_scale.apps.relational.link_scores import POSITIVE
from inl_scale.apps.relational.negatives import Negatives, known_links, training_kinds
from inl_scale.apps.relational.pair_history import figure_count, pair_figures
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.relational.tables import Layout, LinkedTables
from inl_scale.apps.relational.temporal import Reached, Route
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store


def pair_width(layout: Layout) -> int:
    return 2 * figure_count(layout)


def pair_inputs(tables: LinkedTables) -> np.ndarray:
    """Each figure of the task's rows, and whether it is there."""
    figures = (
        np.array([figure.values for _, figure in pair_figures(tables)])
        .reshape(figure_count(tables.info), len(tables.node_times))
        .T
    )
    return np.hstack([np.nan_to_num(figures) / 4, ~np.isnan(figures)])


def shared_rows(
    routes: list[Route], reached: list[Reached], ends: list[np.ndarray], tables: list[str]
) -> list[np.ndarray]:
    """For the rows of each route: whether each is the pair's other end, and whether the other's tree has it too."""
    keys = [each.seed << 32 | each.rows for each in reached]
    by_tree: dict[tuple[int, str], list[np.ndarray]] = {}
    for route, own in zip(routes, keys):
        by_tree.setdefault((route.end, route.table), []).append(own)
    known = {tree: np.sort(np.concatenate([[-1], *parts])) for tree, parts in by_tree.items()}
    flags = []
    for route, each, own in zip(routes, reached, keys):
        other = 1 - route.end
        theirs = known.get((other, route.table), np.array([-1]))
        is_other_end = (each.rows == ends[other][each.seed]) & (route.table == tables[other])
        flags.append(np.stack([is_other_end, theirs[np.searchsorted(theirs, own, "right") - 1] == own], axis=1))
    return flags


class FreshNegatives:
    """Each time that a training negative is sampled, it gets another target, by the key of its micro-batch."""

    def __init__(self, store: Store, training: np.ndarray) -> None:
        arrays = store.arrays
        self.kinds = arrays["negative"]
        self.target = arrays["target"]
        self.link_row = arrays["link_row"]
        is_known = known_links(arrays["time"], training, store.split_numbers) & (self.kinds == POSITIVE)
        self.links = np.flatnonzero(is_known)
        self.place_of_row = np.full(store.table_rows[self.links].max() + 1, -1)
        self.place_of_row[store.table_rows[self.links]] = np.arange(len(self.links))
        ends = [arrays[name][self.links] for name in ("entity", "target")]
        self.negatives = Negatives(tables_of(store), ends, ends, arrays["time"][self.links], store.tier_of(TRAIN))

    def targets(self, seeds: np.ndarray, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of the negatives among `seeds`, and their new targets."""
        places = np.flatnonzero(self.kinds[seeds] != POSITIVE)
        keys = places.astype(np.uint64) + np.uint64(key)
        links = self.place_of_row[self.link_row[seeds[places]]]
        drawn, _ = self.negatives.draw(links, training_kinds(keys), keys)
        return places[drawn >= 0], self.target[self.links[drawn[drawn >= 0]]]
