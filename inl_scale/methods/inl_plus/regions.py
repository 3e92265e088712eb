"""Features whose tie to the class differs by region, though the regions' class shares may be equal."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.invariance.anova import unstable_features
from inl_scale.invariance.modularity import ModularityEnvironments
from inl_scale.methods.context import Context
from inl_scale.methods.environments import known_environments
from inl_scale.ops.keys import key_of, seed_torch

FEWEST_NODES = 500
REGIONS = 5
MOST_KNOWN = 32
CLUSTER_STEPS = 40
MOST_NAMED = 20


def regions_of(context: Context) -> np.ndarray | None:
    """Each training node's `env`, or else its cluster by modularity. Here its neighbours do help."""
    known = known_environments(context.domains)
    if len(context.nodes) < FEWEST_NODES or (known is None and not context.view.num_entries):
        return None
    if known is not None and known.max() < MOST_KNOWN:
        return known
    schema = context.view.schema
    seed_torch(key_of(context.config.seed, "regions"), context.group.device)
    clustering = ModularityEnvironments(schema.width, REGIONS, layers=1, mean=schema.scaling.mean)
    return clustering.to(context.group.device, context.view.dtype).refresh(context.loader, None, CLUSTER_STEPS).numpy()


def unstable_in(context: Context, table: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """A mask of the inputs, and findings that name them."""
    unstable = context.group.share_object(unstable_features(context.seeds, table, int(table.max()) + 1))
    names = context.view.schema.input_names
    named = [names[index] for index in np.flatnonzero(unstable)[:MOST_NAMED]]
    return unstable, {"unstable_features": named, "unstable_count": int(unstable.sum())}
