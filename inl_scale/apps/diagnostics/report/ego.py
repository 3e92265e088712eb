"""A node's ego-graph, with invariant edges solid and variant ones dashed, as in Figure 5 of the INL paper."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np

from inl_scale.apps.diagnostics.report.figures import INVARIANT, MUTED, VARIANT, Picture, drawing, short
from inl_scale.apps.diagnostics.report.invariance import EdgeInvariance
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.tasks.table import task_storing

MOST_IN_LEGEND = 10
NEIGHBOURS = 10
SECOND_NEIGHBOURS = 3


def typical_nodes(store: Store) -> list[int]:
    """Three of middling degree."""
    nodes = store.members(TRAIN) if len(store.members(TRAIN)) else np.arange(store.num_nodes)
    return nodes[np.argsort(np.abs(store.adjacency.degree[-1, nodes] - 7), kind="stable")[:3]].tolist()


def _legend(axes: Any, colours: dict[str, Any], has_mask: bool) -> None:
    for name, colour in list(colours.items())[:MOST_IN_LEGEND]:
        axes.scatter([], [], 50, color=colour, edgecolors="black", linewidths=0.5, label=f" {short(name)}")
    if has_mask:
        axes.plot([], [], "-", color=INVARIANT, label="invariant edge")
        axes.plot([], [], "--", color=VARIANT, label="variant edge")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, fontsize=9)


def ego_graph(edges: EdgeInvariance, centre: int, cut: float) -> Picture:
    """A radial tree. Rows of the store are in hashed order, so their first entries are a fair sample."""
    store = edges.store
    first, _, _, weights = (each[:NEIGHBOURS] for each in edges.into(np.array([centre])))
    places = {centre: 0j}
    links = []
    for turn, (node, weight) in enumerate(zip(first, weights)):
        places[node] = np.exp(2j * np.pi * turn / len(first))
        links.append((centre, node, weight))
    for node in first:
        around, _, _, weights = edges.into(np.array([node]))
        new = [other for other in around[: 4 * NEIGHBOURS] if other not in places][:SECOND_NEIGHBOURS]
        for turn, other in enumerate(new):
            places[other] = (
                1.9
                * places[node]
                * np.exp(2j * np.pi * (turn - (len(new) - 1) / 2) / max(6, len(first)) / SECOND_NEIGHBOURS)
            )
        links += [
            (node, other, weight)
            for other, weight in zip(around, weights)
            if other in new or (other in first and other < node)
        ]
    with drawing(picture := Picture(), 4.9, width=4.4) as (axes,):
        for one, other, weight in links:
            ends = np.array([places[one], places[other]])
            kept = weight >= cut
            axes.plot(
                ends.real,
                ends.imag,
                "-" if kept else "--",
                color=INVARIANT if kept else VARIANT,
                linewidth=1.2,
                zorder=1,
            )
        groups, names = task_storing(store.labels).named_groups(store.labels_of(np.array(list(places))))
        palette = matplotlib.colormaps["Set2" if len(names) < 8 else "tab20"]
        colours = {group: MUTED if group < 0 else palette(group % 20) for group in sorted(set(groups))}
        for (node, place), group in zip(places.items(), groups):
            axes.scatter(
                place.real,
                place.imag,
                220 if node == centre else 80 if node in first else 36,
                color=colours[group],
                edgecolors="black",
                linewidths=0.5,
                zorder=2,
            )
        for node in (centre, *first):
            axes.annotate(
                short(store.ids[node].as_py()),
                (places[node].real, places[node].imag),
                (0, 11 if node == centre else 7),
                textcoords="offset points",
                ha="center",
                size=9,
                bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.4},
            )
        axes.set(xlim=(-2.1, 2.1), ylim=(-2.1, 2.1), aspect="equal")
        axes.axis("off")
        named = {"no label" if group < 0 else names[group]: colour for group, colour in colours.items()}
        _legend(axes, named, has_mask=cut > 0)
    return picture
