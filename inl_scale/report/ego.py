"""A node's ego-graph, with invariant edges solid and variant ones dashed, as in Figure 5 of the INL paper."""

from __future__ import annotations

from collections.abc import Sequence

import matplotlib
import numpy as np

from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.inference.predictions import nodes_with_ids
from inl_scale.report.figures import INVARIANT, MUTED, VARIANT, Picture, drawing, short
from inl_scale.report.invariance import EdgeInvariance
from inl_scale.tasks.table import task_storing

NEIGHBOURS = 12
SECOND_NEIGHBOURS = 3


def find_nodes(store: Store, ids: Sequence[str]) -> list[int]:
    """The nodes with these ids, or with none given, three of middling degree."""
    if not ids:
        nodes = store.members(TRAIN) if len(store.members(TRAIN)) else np.arange(store.num_nodes)
        return nodes[np.argsort(np.abs(store.adjacency.degree[-1, nodes] - 7), kind="stable")[:3]].tolist()
    return nodes_with_ids(store, ids).tolist()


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
    with drawing(picture := Picture(), 3.2, width=3.2) as (axes,):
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
        for (node, place), group in zip(places.items(), groups):
            colour = MUTED if group < 0 else palette(group % 20)
            axes.scatter(
                place.real,
                place.imag,
                220 if node == centre else 80 if node in first else 36,
                color=colour,
                edgecolors="black",
                linewidths=0.5,
                zorder=2,
            )
        for node in first:
            axes.annotate(
                short(store.ids[node].as_py()),
                (places[node].real, places[node].imag),
                (0, 7),
                textcoords="offset points",
                ha="center",
                size=6,
                bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.4},
            )
        axes.set(xlim=(-2.1, 2.1), ylim=(-2.1, 2.1), aspect="equal")
        axes.axis("off")
    return picture
