"""What `auto` chose and why, as text."""

from __future__ import annotations

from typing import Any

from inl_scale.apps.commands.printing import aligned, fraction
from inl_scale.config.tasks import merit
from inl_scale.training.concluding import describe_shortcuts

_KINDS = {
    "linear": "a linear model of each node and aggregates of its neighbours",
    "trees": "boosted trees on each node and aggregates of its neighbours",
    "self-training": "a linear model of propagated features, which also learned from its surest predictions",
    "model": "your own network",
}
_EXTRAS = {"": "", "labels": ", with the known labels around it", "inl": ", trained with INL"}


def leaderboard_rows(result: dict[str, Any]) -> list[list[str]]:
    metric = result["metric"]
    lines = sorted(result["candidates"], key=lambda line: -merit(line["valid"] or 0, metric))
    rows = [["candidate", f"valid {metric}", "valid without labels", "weight with labels", "weight without", "seconds"]]
    for line in lines:
        apart = "-" if line["valid_apart"] is None else fraction(line["valid_apart"])
        weights = [f"{line[key]:.2f}" if line[key] else "-" for key in ("weight_attached", "weight_apart")]
        rows.append([line["name"], fraction(line["valid"]), apart, *weights, f"{line['seconds']:.1f}"])
    return (
        [[row[0], row[1], row[3].removesuffix(" with labels"), row[5]] for row in rows]
        if result["validation"]["linked"]
        else rows
    )


def _choice(result: dict[str, Any], regime: str) -> str:
    names = [line["name"] for line in result["candidates"] if line[f"weight_{regime}"]]
    if len(names) > 1:
        return f"the mean of {', '.join(names[:-1])} and {names[-1]}"
    kind, _, extra = names[0].partition("+")
    return f"{names[0]}, {_KINDS.get(kind, 'a graph network')}{_EXTRAS[extra]}"


def reasons(result: dict[str, Any]) -> list[str]:
    validation = result["validation"]
    attached = _choice(result, "attached")
    apart = _choice(result, "apart")
    lines = [f"Chose {attached}."]
    if attached != apart:
        lines = [f"A node with known labels within reach gets {attached}.", f"Any other gets {apart}."]
    if (moved := validation.get("moved_shares")) is not None:
        lines.append(f"Self-training finds that the label prior has moved by {moved:.0%}. It is used from 35%.")
    if validation.get("kept_choices"):
        lines.append("The choice is that of the run in --start-from.")
    else:
        lines.append("A choice is the mean of the candidates that the best did not clearly beat.")
    if not validation["linked"]:
        lines.append(f"{validation['attached_share']:.0%} of the validation nodes have known labels within reach.")
    if "shortcuts" in result:
        lines.append(describe_shortcuts(result["shortcuts"]))
    if retrained := [line["name"] for line in result["candidates"] if line.get("retrained")]:
        lines.append(f"Trained again with validation's labels too, for half of the weight: {', '.join(retrained)}.")
        lines.append("Validation's nodes are predicted without those runs, so their score stays a fair one.")
    return lines + [f"Left out: {line}" for line in result["left_out"]]


def leaderboard(result: dict[str, Any]) -> str:
    return "\n".join([aligned(leaderboard_rows(result)), "", *reasons(result)])
