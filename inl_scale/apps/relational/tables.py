"""Linked tables in a store. Its nodes are then the task's rows, and these tables lie behind them.

Each table's rows are numbered by the time from which they are known. So those visible at a time are the first so many,
and later rows change no earlier row's number. A row's children along a link are listed in that order too.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel

from inl_scale.config.base import added
from inl_scale.graph.feature_names import Features
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.ops.kernels import compiled

ALWAYS = -1e300  # the time of a row that has none
WHENEVER = 1e300  # and of a task row
NEVER = 2e300  # of a row whose time is missing
# A task on pairs with no times makes some up, in this unit, so that they follow any real ones. Between 1 and 2 units
# lie the edges that every row may see, and then those of each tier in turn. Held-out rows are asked at 3.
MADE_UP_UNIT = 1e100


class TableInfo(BaseModel):
    rows: int
    early_rows: int  # from before validation begins: all that scaling and vocabularies may use
    timed: bool
    features: Features
    kinds: dict[str, Any]  # of its feature columns
    age_offset: float = added(0)  # models before format 3 count a row's age from the start of its day, not the end
    period: float = added(0)  # how long a row usually takes to become known: a day, if it is dated by the day
    says_when_rows_begin: bool = added(False)  # by a column of its own, beside a task that has times
    inherits_time: bool = added(False)  # from the dated rows that its rows belong to
    has_ages: bool = added(True)  # models before format 4 read no age of an inherited time


class Link(BaseModel, frozen=True):
    """A column of `child` that holds ids of `parent`."""

    child: str
    column: str
    parent: str
    via: tuple[str, ...] = added(())  # for a shortcut through another table: the two columns that it follows

    def __str__(self) -> str:
        return f"{self.child}.{self.column}"


class Layout(BaseModel):
    entity: str  # the table that the task's rows are about
    links: list[Link]
    windows: list[float]  # lengths of time, ascending; in seconds, if the times are dates
    # Each table's columns of dates, which count by their age, and whether each is known in advance.
    dates: dict[str, dict[str, bool]] = added({})

    target: str = added("")  # the table of a pair's second entity, where the task's rows are pairs
    predicts_links: bool = added(False)
    undirected: bool = added(False)  # the order of a pair's ends means nothing

    @property
    def ends(self) -> dict[str, str]:
        """The table of each entity that a task row names, after the prefix of all that is reached from it."""
        return {"source > ": self.entity, "target > ": self.target} if self.target else {"": self.entity}

    def pair_links(self) -> list[tuple[Link, Link]]:
        """The links to the source and to the target, of each table whose rows join a pair."""
        to_ends = ([link for link in self.links if link.parent == end] for end in (self.entity, self.target))
        pairs = [(one, other) for one, other in product(*to_ends) if one.child == other.child and one != other]
        return [pair for index, pair in enumerate(pairs) if pair[::-1] not in pairs[:index]]

    @property
    def ignores_direction(self) -> bool:
        """Whether a link from a to b rules out the negative from b to a. With no times, both are hidden together."""
        return self.entity == self.target and (self.undirected or not self.windows)

    def name_of(self, link: Link) -> str:
        """Of the rows along it: their table's, with the column too where that alone would not tell."""
        twins = [other for other in self.links if (other.child, other.parent) == (link.child, link.parent)]
        return link.child if len(twins) == 1 and link.child != link.parent else f"{link.child} by {link.column}"


class LinkedInfo(Layout):
    tables: dict[str, TableInfo]


@dataclass
class Table:
    features: StoredFeatures
    time: np.ndarray | None
    file_rows: np.ndarray  # where each row stands in the user's file
    dates: np.ndarray | None  # [rows, columns]

    def __len__(self) -> int:
        return len(self.file_rows)

    def visible(self, times: np.ndarray) -> np.ndarray:
        """How many rows are at or before each time."""
        return np.full(len(times), len(self)) if self.time is None else np.searchsorted(self.time, times, "right")

    def times_of(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), ALWAYS) if self.time is None else self.time[rows]


@dataclass
class LinkArrays:
    parent: np.ndarray  # of each row of the child table, or -1
    indptr: np.ndarray
    children: np.ndarray


@compiled
def _have_children_between(
    indptr: np.ndarray, children: np.ndarray, parents: np.ndarray, first: np.ndarray, end: np.ndarray
) -> np.ndarray:
    found = np.empty(len(parents), np.bool_)
    for index, parent in enumerate(parents):
        own = children[indptr[parent] : indptr[parent + 1]]
        found[index] = np.searchsorted(own, first[index]) < np.searchsorted(own, end[index])
    return found


def _section(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


class LinkedTables:
    """It holds no label."""

    def __init__(self, info: LinkedInfo, arrays: Mapping[str, np.ndarray]) -> None:
        self.info = info
        self.node_times = arrays["time"]
        self.own_edge_times = arrays.get("own_edge_time")  # made up, and so each that of one pair's edges alone
        self.tables = {}
        for number, (name, table) in enumerate(info.tables.items()):
            own = _section(arrays, f"table{number}_")
            self.tables[name] = Table(
                StoredFeatures(table.features, own), own.get("time"), own["row"], own.get("dates")
            )
        self.links = {link: LinkArrays(**_section(arrays, f"link{number}_")) for number, link in enumerate(info.links)}

        self.ends = [self._seen(arrays, name, table) for name, table in zip(("entity", "target"), info.ends.values())]

    def _seen(self, arrays: Mapping[str, np.ndarray], name: str, table: str) -> np.ndarray:
        is_seen = arrays.get(f"{name}_seen", False) | (self.seen_at(table, arrays[name], self.node_times) >= 0)
        if self.own_edge_times is not None and self.tables[table].time is not None and len(self.tables[table]):
            # An entity that only its own edge names is not there without that edge.
            is_first_named = self.tables[table].times_of(arrays[name].clip(min=0)) == self.own_edge_times
            doubtful = np.flatnonzero(is_seen & is_first_named & (arrays[name] >= 0))
            is_seen[doubtful] = self._have_other_edges(table, arrays[name][doubtful], doubtful)
        return np.where(is_seen, arrays[name], -1)

    def _have_other_edges(self, table: str, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Whether one of these rows' children becomes known after each node's own edge, and by its time."""
        assert self.own_edge_times is not None
        found = np.zeros(len(rows), bool)
        for link, own in self.links.items():
            if link.parent == table:
                child = self.tables[link.child]
                first, end = (child.visible(times[nodes]) for times in (self.own_edge_times, self.node_times))
                found |= _have_children_between(own.indptr, own.children, rows, first, end)
        return found

    @property
    def entity_rows(self) -> np.ndarray:
        """Of each node, or -1."""
        return self.ends[0]

    def asking(self, times: np.ndarray, ends: list[np.ndarray]) -> LinkedTables:
        """The same tables behind other task rows."""
        other = copy.copy(self)
        other.node_times = times
        other.own_edge_times = None
        other.ends = [self.seen_at(table, rows, times) for table, rows in zip(self.info.ends.values(), ends)]
        return other

    def of_nodes(self, nodes: np.ndarray | slice) -> LinkedTables:
        """The same tables behind some of the task's rows."""
        other = copy.copy(self)
        other.node_times = self.node_times[nodes]
        other.own_edge_times = None if self.own_edge_times is None else self.own_edge_times[nodes]
        other.ends = [end[nodes] for end in self.ends]
        return other

    def sight(self, table: str) -> np.ndarray:
        """[task rows, 3]. Each sees the rows under its first number, but for those from its second to its third."""
        sight = np.zeros((len(self.node_times), 3), np.int64)
        sight[:, 0] = self.tables[table].visible(self.node_times)
        if self.own_edge_times is not None and any(link.child == table for link in self.info.links):
            before = self.tables[table].visible(np.nextafter(self.own_edge_times, -np.inf))
            sight[:, 1] = np.minimum(before, sight[:, 0])
            sight[:, 2] = np.minimum(self.tables[table].visible(self.own_edge_times), sight[:, 0])
        return sight

    def ages_at(self, table: str, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[rows, columns of dates]. NaN where a row is -1, or a date is missing or has not come by the row's time."""
        in_advance = np.array(list(self.info.dates.get(table, {}).values()), bool)
        ages = np.full((len(rows), len(in_advance)), np.nan)
        if (dates := self.tables[table].dates) is not None:
            ages[rows >= 0] = times[rows >= 0, None] - dates[rows[rows >= 0]]
        return np.where(((ages >= 0) | in_advance) & (times[:, None] > ALWAYS), ages, np.nan)

    def seen_at(self, table: str, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`rows`, with -1 for each that is later than its time."""
        return np.where(rows < self.tables[table].visible(times), rows, -1)

    def parents_at(self, link: Link, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """-1 where a row is -1, has no parent, or has one that is later than its time."""
        parents = np.full(len(rows), -1)
        parents[rows >= 0] = self.links[link].parent[rows[rows >= 0]]
        return self.seen_at(link.parent, parents, times)
