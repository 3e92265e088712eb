"""What became of each column, in words, with the flag that changes it."""

from __future__ import annotations

from inl_scale.graph.manifest import ColumnFate
from inl_scale.importing.edges import EdgeTable
from inl_scale.importing.kinds import ColumnKind, Unused

_BECOMES = {
    "number": ("a number", "--categorical, --ignore"),
    "date": ("a number of days", "--categorical, --ignore"),
    "day-first date": ("a number of days, read day first", "--categorical, --ignore"),
    "month-first date": ("a number of days, read month first", "--categorical, --ignore"),
    "duration": ("a number of seconds", "--categorical, --ignore"),
    "category": ("{:,} categories", "--numeric, --text, --ignore"),
    "set": ("{:,} list items", "--ignore"),
    "vector": ("{:,} numbers", "--ignore"),
    "text": ("{:,} words", "--categorical, --ignore"),
}
_FOR_EDGE_NUMBERS = "--edge-summaries, --weight, --edge-time"


def role_fate(table: str, column: str, role: str, change: str) -> ColumnFate:
    return ColumnFate(table=table, column=column, became=role, change=change)


def unused_fate(table: str, column: str, why: Unused) -> ColumnFate:
    return role_fate(table, column, f"unused: {why.reason}", why.change)


def feature_fate(column: str, kind: ColumnKind, features: int, table: str = "nodes") -> ColumnFate:
    became, change = _BECOMES[kind]
    return role_fate(table, column, became.format(features), change)


def edge_fates(edges: EdgeTable, summarised: list[str]) -> tuple[list[ColumnFate], list[str]]:
    """The fates, and warnings of the columns that are unused though they could matter."""
    roles = {edges.ends[0]: ("the source", "--source"), edges.ends[1]: ("the target", "--target")}
    if edges.weight:
        roles[edges.weight] = ("the weight", "--weight, --ignore")
    if edges.time:
        roles[edges.time] = ("the time", "--edge-time")
    numeric = edges.numeric_columns()
    fates = []
    overlooked = []
    for name in edges.sample.names:
        if name in roles:
            fates.append(role_fate("edges", name, *roles[name]))
        elif name in summarised:
            what = "mean, total and maximum" if edges.options.edge_summaries else "mean"
            fates.append(role_fate("edges", name, f"its {what} at each node", "--ignore"))
        elif name in edges.ignored:
            fates.append(unused_fate("edges", name, Unused("ignored", "--ignore")))
        elif name in numeric or edges.sample.headerless:
            why = Unused("no flag names it", _FOR_EDGE_NUMBERS)
            fates.append(unused_fate("edges", name, why))
            overlooked.append(name)
        else:
            fates.append(unused_fate("edges", name, Unused("no quantity", "--edge-time")))
    if not overlooked:
        return fates, []
    listed = ", ".join(f"'{name}'" for name in overlooked[:8])
    return fates, [
        f"{edges.options.edges}: column {listed} is not used. --edge-summaries makes node features of it, "
        f"and an import with --weight or --edge-time {overlooked[0]} reads it as one of those."
    ]
