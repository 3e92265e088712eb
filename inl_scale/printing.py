"""Results as plain text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

_MOST_FATES = 60


def fraction(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def scores_text(metric: str, scores: dict[str, float | None]) -> str:
    rows = [("split", metric), *((name, fraction(value)) for name, value in scores.items())]
    tests = [value for name, value in scores.items() if name not in ("train", "valid") and value is not None]
    return aligned(rows + [("mean of tests", fraction(sum(tests) / len(tests)))] if len(tests) > 1 else rows)


def _balance(counts: dict[str, int], labelled: int) -> str:
    shares = [
        f"{name} {count / labelled:.0%}"
        for name, count in sorted(counts.items(), key=lambda pair: -pair[1])
        if labelled
    ]
    return ", ".join(shares if len(shares) <= 6 else [*shares[:3], "...", shares[-1]])


def _fates_text(fates: list[dict[str, str]]) -> str:
    """In a wide table, columns with the same fate share a row."""
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for index, fate in enumerate(fates):
        alike = re.sub(r"^[\d,]+ ", "", fate["became"]) if len(fates) > _MOST_FATES else str(index)
        groups.setdefault((fate["table"], alike), []).append(fate)
    rows = [("table", "column", "became", "change with")]
    for (_, alike), group in groups.items():
        first = group[0]
        if len(group) <= _MOST_FATES // 4:
            rows += [(fate["table"], fate["column"], fate["became"], fate["change"]) for fate in group]
        else:
            columns = f"{first['column']} ... {group[-1]['column']} ({len(group):,} columns)"
            rows.append((first["table"], columns, alike, first["change"]))
    return aligned(rows)


def info_text(facts: dict[str, Any]) -> str:
    kind = ("directed" if facts["directed"] else "undirected") + ", weighted" * facts["weighted"]
    lines = [
        f"{facts['nodes']:,} nodes, {facts['edges']:,} edges ({kind}), "
        f"{facts['features']:,} {'sparse' if facts['sparse'] else 'dense'} features, "
        f"{len(facts['classes']):,} {'labels' if facts['multilabel'] else 'classes'}, {facts['bytes'] / 1e6:,.1f} MB"
    ]
    if dropped := [f"{count:,} {what}" for what, count in facts["dropped"].items() if count]:
        lines.append(f"Dropped at import: {', '.join(dropped)}")
    rows: list[Sequence[object]] = [
        ("split", "nodes", "labelled", "degree mean/median/max", "isolated", "homophily", "class balance")
    ]
    for name, split in facts["splits"].items():
        degrees = f"{split['mean_degree']:.1f} / {split['median_degree']:g} / {split['max_degree']:,}"
        homophily = "-" if split["homophily"] is None else f"{split['homophily']:.2f}"
        counts = (f"{split[what]:,}" for what in ("nodes", "labelled"))
        rows.append(
            (
                name,
                *counts,
                degrees,
                f"{split['isolated']:,}",
                homophily,
                _balance(split["class_counts"], split["labelled"]),
            )
        )
    if facts["columns"]:
        lines += ["", _fates_text(facts["columns"])]
    return "\n".join([*lines, "", aligned(rows), *(f"Warning: {text}" for text in facts["warnings"])])


def points(summary: dict[str, float | None] | None) -> str:
    """A mean and its deviation, in points."""
    if summary is None or summary["mean"] is None:
        return "-"
    return f"{100 * summary['mean']:.1f}" + (
        "" if summary["deviation"] is None else f" ± {100 * summary['deviation']:.1f}"
    )


def difference(paired: dict[str, Any] | None) -> str:
    """A paired difference and its 95% interval, in points."""
    if paired is None:
        return "-"
    return f"{100 * paired['mean']:+.1f}" + (
        "" if paired["low"] is None else f" [{100 * paired['low']:+.1f}, {100 * paired['high']:+.1f}]"
    )


def comparison_rows(summary: dict[str, Any]) -> list[Sequence[str]]:
    sets = summary["test_sets"]
    several = len(sets) > 1
    rows: list[Sequence[str]] = [
        ("method", "valid", *sets, *["mean of tests", "worst test set"] * several, "against erm, 95%", "s/epoch")
    ]
    for name, method in summary["methods"].items():
        scores = method["scores"]
        worst = method["worst_test_set"]
        overall = [points(method["mean_of_tests"]), f"{points(scores[worst])} ({worst})" if worst else "-"] * several
        seconds = "-" if method["seconds_per_epoch"] is None else f"{method['seconds_per_epoch']:.2f}"
        rows.append(
            (
                name,
                *(points(scores.get(split)) for split in ("valid", *sets)),
                *overall,
                difference(method["against_erm"]),
                seconds,
            )
        )
    return rows


def comparison_text(summary: dict[str, Any]) -> str:
    return "\n".join([f"{summary['metric']}, in points", aligned(comparison_rows(summary)), "", *summary["verdict"]])
