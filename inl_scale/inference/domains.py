"""Matching each domain's features to the training nodes' mean and deviation, at prediction time."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.features import dense
from inl_scale.graph.view import View

FEWEST_NODES = 30  # a smaller domain's moments are too noisy to correct by


class DomainStandardiser:
    """Stands in for a view's feature reader. A domain is a known `env`, or else a tier and split.

    It reads the features of the nodes being scored, though never their labels.
    """

    def __init__(self, view: View) -> None:
        store, count = view.store, view.num_nodes
        if "domain" in store:
            names = store["domain"][:count]
        else:
            tier = np.searchsorted(store.manifest.tier_sizes, np.arange(count), side="right")
            # Late context nodes belong to the test graph, so with one test set the tier says it all.
            names = tier * 1000 + (store["split"][:count] + 1) * (tier > 0) * (len(store.test_sets) > 1)
        self.read = view.features
        self.domain = torch.as_tensor(np.unique(names, return_inverse=True)[1], device=view.device)
        sizes = self.domain.bincount()[:, None]
        sums = torch.zeros(2, len(sizes), len(view.schema.features), dtype=torch.float64, device=view.device)
        for chunk in view.all_nodes().split(2048):
            x = dense(self.read(chunk)).double()
            sums.index_add_(1, self.domain[chunk], torch.stack([x, x * x]))
        mean, square = sums / sizes
        deviation = (square - mean**2).clamp(min=0).sqrt()
        usable = sizes >= FEWEST_NODES
        gain = torch.where(usable & (deviation > 1e-6), mean.new_tensor(view.schema.deviation) / deviation, 1)
        self.gain = gain.to(view.dtype)
        self.offset = torch.where(usable, mean.new_tensor(view.schema.mean) - gain * mean, 0).to(view.dtype)

    def __call__(self, nodes: Tensor) -> Tensor:
        domain = self.domain[nodes]
        return torch.addcmul(self.offset[domain], self.gain[domain], dense(self.read(nodes)))
