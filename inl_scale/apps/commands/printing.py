"""Results as plain text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from inl_scale.config.tasks import ERROR_METRICS
from inl_scale.utils.console import harmless

_MOST_COLUMNS = 60
_MOST_FINDINGS = 8


def fraction(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [[harmless(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def scores_text(metric: str, scores: dict[str, float | None]) -> str:
    rows = [("split", metric), *((name, fraction(value)) for name, value in scores.items())]
    tests = [value for name, value in scores.items() if name not in ("train", "valid") and value is not None]
    return aligned(rows + [("mean of tests", fraction(sum(tests) / len(tests)))] if len(tests) > 1 else rows)


def link_scores_text(result: dict[str, Any]) -> str:
    """To follow `scores_text`, where links are predicted."""
    names = [name for name in ("historical-average-precision", "mrr") if name in result]
    rows = [(split, *(fraction(result[name][split]) for name in names)) for split in result.get("mrr", ())]
    text = "\n\n" + aligned([("split", *names), *rows]) if rows else ""
    if lists := result.get("recommendations"):
        header = ("split", "new targets from" if lists["new"] else "targets from", "hit rate", f"NDCG@{lists['k']}")
        rows = [
            (split, name.replace("_", " "), fraction(own["hit_rate"]), fraction(own["ndcg"]))
            for split, by_name in lists["scores"].items()
            for name, own in by_name.items()
        ]
        text += "\n\n" + aligned([header, *rows])
    return text


def _balance(split: dict[str, Any]) -> str:
    if "label_quartiles" in split:
        return " / ".join(f"{value:.4g}" for value in split["label_quartiles"])
    counts = split["class_counts"]
    labelled = split["labelled"]
    shares = [
        f"{name} {count / labelled:.0%}"
        for name, count in sorted(counts.items(), key=lambda pair: -pair[1])
        if labelled
    ]
    return ", ".join(shares if len(shares) <= 6 else [*shares[:3], "...", shares[-1]])


def _columns_text(reports: list[dict[str, str]]) -> str:
    """In a wide table, columns with the same report share a row."""
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for index, report in enumerate(reports):
        alike = re.sub(r"^[\d,]+ ", "", report["became"]) if len(reports) > _MOST_COLUMNS else str(index)
        groups.setdefault((report["table"], alike), []).append(report)
    rows = [("table", "column", "became", "change with")]
    for (_, alike), group in groups.items():
        first = group[0]
        if len(group) <= _MOST_COLUMNS // 4:
            rows += [(report["table"], report["column"], report["became"], report["change"]) for report in group]
        else:
            columns = f"{first['column']} ... {group[-1]['column']} ({len(group):,} columns)"
            rows.append((first["table"], columns, alike, first["change"]))
    return aligned(rows)


def _drawn(facts: dict[str, Any]) -> str:
    """Each table, with an arrow for each of its links."""
    rows = [("task", f"{facts['nodes']:,} rows", ""), (f"  `--> {facts['entity']}", "", "")]
    for name, table in facts["tables"].items():
        timed = "" if table["timed"] else ", no time"
        rows.append((name, f"{table['rows']:,} rows", f"{table['features']:,} features{timed}"))
        links = [link for link in facts["links"] if link["child"] == name]
        for link in links:
            corner = "`" if link is links[-1] else "|"
            rows.append((f"  {corner}- {link['column']} --> {link['parent']}", f"{link['edges']:,} links", ""))
    return aligned(rows)


def info_text(facts: dict[str, Any]) -> str:
    kind = "directed" if facts["directed"] else "undirected"
    if facts["weighted"]:
        kind += ", weighted"
    count = len(facts["classes"])
    labels = {"multilabel": f"{count:,} labels", "regression": "a numeric label"}.get(
        facts["task"], f"{count:,} classes"
    )
    balance = "label min / quartiles / max" if facts["task"] == "regression" else "class balance"
    lines = [
        f"{facts['nodes']:,} nodes, {facts['edges']:,} edges ({kind}), "
        f"{facts['features']:,} {'sparse' if facts['sparse'] else 'dense'} features, "
        f"{labels}, {facts['bytes'] / 1e6:,.1f} MB"
    ]
    if facts["edge_kinds"]:
        lines.append(f"Kinds of edge: {', '.join(facts['edge_kinds'])}")
    if dropped := [f"{count:,} {what}" for what, count in facts["dropped"].items() if count]:
        lines.append(f"Dropped at import: {', '.join(dropped)}")
    rows: list[Sequence[object]] = [
        ("split", "nodes", "labelled", "degree mean/median/max", "isolated", "homophily", balance)
    ]
    for name, split in facts["splits"].items():
        degrees = f"{split['mean_degree']:.1f} / {split['median_degree']:g} / {split['max_degree']:,}"
        homophily = "-" if split["homophily"] is None else f"{split['homophily']:.2f}"
        counts = (f"{split[what]:,}" for what in ("nodes", "labelled"))
        rows.append((name, *counts, degrees, f"{split['isolated']:,}", homophily, _balance(split)))
    if "tables" in facts:
        lines = [f"Linked tables, {facts['features']:,} aggregates of them, {labels}, {facts['bytes'] / 1e6:,.1f} MB"]
        lines += ["", _drawn(facts)]
        rows = [(*row[:3], row[-1]) for row in rows]
    if facts["columns"]:
        lines += ["", _columns_text(facts["columns"])]
    return "\n".join([*lines, "", aligned(rows), *(f"Warning: {text}" for text in facts["warnings"])])


def _shown(value: float, metric: str, sign: str = "") -> str:
    return f"{value:{sign}.4g}" if metric in ERROR_METRICS else f"{100 * value:{sign}.1f}"


def unit_of(metric: str) -> str:
    return "the label's unit" if metric in ERROR_METRICS else "points"


def points(summary: dict[str, Any] | None, metric: str = "") -> str:
    """A mean and its deviation: in points, or for an error, in the label's unit."""
    if summary is None or summary["mean"] is None:
        return "-"
    mean = _shown(summary["mean"], metric)
    return mean if summary["deviation"] is None else f"{mean} ± {_shown(summary['deviation'], metric)}"


def difference(paired: dict[str, Any] | None, metric: str = "") -> str:
    """A paired difference and its 95% interval, likewise."""
    if paired is None:
        return "-"
    mean = _shown(paired["mean"], metric, "+")
    if paired["low"] is None:
        return mean
    return f"{mean} [{_shown(paired['low'], metric, '+')}, {_shown(paired['high'], metric, '+')}]"


def comparison_rows(summary: dict[str, Any]) -> list[Sequence[str]]:
    sets = summary["test_sets"]
    metric = summary["metric"]
    overall = ["mean of tests", "worst test set"] if len(sets) > 1 else []
    rows: list[Sequence[str]] = [("method", "valid", *sets, *overall, "against erm, 95%", "s/epoch")]
    for name, method in summary["methods"].items():
        scores = method["scores"]
        row = [name, *(points(scores.get(split), metric) for split in ("valid", *sets))]
        if overall:
            worst = method["worst_test_set"]
            row.append(points(method["mean_of_tests"], metric))
            row.append(f"{points(scores[worst], metric)} ({worst})" if worst else "-")
        row.append(difference(method["against_erm"], metric))
        row.append("-" if method["seconds_per_epoch"] is None else f"{method['seconds_per_epoch']:.2f}")
        rows.append(row)
    splits = ("valid", *sets)
    blank = [""] * (len(overall) + 2)
    if "sizes" in summary:
        chance = [{"mean": summary["chance"].get(split), "deviation": None} for split in splits]
        rows.append(["a constant answer", *(points(each, metric) for each in chance), *blank])
        rows.append(["labelled nodes", *(f"{summary['sizes'][split]:,}" for split in splits), *blank])
    return rows


def comparison_text(summary: dict[str, Any]) -> str:
    heading = f"{summary['data']}: {summary['metric']}, in {unit_of(summary['metric'])}"
    return "\n".join([heading, aligned(comparison_rows(summary)), "", *summary["verdict"]])


def check_text(result: dict[str, Any]) -> str:
    lines = [f"{result['nodes']:,} nodes: {result['verdict']}"]
    moved = [each for each in result["columns"][:_MOST_FINDINGS] + result["model"] if each["counts"]]
    if moved:
        lines.append(aligned([(f"  {each['shift']:.2f}", each["name"], each["finding"]) for each in moved]))
    if result["expected_score"] is None:
        return "\n".join([*lines, f"No expected score: {result['reason']}."])
    low, high = result["expected_score"]
    return "\n".join(
        [*lines, f"Expected {result['metric']}: {low:.3f} to {high:.3f} (validation: {result['valid']:.3f})"]
    )


def benchmark_rows(result: dict[str, Any]) -> list[list[str]]:
    titles = ["workers", "batch", "nodes a second", "efficiency", "sampling, ms", "compute, ms", "waiting, ms"]
    rows = [[*titles, "peak memory, GiB", "MB exchanged a step"]]
    for row in result["rows"]:
        times = [f"{row[f'{part}_ms']:.1f}" for part in ("sampling", "compute", "waiting")]
        memory = f"{row['peak_memory_bytes'] / 2**30:.2f}"
        memory += f", and {row['peak_gpu_memory_bytes'] / 2**30:.2f} on the GPU" if row["peak_gpu_memory_bytes"] else ""
        exchanged = (row["bytes_per_step"] + row["fetched_bytes_per_step"]) / 1e6
        counts = [f"{row[name]:,.0f}" for name in ("workers", "batch_size", "nodes_per_second")]
        rows.append([*counts, f"{row['efficiency']:.0%}", *times, memory, f"{exchanged:.2f}"])
    return rows
