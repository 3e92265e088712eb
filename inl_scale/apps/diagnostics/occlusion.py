"""Predicting some nodes again and again, each time with something left out. It works alike for every kind of model."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from inl_scale.apps.auto.blend import Blend
from inl_scale.apps.diagnostics.omission import Omission, redrawn
from inl_scale.apps.relational.network import LinkedPredictor
from inl_scale.apps.relational.occlusion import TreeOcclusion
from inl_scale.graph.k_hop import KHopGraph, k_hop_graph
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import by_model
from inl_scale.inference.subgraph import Subgraph
from inl_scale.models.ensemble import Ensemble
from inl_scale.models.model import LocalModel, Model
from inl_scale.ops.sparse import Rows, SparseRows

MOST_EXACT_NODES = 2000  # larger surroundings are sampled
MOST_SAMPLED_NODES = 20_000  # past that, the furthest hops follow one neighbour each


def _scaled(x: Rows, kept_inputs: Tensor, affected_rows: Tensor) -> Rows:
    if isinstance(x, SparseRows):
        return SparseRows(x.pattern, x.values * (kept_inputs[x.pattern.col] | ~affected_rows[x.pattern.row]))
    return x * (kept_inputs | ~affected_rows[:, None])


def _surroundings(view: View, nodes: Tensor, hops: int, fanout: tuple[int, ...]) -> KHopGraph:
    """They reach every hop that the model reads."""
    near = list(fanout[:hops])
    further = hops - len(near)
    k_hop = (
        k_hop_graph(view, nodes, [-1] * hops, MOST_EXACT_NODES)
        or k_hop_graph(view, nodes, near + near[-1:] * further, MOST_SAMPLED_NODES)
        or k_hop_graph(view, nodes, near + [1] * further)
    )
    assert k_hop
    return k_hop


class _GraphOcclusion:
    def __init__(
        self, evaluator: Evaluator, model: LocalModel, split: str | None, nodes: np.ndarray, fanout: tuple[int, ...]
    ) -> None:
        view = evaluator.view_for(model, split)
        hops = max(model.hops, model.label_hops)
        wanted = torch.as_tensor(nodes, device=view.device)
        k_hop = _surroundings(view, wanted, hops, fanout)
        self.model = model
        self.k_hop = k_hop
        self.members = k_hop.members.cpu().numpy()
        known = evaluator.known_labels(view, split).among(self.members) if model.reads_labels else None
        self.subgraph = Subgraph(k_hop, torch.arange(len(nodes), device=view.device), known, evaluator.group)
        self.inputs = np.array(model.schema.inputs)

    def neighbours(self) -> list[object]:
        return list(self.members[self.k_hop.incoming(self.subgraph.wanted[:1])[1].cpu().numpy()])

    def _without(self, omission: Omission) -> KHopGraph:
        k_hop = self.k_hop
        view = copy.copy(k_hop)
        kept = torch.as_tensor(~np.isin(self.inputs, omission.features), device=view.device)
        view.features = lambda nodes: _scaled(k_hop.features(nodes), kept, (nodes == 0) | omission.everywhere)
        if omission.is_redrawn:
            inputs = np.flatnonzero(np.isin(self.inputs, omission.features))
            view.features = lambda nodes: redrawn(k_hop.features(nodes), inputs, self.model.schema, nodes.cpu().numpy())
        if omission.all_edges or omission.neighbour is not None:
            target, source, _ = k_hop.incoming(k_hop.all_nodes())
            is_neighbour = torch.as_tensor(self.members == omission.neighbour, device=view.device)
            is_cut = (is_neighbour[source] & (target == 0)) | (is_neighbour[target] & (source == 0))
            view.cut(is_cut | omission.all_edges)
        return view

    def predict(self, omissions: list[Omission]) -> Tensor:
        return torch.stack([self._predict(omission) for omission in omissions])

    def _predict(self, omission: Omission) -> Tensor:
        subgraph = replace(self.subgraph, view=self._without(omission))
        if not omission.all_edges and omission.neighbour is None:
            subgraph.label_inputs = self.subgraph.labels(self.model)
        if isinstance(self.model, Ensemble) and self.model.statistics and (rows := subgraph.labels(self.model)):
            columns = {self.model.schema.features.columns[position] for position in omission.features}
            subgraph.label_inputs = self.model.without_statistics(rows, columns)
        return subgraph.predict(self.model)[0]


class Occlusion:
    """Where the surroundings are large, they are cut to `fanout`, and so are not quite those of `predict`."""

    def __init__(
        self, evaluator: Evaluator, model: Model, split: str | None, nodes: np.ndarray, fanout: tuple[int, ...]
    ) -> None:
        model = by_model(model, evaluator.store, nodes[:1])[0][0]
        models = model.models if isinstance(model, Blend) else [cast(LocalModel, model)]
        weights = (
            model.member_weights(evaluator, split, nodes) if isinstance(model, Blend) else torch.ones(1, len(nodes))
        )
        self.model = model
        self.weights = weights[weights.any(dim=1)]
        self.occlusions = [
            TreeOcclusion(evaluator, each, split, nodes)
            if isinstance(each, LinkedPredictor)
            else _GraphOcclusion(evaluator, each, split, nodes, fanout)
            for each, own in zip(models, weights)
            if own.any()
        ]

    def neighbours(self) -> list[object]:
        """Of the first node: their numbers, or in linked tables, their tables and rows."""
        return list(dict.fromkeys(each for occlusion in self.occlusions for each in occlusion.neighbours()))

    @torch.no_grad()
    def predict(self, omissions: list[Omission]) -> np.ndarray:
        """Return the predictions as [omissions, nodes, outputs]."""
        each = torch.stack([occlusion.predict(omissions).double().cpu() for occlusion in self.occlusions])
        mean = (self.weights[:, None, :, None] * each).sum(dim=0)
        if isinstance(self.model, Blend):
            mean = self.model.schema.task.recalibrate(mean.flatten(0, 1)).view_as(mean)
        return mean.numpy()
