"""What a model keeps of each feature and edge, under the user's names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from inl_scale.graph.node_tables import block_of
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.models.predictor import Predictor
from inl_scale.models.query import Query
from inl_scale.ops.collectives import Group

BINS = 4000  # of edge weights: fine enough to give their ROC-AUC without holding them


def feature_invariance(schema: Schema, network: Predictor | None) -> np.ndarray:
    """0 for a feature that is switched off. A model with no feature mask has 1 for all others."""
    mask = network.feature_mask if network else None
    invariance = np.zeros(len(schema.features))
    invariance[schema.inputs] = 1 if mask is None else mask.invariance().detach().double().numpy()
    return invariance


class EdgeInvariance:
    """The weights of the whole graph's edges, a chunk at a time."""

    def __init__(self, saved: SavedModel, store: Store, device: torch.device) -> None:
        evaluator = Evaluator(store, Group(device=device), standardize_domains=saved.standardize_domains)
        self.store = store
        network = saved.model.network
        self.exact = None
        if network:
            self.exact = network.copy_on(device).layerwise(evaluator.view_for(network, None), Query(evaluator.group))
        self.view = self.exact.view if self.exact else View(store, saved.model.schema, store.last_tier, torch.float32)
        self.z = self.exact.mask_embeddings(self.view.all_nodes()) if self.exact else None

    def into(self, nodes: np.ndarray | Tensor) -> tuple[np.ndarray, ...]:
        """Sources, targets, entries and weights of the edges into `nodes`."""
        view = self.view
        nodes = torch.as_tensor(nodes, device=view.device)
        target, source, entries = view.incoming(nodes)
        block = block_of(view, nodes, target, source, entries)
        weight = self.exact.edge_weights(block, self.z) if self.exact else None
        weight = torch.ones_like(block.weight) if weight is None else weight
        return tuple(each.cpu().numpy() for each in (source, nodes[target], entries, weight))

    def stream(self, write: Callable[[pa.Table], None]) -> WeightHistogram:
        """Write each edge once."""
        store = self.store
        view = self.view
        counts = np.zeros((2, BINS), np.int64)
        for chunk in view.chunks(view.all_nodes()):
            source, target, entries, weight = self.into(chunk)
            once = slice(None) if store.manifest.directed else store.table_rows[source] < store.table_rows[target]
            source, target, entries, weight = (each[once] for each in (source, target, entries, weight))
            real = store.truth.invariant_edges[entries] if store.truth.invariant_edges is not None else True
            cells = real * BINS + (weight * BINS).astype(np.int64).clip(0, BINS - 1)
            counts += np.bincount(cells, minlength=2 * BINS).reshape(2, BINS)
            write(pa.table({"source": store.ids.take(source), "target": store.ids.take(target), "invariance": weight}))
        return WeightHistogram(counts)


@dataclass
class WeightHistogram:
    counts: np.ndarray  # [2, bins]: of the truly variant edges, and of the others

    def recovery(self) -> float | None:
        """ROC-AUC of the weights against the generator's truth, where it has both kinds of edge."""
        variant, real = self.counts
        if not variant.any() or not real.any():
            return None
        return float(real @ (variant.cumsum() - variant / 2) / (real.sum() * float(variant.sum())))

    def typical_cut(self) -> float:
        """Edges under this are drawn as variant: a half, or the median where a soft mask keeps nearly all above it."""
        shares = self.counts.sum(axis=0).cumsum() / max(1, self.counts.sum())
        median = float(np.searchsorted(shares, 0.5) / BINS)
        return 0.5 if 0.05 < shares[BINS // 2] < 0.95 or median > 0.99 else median
