"""What `auto` chose and why, as text."""

from __future__ import annotations

from typing import Any

from inl_scale.apps.commands.printing import aligned, fraction
from inl_scale.config.tasks import merit

_KINDS = {
    "linear": "a linear model of each node and summaries of its neighbours",
    "trees": "boosted trees on each node and summaries of its neighbours",
    "residual": "a residual graph network",
    "edge-gated": "a graph network whose messages follow the features of the edges",
    "self-training": "a linear model of spread features, which also learned from its surest predictions",
    "model": "your own network",
    "network": "a graph network over the linked tables",
    "smoothed": "a model of each node alone, smoothed over the graph",
    "inl-plus": "a graph convolution that may gate out shortcuts",
}
_EXTRAS = {"": "", "labels": ", with the known labels around it", "inl": ", trained with INL"}


def leaderboard_rows(result: dict[str, Any]) -> list[list[str]]:
    metric = result["metric"]
    lines = sorted(result["candidates"], key=lambda line: -merit(line["valid"] or 0, metric))
    rows = [["candidate", f"valid {metric}", "valid apart", "weight attached", "weight apart", "seconds"]]
    for line in lines:
        apart = "-" if line["valid_apart"] is None else fraction(line["valid_apart"])
        weights = [f"{line[key]:.2f}" if line[key] else "-" for key in ("weight_attached", "weight_apart")]
        rows.append([line["name"], fraction(line["valid"]), apart, *weights, f"{line['seconds']:.1f}"])
    return (
        [[row[0], row[1], row[3].removesuffix(" attached"), row[5]] for row in rows]
        if result["validation"]["linked"]
        else rows
    )


def _choice(result: dict[str, Any], regime: str) -> str:
    names = [line["name"] for line in result["candidates"] if line[f"weight_{regime}"]]
    if len(names) > 1:
        return f"the mean of {', '.join(names[:-1])} and {names[-1]}"
    kind, _, extra = names[0].partition("+")
    return f"{names[0]}, {_KINDS[kind]}{_EXTRAS[extra]}"


def reasons(result: dict[str, Any]) -> list[str]:
    validation = result["validation"]
    attached = _choice(result, "attached")
    apart = _choice(result, "apart")
    lines = [f"Chose {attached}."]
    if attached != apart:
        lines = [
            f"A node with known labels within reach (attached) gets {attached}.",
            f"Any other (apart) gets {apart}.",
        ]
    if (moved := validation.get("moved_shares")) is not None:
        lines.append(f"By self-training, {moved:.0%} of the target's class shares have moved. It counts only from 35%.")
    if validation.get("even_shares"):
        lines.append("The groups in env differ in their class shares, which were taken out of training and validation.")
    if validation.get("kept_choices"):
        lines.append("The choice is that of the run in --start-from.")
    elif name := validation["reweighted_by"]:
        lines.append(
            f"{name} found a shortcut that validation shares with training. So validation was reweighted against it, "
            f"and {name} was to be kept unless clearly beaten."
        )
    elif name := validation.get("hedged_by"):
        lines.append(f"{name} found what may be a shortcut, with nothing to confirm it, so it has half of the weight.")
    else:
        lines.append("A choice is the mean of the candidates that the best did not clearly beat.")
    share = f"{validation['attached_share']:.0%} of the validation nodes are attached"
    if validation["held_out_communities"]:
        lines.append(f"{share}, so the choice for the others was made by training again with communities held out.")
        lines.append("Those have training's features and a separate graph has not, so it includes a simple model.")
    elif not validation["linked"]:
        lines.append(f"{share}.")
    if retrained := [line["name"] for line in result["candidates"] if line.get("retrained")]:
        lines.append(f"Trained again with validation's labels too, for half of the weight: {', '.join(retrained)}.")
        lines.append("Validation's nodes are predicted without those runs, so their score stays a fair one.")
    return lines + [f"Left out: {line}" for line in result["left_out"]]


def leaderboard(result: dict[str, Any]) -> str:
    return "\n".join([aligned(leaderboard_rows(result)), "", *reasons(result)])
