"""`generate shift --regions`: a shortcut whose strength differs between regions that have equal label priors.

Each region is a copy of the base graph. A node is labelled in one of them alone, so no label is in two splits.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.datasets.catalog import ShiftOptions
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.ops.keys import stream

# Four regions to train on, one to validate and one to test.
STRENGTHS = np.array([1.0, 0.6, 0.3, 0.0, -0.2, -0.5])
LABELLED_SHARES = np.array([0.15, 0.15, 0.15, 0.15, 0.1, 0.3])
UNSTABLE = 8
HINTS = 8  # features that tell the region, and nothing of the class


def regions(options: ShiftOptions, real: np.ndarray, y: np.ndarray, adjacency: sp.csr_matrix, out: Path) -> Store:
    random = stream(options.seed, "regions")
    count = len(y)
    region = np.arange(len(STRENGTHS)).repeat(count)
    node = np.tile(np.arange(count), len(STRENGTHS))
    home = np.searchsorted(LABELLED_SHARES.cumsum(), random.permutation(count) / count, side="right")
    is_labelled = home[node] == region

    x = real[node]
    names = [f"real_{index}" for index in range(real.shape[1])]
    if options.signal != "none":
        strengths = (
            np.where(np.arange(len(STRENGTHS)) < 4, STRENGTHS, STRENGTHS[:4].mean()) if options.lasting else STRENGTHS
        )
        unstable = strengths[region, None] * random.normal(size=(y.max() + 1, UNSTABLE))[y[node]]
        hints = 0.7 * random.normal(size=(len(STRENGTHS), HINTS))[region]
        x = np.hstack([x, np.hstack([unstable, hints]) + random.normal(size=(len(node), UNSTABLE + HINTS))])
        names += [f"variant_{index}" for index in range(UNSTABLE)] + [f"hint_{index}" for index in range(HINTS)]

    roles = {TRAIN: region < 4, VALID: region == 4, "test": region == 5}
    splits = Splits.of({name: is_labelled & members for name, members in roles.items()}, len(x))
    splits.context_tier = (region - 3).clip(min=0)
    nodes = Nodes(
        ids=np.array([f"region-{where + 1}:{which}" for where, which in zip(region, node)]),
        splits=splits,
        x=x,
        features=Features.named(names),
        y=np.where(is_labelled, y[node], -1),
        classes=[str(each) for each in range(y.max() + 1)],
        true_environment=region,
        invariant_features=np.array([name.startswith("real") for name in names]),
        domain=region if options.reveal else None,
        domains=[f"region-{each + 1}" for each in range(len(STRENGTHS))] if options.reveal else (),
    )
    source, target = sp.triu(adjacency).nonzero()
    edges = [Edges(source + first, target + first) for first in range(0, len(x), count)]
    return write_store(out, nodes, edges, metric="accuracy")
