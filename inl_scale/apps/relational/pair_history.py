"""What the earlier events say of a pair: its own history in each direction, and the neighbours that its ends share.

Each figure reads only an end's latest events, so a hub costs no more than any other node. Ages are also given in
events, which keep their meaning when a stream grows busier or quieter.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from inl_scale.apps.relational.tables import Layout, Link, LinkedTables
from inl_scale.ops.kernels import compiled

LATEST = 128  # events of an end
LATEST_OF_PEERS = 12
HALF_WEIGHT = 8  # an event that has so many after it counts half


class Partners(NamedTuple):
    """Each entity's events along one link, oldest first, and the entity at each event's other end."""

    indptr: np.ndarray
    events: np.ndarray
    other: np.ndarray

    @classmethod
    def along(cls, tables: LinkedTables, own: Link, other: Link) -> Partners:
        return cls(tables.links[own].indptr, tables.links[own].children, tables.links[other].parent)


@compiled
def _latest(partners: Partners, entity: int, sight: np.ndarray, most: int) -> np.ndarray:
    """The events in sight, newest first."""
    if entity < 0:
        return partners.events[:0][::-1]
    own = partners.events[partners.indptr[entity] : partners.indptr[entity + 1]]
    end = np.searchsorted(own, sight[0])
    if sight[1] == sight[2]:
        return own[max(0, end - most) : end][::-1]
    hidden_start = np.searchsorted(own, sight[1])
    newer = own[max(np.searchsorted(own, sight[2]), end - most) : end]
    older = own[max(0, hidden_start - most + len(newer)) : hidden_start]
    return np.concatenate((older, newer))[::-1]


@compiled
def _between(partners: Partners, entity: int, first: int, end: int) -> np.ndarray:
    own = partners.events[partners.indptr[entity] : partners.indptr[entity + 1]]
    return own[np.searchsorted(own, first) : np.searchsorted(own, end)]


@compiled
def _are_joined(
    outgoing: Partners, incoming: Partners, source: np.ndarray, target: np.ndarray, first: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Each pair reads the shorter of its ends' lists."""
    joined = np.zeros(len(source), np.bool_)
    for pair in range(len(source)):
        if source[pair] < 0 or target[pair] < 0:
            continue
        sent = _between(outgoing, source[pair], first[pair], end[pair])
        received = _between(incoming, target[pair], first[pair], end[pair])
        for event in sent if len(sent) < len(received) else received:
            if outgoing.other[event] == target[pair] and incoming.other[event] == source[pair]:
                joined[pair] = True
                break
    return joined


def are_joined(
    tables: LinkedTables, links: tuple[Link, Link], ends: list[np.ndarray], after: np.ndarray, until: np.ndarray
) -> np.ndarray:
    """Whether an event leads from each source to its target, among those that become known between two times."""
    table = tables.tables[links[0].child]
    first = table.visible(after) * (table.time is not None)
    source, target = (each.astype(np.int64) for each in ends)
    partners = Partners.along(tables, *links), Partners.along(tables, *links[::-1])
    return _are_joined(*partners, source, target, first, table.visible(until))


@compiled
def _meetings(partners: Partners, own: np.ndarray, other: np.ndarray, sights: np.ndarray) -> np.ndarray:
    """For each pair: their events, those weighed by recency, the last, how many came after it, and own's newest."""
    out = np.full((len(own), 5), -1.0)
    out[:, :2] = 0
    for pair in range(len(own)):
        for later, event in enumerate(_latest(partners, own[pair], sights[pair], LATEST)):
            if later == 0:
                out[pair, 4] = event
            if other[pair] >= 0 and partners.other[event] == other[pair]:
                if out[pair, 0] == 0:
                    out[pair, 2] = event
                    out[pair, 3] = later
                out[pair, 0] += 1
                out[pair, 1] += HALF_WEIGHT / (HALF_WEIGHT + later)
    return out


@compiled
def _mark(partners: Partners, events: np.ndarray, marks: np.ndarray, is_set: bool) -> None:
    """By the newest event with each. The last mark is for a missing end."""
    for later in range(len(events) - 1, -1, -1):
        marks[partners.other[events[later]]] = is_set * HALF_WEIGHT / (HALF_WEIGHT + later)
    marks[-1] = 0


@compiled
def _shared(
    ours: Partners, theirs: Partners, source: np.ndarray, target: np.ndarray, sights: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    """For each pair: the partners that both ends have, and those weighed by recency."""
    out = np.zeros((len(source), 2))
    for pair in range(len(source)):
        own = _latest(ours, source[pair], sights[pair], LATEST)
        _mark(ours, own, marks, True)
        for later, event in enumerate(_latest(theirs, target[pair], sights[pair], LATEST)):
            partner = theirs.other[event]
            out[pair, 0] += marks[partner] > 0
            out[pair, 1] += marks[partner] * HALF_WEIGHT / (HALF_WEIGHT + later)
            marks[partner] = 0
        _mark(ours, own, marks, False)
    return out


@compiled
def _likeness_of_peers(
    outgoing: Partners,
    incoming: Partners,
    source: np.ndarray,
    target: np.ndarray,
    sights: np.ndarray,
    marks: np.ndarray,
) -> np.ndarray:
    """How many of the source's targets the target's other sources chose too, on average."""
    out = np.zeros(len(source))
    for pair in range(len(source)):
        own = _latest(outgoing, source[pair], sights[pair], LATEST)
        _mark(outgoing, own, marks, True)
        events = _latest(incoming, target[pair], sights[pair], LATEST_OF_PEERS)
        for event in events:
            peer = incoming.other[event]
            for theirs in _latest(outgoing, -1 if peer == source[pair] else peer, sights[pair], LATEST_OF_PEERS):
                chosen = outgoing.other[theirs]
                out[pair] += (chosen != target[pair] and marks[chosen] > 0) / len(events)
        _mark(outgoing, own, marks, False)
    return out


class Figure(NamedTuple):
    column: str
    what: str
    values: np.ndarray  # in logarithms, or NaN
    events: np.ndarray | None = None  # the rows that it is of, or -1


def _figures(tables: LinkedTables, to_source: Link, to_target: Link) -> Iterator[Figure]:
    table = tables.tables[to_source.child]
    name = to_source.child
    sights = tables.sight(name)
    source, target = (each.astype(np.int64) for each in tables.ends)
    outgoing = Partners.along(tables, to_source, to_target)
    incoming = Partners.along(tables, to_target, to_source)
    is_one_table = to_source.parent == to_target.parent
    marks = np.zeros(len(tables.tables[to_target.parent]) + 1, np.float32)
    windows = tables.info.windows

    def ages(column: str, events: np.ndarray) -> Iterator[Figure]:
        if windows:
            is_there = (events >= 0) & (table.time is not None and tables.info.tables[name].has_ages)
            age = np.full(len(events), np.nan)
            age[is_there] = (tables.node_times[is_there] - table.times_of(events[is_there])) / windows[0]
            yield Figure(column, "log age", np.log1p(100 * age))
            yield Figure(column, "log age in events", np.log(np.where(is_there, sights[:, 0] - events, np.nan)))

    directions = [("source to target", source, target), ("target to source", target, source)]
    for direction, sender, receiver in directions[: 1 + is_one_table]:
        column = f"{name} from {direction}"
        sent = _meetings(outgoing, sender, receiver, sights)
        received = _meetings(incoming, receiver, sender, sights)
        last = np.maximum(sent[:, 2], received[:, 2]).astype(np.int64)
        yield Figure(column, "count so far", np.log1p(np.maximum(sent[:, 0], received[:, 0])), last)
        yield from ages(column, last)
        for side, end, own in zip(("from", "to"), direction.split(" to "), (sent, received)):
            yield Figure(column, f"log recent weight at the {end}", np.log1p(own[:, 1]))
            yield Figure(column, f"log events since at the {end}", np.log1p(np.where(own[:, 3] < 0, np.nan, own[:, 3])))
            yield from ages(f"latest {name} {side} the {end}", own[:, 4].astype(np.int64))
    sides = {"to": outgoing, "from": incoming} if is_one_table else {}
    in_any_direction = np.zeros(len(source))
    for ours, theirs in product(sides, repeat=2):
        shared = _shared(sides[ours], sides[theirs], source, target, sights, marks)
        in_any_direction += shared[:, 0]
        counts = np.log1p(shared)
        yield Figure(f"common neighbours in {name}", f"count {ours} and {theirs}", counts[:, 0])
        yield Figure(f"common neighbours in {name}", f"log recent weight {ours} and {theirs}", counts[:, 1])
    if tables.info.undirected:
        yield Figure(f"common neighbours in {name}", "count", np.log1p(in_any_direction))
    likeness = _likeness_of_peers(outgoing, incoming, source, target, sights, marks)
    yield Figure(f"peers in {name}", "log targets in common", np.log1p(likeness))


def pair_figures(tables: LinkedTables) -> Iterator[tuple[str, Figure]]:
    """Of the task's rows, each after the table of its events."""
    pairs = tables.info.pair_links()
    for to_source, to_target in pairs:
        has_twin = sum(other.child == to_source.child for other, _ in pairs) > 1
        suffix = f" by {to_source.column} and {to_target.column}" * has_twin
        for figure in _figures(tables, to_source, to_target):
            yield to_source.child, figure._replace(column=figure.column + suffix)


def figure_count(layout: Layout) -> int:
    directions = 1 + (layout.entity == layout.target)
    of_meetings = directions * (5 + 6 * bool(layout.windows))
    of_common_neighbours = 8 * (directions - 1) + layout.undirected
    return len(layout.pair_links()) * (of_meetings + of_common_neighbours + 1)
