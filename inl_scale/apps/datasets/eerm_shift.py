"""The `eerm-shift` generator (Wu et al., 2022): ten copies of a graph, whose spurious features are offset by copy."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.datasets.bases import base_graph, random_gnn
from inl_scale.apps.datasets.catalog import EermShiftOptions
from inl_scale.apps.datasets.graphs import Graph, as_domains
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.store import Store
from inl_scale.ops.keys import stream

CLASSES = SPURIOUS = 10
COPIES = (TRAIN, VALID, *(f"test-{index}" for index in range(1, 9)))


def eerm_shift(options: EermShiftOptions, out: Path) -> Store:
    base = base_graph(options, stream(options.seed, "base"), out)
    random = stream(options.seed, "eerm-shift")
    y = random_gnn(options.gnn, base, base.x, CLASSES, random).argmax(axis=1)
    spurious = random_gnn(options.gnn, base, np.eye(CLASSES)[y], SPURIOUS, random)
    offsets = options.offset * random.normal(size=(len(COPIES), SPURIOUS))
    graphs = {
        name: Graph(sp.hstack([sp.csr_matrix(base.x), spurious + offset], format="csr"), y, base.edges)
        for name, offset in zip(COPIES, offsets)
    }
    nodes, edges = as_domains(graphs, {}, [str(each) for each in range(CLASSES)])
    real = base.x.shape[1]
    names = [*(f"real_{index}" for index in range(real)), *(f"spurious_{index}" for index in range(SPURIOUS))]
    nodes.features = Features.named(names)
    nodes.invariant_features = np.arange(len(names)) < real
    return write_store(out, nodes, edges, metric="accuracy")
