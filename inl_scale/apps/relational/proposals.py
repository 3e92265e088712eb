"""The targets that are proposed for each source: its latest partners, those that short walks reach, and popular ones.

A list is a data frame whose `source` is a position among the sources asked about, and whose `target` is a row of the
targets' table.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from inl_scale.apps.relational.tables import Link, LinkedTables
from inl_scale.apps.relational.temporal import children_before

PARTNERS = 64  # a source's latest
LATEST_OWN_EVENTS = 256  # among which those are sought
BRANCHES = 8  # at each step of a longer walk
NEAR = 40  # besides K: the targets that most walks reach
POPULAR = 40  # besides K
HALF_LIVES = (0.02, 0.005, 0.1)  # of an event's part in popularity, as shares of all events. The first one ranks
OWN_HALF_LIVES = (2, 8, 32)  # in a source's own events
SHORTEST_HISTORY = 2000  # events; a shorter one is too noisy for such shares
MOST_COUNTED_EVENTS = 1_000_000

Step = tuple[Link, Link]  # from an entity to its events, and on to their other end


def pair_keys(pairs: pd.DataFrame) -> np.ndarray:
    return pairs.source.to_numpy(np.int64) << 32 | pairs.target.to_numpy(np.int64)


def _without(pairs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    return pairs[~np.isin(pair_keys(pairs), pair_keys(others))]


def _first(pairs: pd.DataFrame, count: int) -> pd.DataFrame:
    return pairs.groupby("source", sort=False).head(count)


class Proposals:
    """Of what is known at `time`. With `only_new`, a source's earlier partners in either direction are left out."""

    def __init__(self, tables: LinkedTables, time: float, only_new: bool) -> None:
        self.tables = tables
        self.time = time
        self.only_new = only_new
        info = tables.info
        self.is_one_table = info.entity == info.target
        self.forward = info.pair_links()
        self.steps = self.forward + [step[::-1] for step in self.forward if self.is_one_table]
        self.popularity = self._popularity(self.steps if info.undirected else self.forward)
        self.by_popularity = np.argsort(-self.popularity[0], kind="stable")

    def _visible(self, table: str) -> int:
        return int(self.tables.tables[table].visible(np.array([self.time]))[0])

    def _popularity(self, steps: list[Step]) -> np.ndarray:
        """[half-lives, targets]: each one's share of the distinct pairs, weighed by how lately they last met."""
        targets = self._visible(self.tables.info.target)
        weight = np.zeros((len(HALF_LIVES), targets))
        for step in steps:
            count = self._visible(step[0].child)
            source, target = (self.tables.links[link].parent[:count][::-1][:MOST_COUNTED_EVENTS] for link in step)
            later_events = np.unique(source.astype(np.int64) << 32 | target, return_index=True)[1]
            later_events = later_events[(target[later_events] >= 0) & (target[later_events] < targets)]
            has_order = self.tables.info.windows and self.tables.info.tables[step[0].child].timed
            for row, share in zip(weight, HALF_LIVES):
                half_life = share * max(len(source), SHORTEST_HISTORY) if has_order else np.inf
                row += np.bincount(target[later_events], 0.5 ** (later_events / half_life), targets)
        return weight / weight.sum(axis=1, keepdims=True).clip(min=1e-30)

    def _walk(self, sources: np.ndarray, steps: list[Step], branches: int) -> pd.DataFrame:
        """Along each row's latest events. `time` is that of a walk's last event."""
        owner = np.flatnonzero(sources >= 0)
        rows = sources[owner].astype(np.int64)
        for inward, onward in steps:
            link = self.tables.links[inward]
            sights = np.tile([self._visible(inward.child), 0, 0], (len(rows), 1))
            events, of, _ = children_before(link.indptr, link.children, rows, sights, rows, branches, True)
            rows = self.tables.links[onward].parent[events].astype(np.int64)
            is_seen = (rows >= 0) & (rows < self._visible(onward.parent))
            rows, owner, events = rows[is_seen], owner[of][is_seen], events[is_seen]
        return pd.DataFrame(
            {"source": owner, "target": rows, "time": self.tables.tables[inward.child].times_of(events)}
        )

    def _but_itself(self, pairs: pd.DataFrame, sources: np.ndarray) -> pd.DataFrame:
        return pairs[pairs.target.to_numpy() != sources[pairs.source]] if self.is_one_table else pairs

    def _meetings(self, sources: np.ndarray, events: int) -> pd.DataFrame:
        """So many of each source's events in each direction, or with -1 all; the latest first."""
        met = pd.concat([self._walk(sources, [step], events)[::-1] for step in self.steps])
        return met.sort_values(["source", "time"], ascending=[True, False], kind="stable")

    def partners(self, sources: np.ndarray, events: int = LATEST_OWN_EVENTS) -> pd.DataFrame:
        """The latest first."""
        return self._but_itself(self._meetings(sources, events)[["source", "target"]].drop_duplicates(), sources)

    def _left_out(self, sources: np.ndarray) -> pd.DataFrame:
        return self.partners(sources if self.only_new else sources[:0], -1)

    def _popular(self, sources: np.ndarray, count: int, left_out: pd.DataFrame) -> pd.DataFrame:
        needed = (count + 1 + np.bincount(left_out.source, minlength=len(sources))).clip(max=len(self.by_popularity))
        source = np.arange(len(sources)).repeat(needed)
        rank = np.arange(len(source)) - (needed.cumsum() - needed)[source]
        pairs = pd.DataFrame({"source": source, "target": self.by_popularity[rank]})
        return _first(self._but_itself(_without(pairs, left_out), sources), count)

    def popular(self, sources: np.ndarray, count: int) -> pd.DataFrame:
        return self._popular(sources, count, self._left_out(sources))

    def latest_partners(self, sources: np.ndarray, count: int) -> pd.DataFrame:
        """Popular targets fill a list that is short."""
        return _first(pd.concat([self.partners(sources), self.popular(sources, count)]).drop_duplicates(), count)

    def _walks(self, sources: np.ndarray) -> pd.Series:
        """How many reach each target: by other sources with the same targets, and in one table, in two steps."""
        routes = [[step, step[::-1], step] for step in self.forward]
        routes += [[one, other] for one in self.steps for other in self.steps if self.is_one_table]
        ends = pd.concat([self._walk(sources, route, BRANCHES) for route in routes])
        return pd.Series(pair_keys(ends)).value_counts(sort=False).sort_index()

    def lists(self, sources: np.ndarray, count: int) -> pd.DataFrame:
        """At least `count` targets for each, where so many exist. Further columns say how each was found."""
        left_out = self._left_out(sources)
        partners = _first(self.partners(sources[:0] if self.only_new else sources), PARTNERS)
        walks = self._walks(sources)
        most_reached = walks.sort_values(ascending=False, kind="stable").index.to_numpy()
        near = pd.DataFrame({"source": most_reached >> 32, "target": most_reached & 0xFFFFFFFF})
        near = _first(_without(self._but_itself(near, sources), pd.concat([left_out, partners])), count + NEAR)
        popular = self._popular(sources, count + POPULAR, left_out)
        partners = partners.assign(later_partners=partners.groupby("source").cumcount())
        found = pd.concat([partners, near, popular]).drop_duplicates(["source", "target"])
        found = found.sort_values(["source", "target"], ignore_index=True)
        found["walks"] = walks.reindex(pair_keys(found), fill_value=0).to_numpy()
        for share, own in zip(HALF_LIVES, self.popularity):
            found[f"popularity over {share:.1%}"] = own[found.target]
        for name, values in self._closeness(sources).items():
            found[name] = values.reindex(pair_keys(found)).to_numpy()
        return found

    def _closeness(self, sources: np.ndarray) -> pd.DataFrame:
        """By pair: how much of the source's recent activity, in both directions, is with that partner."""
        met = self._meetings(sources, LATEST_OWN_EVENTS)
        later_events = met.groupby("source").cumcount().to_numpy()
        weights = pd.DataFrame({f"share of {count} events": 0.5 ** (later_events / count) for count in OWN_HALF_LIVES})
        shares = weights / weights.groupby(met.source.to_numpy()).transform("sum")
        return shares.groupby(pair_keys(met)).sum()
