"""Sampling linked tables as of each seed's own time, at every hop. Each seed gets a tree of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from inl_scale.apps.relational.tables import Layout, Link, LinkedTables
from inl_scale.loader.samplers import draw_strata
from inl_scale.ops.kernels import compiled
from inl_scale.ops.simd import prefetch

_AHEAD = 16


@dataclass(frozen=True)
class Route:
    """A way from the task's rows to rows of `table`: one link further than the route numbered `origin`."""

    table: str
    path: str  # as summaries name it
    origin: int = -1  # -1 for a route that leads to the entity itself
    link: Link | None = None
    to_children: bool = False
    hops: int = 0
    end: int = 0  # 1 from the target of a pair


def routes_of(layout: Layout, hops: int) -> list[Route]:
    """Those from each end in turn."""
    routes: list[Route] = []
    for end, (prefix, table) in enumerate(layout.ends.items()):
        before = len(routes)
        for route in _routes_from(table, layout, hops):
            routes.append(
                replace(route, path=prefix + route.path, origin=route.origin + before * bool(route.link), end=end)
            )
    return routes


def _routes_from(entity: str, layout: Layout, hops: int) -> list[Route]:
    """Each link in both directions, but never straight back up to the row that it came from."""
    routes = [Route(entity, entity)]
    for number, route in enumerate(routes):
        for link in layout.links if route.hops < hops else ():
            if link.parent == route.table:
                path = f"{route.path} > {layout.name_of(link)}" if number else layout.name_of(link)
                routes.append(Route(link.child, path, number, link, True, route.hops + 1))
            if link.child == route.table and not (route.to_children and route.link == link):
                routes.append(Route(link.parent, f"{route.path}.{link.column}", number, link, False, route.hops + 1))
    return routes


class Reached(NamedTuple):
    """The rows that one route samples, in the order of their owners."""

    rows: np.ndarray
    owner: np.ndarray  # a position among the origin's rows, or among the seeds
    seed: np.ndarray
    visible: np.ndarray  # for each of the origin's rows, how many there were to choose from


@compiled
def children_before(
    indptr: np.ndarray,
    children: np.ndarray,
    parents: np.ndarray,
    sights: np.ndarray,
    keys: np.ndarray,
    fanout: int,
    latest: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the children in each one's sight: the last `fanout`, or a keyed sample of so many."""
    visible = np.empty(len(parents), np.int64)
    hidden = np.zeros((len(parents), 2), np.int64)  # the place of the first hidden child, and their number
    for owner, parent in enumerate(parents):
        soon = parents[min(owner + _AHEAD, len(parents) - 1)]
        prefetch(children, (indptr[soon] + indptr[soon + 1]) // 2)
        own = children[indptr[parent] : indptr[parent + 1]]
        if sights[owner, 1] < sights[owner, 2]:
            first = np.searchsorted(own, sights[owner, 1])
            hidden[owner, 0] = indptr[parent] + first
            hidden[owner, 1] = np.searchsorted(own, sights[owner, 2]) - first
        visible[owner] = np.searchsorted(own, sights[owner, 0]) - hidden[owner, 1]
    taken = visible if fanout < 0 else np.minimum(visible, fanout)
    rows = np.empty(taken.sum(), np.int64)
    owners = np.empty(len(rows), np.int64)
    done = 0
    for owner, parent in enumerate(parents):
        size = visible[owner]
        count = taken[owner]
        places = rows[done : done + count]
        passed_over = size - count if latest else 0
        draw_strata(keys[owner] ^ parent, indptr[parent] + passed_over, size - passed_over, count, places, 0)
        for turn in range(count):
            place = places[turn]
            places[turn] = children[place + hidden[owner, 1] if place >= hidden[owner, 0] else place]
            owners[done + turn] = owner
        done += count
    return rows, owners, visible


class TemporalSampler:
    """A seed's tree depends on the key, its entity and its time, and on nothing else in the batch."""

    def __init__(self, tables: LinkedTables, routes: list[Route], fanout: Sequence[int], latest: bool) -> None:
        self.tables = tables
        self.routes = routes
        self.fanout = fanout
        self.latest = latest

    def __call__(self, seeds: np.ndarray, key: int) -> list[Reached]:
        return self.around(self.tables.of_nodes(seeds), key)

    def around(self, tables: LinkedTables, key: int) -> list[Reached]:
        """The trees of all the task rows of `tables`."""
        sights = {name: tables.sight(name) for name in {route.table for route in self.routes}}
        ends = [end.astype(np.int64) for end in tables.ends]
        keys = (tables.node_times.view(np.int64) ^ (ends[0] << 20) ^ key) & (2**63 - 1)

        def single(rows: np.ndarray, seed: np.ndarray, table: str) -> Reached:
            cutoff, first_hidden, end_hidden = sights[table][seed].T
            is_seen = (rows >= 0) & (rows < cutoff) & ((rows < first_hidden) | (rows >= end_hidden))
            owner = np.flatnonzero(is_seen)
            return Reached(rows[owner].astype(np.int64), owner, seed[owner], is_seen)

        found: list[Reached] = []
        for route in self.routes:
            if route.link is None:
                entities = ends[route.end]
                with_entity = np.flatnonzero(entities >= 0)
                found.append(Reached(entities[with_entity], with_entity, with_entity, entities >= 0))
                continue
            origin = found[route.origin]
            link = tables.links[route.link]
            if not route.to_children:
                found.append(single(link.parent[origin.rows], origin.seed, route.table))
                continue
            fanout = self.fanout[min(route.hops, len(self.fanout)) - 1]
            limits = sights[route.table][origin.seed]
            rows, owner, visible = children_before(
                link.indptr, link.children, origin.rows, limits, keys[origin.seed], fanout, self.latest
            )
            found.append(Reached(rows, owner, origin.seed[owner], visible))
        return found
