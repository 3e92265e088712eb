"""What follows from which tables link to which."""

from __future__ import annotations

from graphlib import TopologicalSorter

from inl_scale.apps.relational.tables import Layout, Link


def _reached_from(table: str, links: list[Link]) -> set[str]:
    reached = {table}
    for _ in links:
        reached |= {link.parent for link in links if link.child in reached}
    return reached


def one_way(links: list[Link]) -> list[Link]:
    """Those on no cycle. Only along these does a row belong to its parent: a customer does not to her last order."""
    return [link for link in links if not link.via and link.child not in _reached_from(link.parent, links)]


def parents_first(tables: list[str], links: list[Link]) -> list[str]:
    parents = {name: [link.parent for link in one_way(links) if link.child == name] for name in tables}
    return list(TopologicalSorter(parents).static_order())


def shortcuts(layout: Layout) -> list[Link]:
    """Links through a table between, by which a row names both ends of a pair: a line's customer is its order's."""
    ends = {layout.entity, layout.target}
    joining = {link.child for link, _ in layout.pair_links()}
    direct = [link for link in layout.links if link.parent in ends]
    found = []
    for table in dict.fromkeys(link.child for link in layout.links if link.child not in joining | ends):
        through = [
            Link(
                child=table, column=f"{first.column}.{last.column}", parent=last.parent, via=(first.column, last.column)
            )
            for first in one_way(layout.links)
            for last in direct
            if first.child == table and last.child == first.parent and first.parent not in joining | ends
        ]
        if layout.model_copy(
            update={"links": [*through, *(each for each in direct if each.child == table)]}
        ).pair_links():
            found += through
    return found


def steps_of(shortcut: Link, links: list[Link]) -> tuple[Link, Link]:
    first = next(link for link in links if (link.child, link.column) == (shortcut.child, shortcut.via[0]))
    return first, next(link for link in links if (link.child, link.column) == (first.parent, shortcut.via[1]))
