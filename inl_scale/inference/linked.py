"""Predictions of a network on linked tables: sampled as in training, with one key for all."""

from __future__ import annotations

import copy

import numpy as np
import torch

from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.models.backbone import State
from inl_scale.models.linked import LinkedPredictor
from inl_scale.ops.collectives import Group
from inl_scale.sampling.linked_batch import LinkedBatch
from inl_scale.sampling.plan import MicroBatch, cut

SEEDS_AT_ONCE = 512


class LinkedInference:
    def __init__(self, store: Store, view: View, model: LinkedPredictor, fanout: tuple[int, ...], group: Group) -> None:
        from inl_scale.sampling.linked_loader import LinkedEgoGraphs  # PyG is slow to import

        spec = model.architecture
        self.model = copy.deepcopy(model, {id(model.schema): model.schema}).to(group.device).eval()
        self.group = group
        self.loader = LinkedEgoGraphs(store, view, spec.layers, fanout or spec.fanout, spec.latest, group)

    @torch.no_grad()
    def of_batch(self, batch: LinkedBatch) -> State:
        h = self.model.embed(batch)
        return self.model.schema.task.predictions(self.model.classify(h)), h

    def batch_of(self, nodes: np.ndarray) -> LinkedBatch:
        return self.loader.assemble(self.loader.sample(torch.as_tensor(nodes), 0))

    def rows(self, nodes: np.ndarray, embeddings: bool) -> State:
        empty = self.of_batch(self.batch_of(nodes[:0]))[: 1 + embeddings]
        tables = [each.new_zeros(len(nodes), each.shape[1]) for each in empty]
        pieces = cut(np.arange(len(nodes)), SEEDS_AT_ONCE)
        for position, batch in self.loader.own_batches([MicroBatch(nodes[piece], 0) for piece in pieces]):
            assert isinstance(batch, LinkedBatch)
            for table, own in zip(tables, self.of_batch(batch)):
                table[pieces[position][0] : pieces[position][-1] + 1] = own
        return tuple(map(self.group.sum_, tables))
