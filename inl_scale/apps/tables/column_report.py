"""What became of each column, in words, with the flag that changes it."""

from __future__ import annotations

from inl_scale.apps.tables.edges import EdgeTable
from inl_scale.apps.tables.kinds import ColumnKind, Unused
from inl_scale.graph.manifest import ColumnReport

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
UNREAD = Unused("the model does not read it")
_FOR_EDGE_NUMBERS = "--edge-summaries, --weight, --edge-time"


def role_report(table: str, column: str, role: str, change: str) -> ColumnReport:
    return ColumnReport(table=table, column=column, became=role, change=change)


def unused_report(table: str, column: str, why: Unused) -> ColumnReport:
    return role_report(table, column, f"unused: {why.reason}", why.change)


def feature_report(column: str, kind: ColumnKind, features: int, table: str = "nodes") -> ColumnReport:
    became, change = _BECOMES[kind]
    return role_report(table, column, became.format(features), change)


def edge_reports(edges: EdgeTable, summarised: list[str]) -> tuple[list[ColumnReport], list[str]]:
    """The reports, and warnings of the columns that are unused though they could matter."""
    roles = {edges.ends[0]: ("the source", "--source"), edges.ends[1]: ("the target", "--target")}
    if edges.weight:
        roles[edges.weight] = ("the weight", "--weight, --ignore")
    if edges.time:
        roles[edges.time] = ("the time", "--edge-time")
    if edges.kind_column:
        roles[edges.kind_column] = (f"{len(edges.kinds)} kinds of edge", "--ignore")
    numeric = edges.numeric_columns()
    reports = []
    overlooked = []
    for name in edges.sample.names:
        if name in roles:
            reports.append(role_report("edges", name, *roles[name]))
        elif name in summarised:
            what = "mean, total and maximum" if edges.options.edge_summaries else "mean"
            reports.append(role_report("edges", name, f"an edge feature, and its {what} at each node", "--ignore"))
        elif name in edges.ignored:
            reports.append(unused_report("edges", name, Unused("ignored", "--ignore")))
        elif name in numeric or edges.sample.headerless:
            why = Unused("no flag names it", _FOR_EDGE_NUMBERS)
            reports.append(unused_report("edges", name, why))
            overlooked.append(name)
        else:
            reports.append(unused_report("edges", name, Unused("no quantity or kind", "--categorical, --edge-time")))
    if not overlooked:
        return reports, []
    listed = ", ".join(f"'{name}'" for name in overlooked[:8])
    return reports, [
        f"{edges.options.edges}: column {listed} is not used. --edge-summaries makes node features of it, "
        f"and an import with --weight or --edge-time {overlooked[0]} reads it as one of those."
    ]
