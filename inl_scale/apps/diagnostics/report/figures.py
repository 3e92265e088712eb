"""The plots, in one style. Text is never read as mathematics, and goes into the page as shapes, not markup."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from inl_scale.apps.commands.printing import unit_of
from inl_scale.config.tasks import ERROR_METRICS, merit

INVARIANT = "#1f6fb2"
VARIANT = "#d9622b"
MUTED = "#8a939c"
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "svg.hashsalt": "inl_scale",
}
WIDTH = 9.5


@dataclass
class Picture:
    content: bytes = b""
    format: str = "svg"

    @property
    def address(self) -> str:
        kind = "svg+xml" if self.format == "svg" else self.format
        return f"data:image/{kind};base64,{base64.b64encode(self.content).decode()}"


@contextmanager
def drawing(picture: Picture, height: float, columns: int = 1, width: float = WIDTH) -> Iterator[Any]:
    """Yields a row of axes, and then fills `picture`."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables beside a plot show such names
        figure = Figure((width, height), layout="constrained")
        buffer = io.BytesIO()
        yield figure.subplots(1, columns, squeeze=False)[0]
        figure.savefig(
            buffer, format=picture.format, dpi=130, metadata={"Date": None} if picture.format == "svg" else None
        )
        picture.content = buffer.getvalue()


def short(name: object) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return text if len(text) <= 24 else text[:23] + "…"


def curves(history: Sequence[Mapping[str, Any]], panels: Mapping[str, str], best_epoch: int | None) -> Picture:
    with drawing(picture := Picture(), 2.5, len(panels)) as row:
        for axes, (name, title) in zip(row, panels.items()):
            axes.plot(
                [line["epoch"] for line in history],
                [line.get(name) for line in history],
                ".-",
                color=INVARIANT,
                markersize=3,
            )
            if best_epoch:
                axes.axvline(best_epoch, color=MUTED, linestyle=":")
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return picture


def edge_histogram(histogram: np.ndarray, cut: float) -> Picture:
    variant, real = histogram.reshape(2, 50, -1).sum(axis=2)
    with drawing(picture := Picture(), 2.7) as (axes,):
        centres = (np.arange(50) + 0.5) / 50
        axes.bar(centres, real, 0.018, color=INVARIANT, label="truly invariant")
        if variant.any():
            axes.bar(centres, variant, 0.018, bottom=real, color=VARIANT, label="truly variant")
            axes.legend()
        axes.axvline(cut, color=MUTED, linestyle=":")
        axes.set(xlabel="edge weight", ylabel="edges", xlim=(0, 1))
    return picture


def shares(counts: np.ndarray, columns: Sequence[str], title: str) -> Picture:
    """`counts` is [environments, columns]; colour is each column's share."""
    part = counts / counts.sum(axis=0).clip(min=1)
    with drawing(picture := Picture(), 1.3 + 0.4 * len(counts), width=min(WIDTH, 2.6 + 0.6 * len(columns))) as (axes,):
        axes.pcolormesh(
            np.arange(len(columns)), np.arange(len(counts)), part, cmap="Blues", vmin=0, vmax=1, shading="nearest"
        )
        for (row, column), count in np.ndenumerate(counts):
            axes.text(
                column,
                row,
                f"{count:,}",
                ha="center",
                va="center",
                size=8,
                color="white" if part[row, column] > 0.6 else "black",
            )
        slant = {"rotation": 30, "ha": "right"} if max(map(len, columns)) > 5 else {}
        axes.set_xticks(range(len(columns)), list(map(short, columns)), **slant)
        axes.set(yticks=range(len(counts)), ylabel="environment", xlabel=title)
        axes.invert_yaxis()
    return picture


def comparison(summary: Mapping[str, Any], picture: Picture) -> Picture:
    methods = summary["methods"]
    metric = summary["metric"]
    scale = 1 if metric in ERROR_METRICS else 100
    with drawing(picture, 1.2 + 0.36 * len(methods), 2) as (left, right):
        for row, method in enumerate(methods.values()):
            scores = scale * np.array(method["mean_of_tests_by_seed"])
            left.plot(scores, [row] * len(scores), "o", color=INVARIANT, alpha=0.55)
            if gap := method["against_erm"]:
                low, high = (gap["mean"] if gap[end] is None else gap[end] for end in ("low", "high"))
                colour = INVARIANT if merit(gap["mean"], metric) > 0 else VARIANT
                if gap["low"] is None or low <= 0 <= high:
                    colour = MUTED
                right.plot([scale * low, scale * high], [row, row], color=colour, linewidth=2)
                right.plot(scale * gap["mean"], row, "o", color=colour)
        right.axvline(0, color="black", linewidth=0.8)
        left.set(title="Test score of each seed", xlabel=f"{metric}, in {unit_of(metric)}")
        right.set(title="Difference from erm, with its 95% interval", xlabel=unit_of(metric))
        for axes in (left, right):
            axes.set_yticks(range(len(methods)), list(map(short, methods)))
            axes.set_ylim(len(methods) - 0.5, -0.5)
    return picture


def scaling(rows: Sequence[Mapping[str, Any]]) -> Picture:
    """Throughput beside perfect scaling, and where a step's time goes."""
    places = range(len(rows))
    with drawing(picture := Picture(), 3.2, 2) as (rates, times):
        perfect = [row["nodes_per_second"] / row["efficiency"] for row in rows]
        rates.plot(places, perfect, "--", color=MUTED, label="perfect scaling")
        rates.plot(places, [row["nodes_per_second"] for row in rows], "o-", color=INVARIANT, label="measured")
        rates.set(
            title="Training nodes a second", ylim=(0, 1.1 * max(*perfect, *(row["nodes_per_second"] for row in rows)))
        )
        below = np.zeros(len(rows))
        for part, colour in (("compute", INVARIANT), ("sampling", MUTED), ("waiting", VARIANT)):
            own = [row[f"{part}_ms"] for row in rows]
            times.bar(places, own, 0.6, below, color=colour, label=part)
            below += own
        times.set(title="Milliseconds of a step", ylim=(0, 1.25 * below.max()))
        for axes in (rates, times):
            axes.set(xticks=places, xticklabels=[row["workers"] for row in rows], xlabel="workers")
        rates.legend(loc="lower right")
        times.legend(ncols=3, loc="upper left")
    return picture
