"""Predictions of a network on linked tables: sampled as in training, with one key for all."""

from __future__ import annotations

import copy

import numpy as np
import torch

from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.loader.linked.trees import Trees
from inl_scale.loader.plan import cut
from inl_scale.models.backbone import State
from inl_scale.models.linked import LinkedPredictor
from inl_scale.ops.collectives import Group

SEEDS_AT_ONCE = 512


class LinkedInference:
    def __init__(self, store: Store, view: View, model: LinkedPredictor, fanout: tuple[int, ...], group: Group) -> None:
        self.model = copy.deepcopy(model, {id(model.schema): model.schema}).to(group.device).eval()
        self.group = group
        self.reader = model.tree_reader(store, view, group.device, fanout)

    @torch.no_grad()
    def of_batch(self, batch: Trees) -> State:
        h = self.model.embed(batch)
        return self.model.schema.task.predictions(self.model.classify(h)), h

    def batch_of(self, nodes: np.ndarray) -> Trees:
        return self.reader.trees(torch.as_tensor(nodes), self.reader.sample(nodes, 0))

    def rows(self, nodes: np.ndarray, embeddings: bool) -> State:
        empty = self.of_batch(self.batch_of(nodes[:0]))[: 1 + embeddings]
        tables = [each.new_zeros(len(nodes), each.shape[1]) for each in empty]
        pieces = cut(np.arange(len(nodes)), SEEDS_AT_ONCE)
        for piece in pieces[self.group.rank :: self.group.size]:
            for table, own in zip(tables, self.of_batch(self.batch_of(nodes[piece]))):
                table[piece[0] : piece[-1] + 1] = own
        return tuple(map(self.group.sum_, tables))
