"""Features whose tie to the class differs by region, though the regions' class shares may be equal."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.invariance.anova import unstable_features
from inl_scale.invariance.linear_clusters import fit_linear_clusters
from inl_scale.invariance.seeds import Seeds
from inl_scale.methods.context import Context
from inl_scale.methods.environments import known_environments

FEWEST_NODES = 500
REGIONS = 5
MOST_KNOWN = 32
MOST_NAMED = 20


def _class_directions(seeds: Seeds) -> np.ndarray:
    """Those in which the classes' means differ most. Clusters that read them are topics, and not regions."""
    sums = seeds.total(lambda _, x, y: x.T @ y - np.outer(seeds.mean, y.sum(axis=0)))
    return np.linalg.svd(sums, full_matrices=False)[0][:, : min(sums.shape[1] - 1, len(sums) // 4)]


def regions_of(context: Context) -> np.ndarray | None:
    """Each training node's `env`, or else its cluster by modularity. Here its neighbours do help."""
    known = known_environments(context.domains)
    if len(context.nodes) < FEWEST_NODES or (known is None and not context.view.num_entries):
        return None
    if known is not None and known.max() < MOST_KNOWN:
        return known
    hops = min(2, len(context.config.fanout))
    clusters = fit_linear_clusters(context.seeds, REGIONS, hops, blind_to=_class_directions(context.seeds))
    return clusters.assign(context.seeds, np.arange(len(context.nodes)))


def unstable_in(context: Context, table: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """A mask of the inputs, and findings that name them."""
    unstable = context.group.share_object(unstable_features(context.seeds, table, int(table.max()) + 1))
    names = context.view.schema.input_names
    named = [names[index] for index in np.flatnonzero(unstable)[:MOST_NAMED]]
    return unstable, {"unstable_features": named, "unstable_count": int(unstable.sum())}
