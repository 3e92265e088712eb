"""Predicting some nodes again and again, each time with something left out. It works alike for every kind of model."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.excerpt import Excerpt, excerpt_around
from inl_scale.graph.features import Rows, SparseRows, dense
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.linked import LinkedInference
from inl_scale.inference.scene import Scene
from inl_scale.models.blend import AnyModel, Blend
from inl_scale.models.linked import LinkedPredictor
from inl_scale.models.predictor import Predictor
from inl_scale.models.tabular import TabularModel
from inl_scale.sampling.known_labels import HOPS
from inl_scale.sampling.linked_batch import Branch
from inl_scale.sampling.temporal import Route

MOST_EXACT_NODES = 2000  # larger surroundings are sampled


@dataclass
class Omission:
    """A feature that is left out reads as 0 after scaling: training's mean, or no category or word."""

    features: np.ndarray = field(default_factory=lambda: np.arange(0))  # positions in the schema
    column: str = ""  # its name, by which a network on linked tables finds it
    everywhere: bool = False  # or only in the first node
    neighbour: object = None  # of the first node, as `Probe.neighbours` gives it
    all_edges: bool = False


def _scaled(x: Rows, kept_inputs: Tensor, affected_rows: Tensor) -> Rows:
    if isinstance(x, SparseRows):
        return SparseRows(x.pattern, x.values * (kept_inputs[x.pattern.col] | ~affected_rows[x.pattern.row]))
    return x * (kept_inputs | ~affected_rows[:, None])


class _GraphProbe:
    def __init__(
        self,
        evaluator: Evaluator,
        model: Predictor | TabularModel,
        split: str | None,
        nodes: np.ndarray,
        fanout: tuple[int, ...],
    ) -> None:
        view = evaluator.view_for(model, split)
        hops = max(model.hops, HOPS[-1] * model.reads_labels)
        wanted = torch.as_tensor(nodes, device=view.device)
        excerpt = excerpt_around(view, wanted, [-1] * hops, MOST_EXACT_NODES) or excerpt_around(
            view, wanted, fanout[:hops]
        )
        assert excerpt
        self.model = model
        self.excerpt = excerpt
        self.members = excerpt.members.cpu().numpy()
        known = evaluator.known_labels(view, split).among(self.members) if model.reads_labels else None
        self.scene = Scene(excerpt, torch.arange(len(nodes), device=view.device), known, evaluator.group)
        self.inputs = np.array(model.schema.inputs)

    def neighbours(self) -> list[object]:
        return list(self.members[self.excerpt.incoming(self.scene.wanted[:1])[1].cpu().numpy()])

    def _without(self, omission: Omission) -> Excerpt:
        excerpt = self.excerpt
        view = copy.copy(excerpt)
        kept = torch.as_tensor(~np.isin(self.inputs, omission.features), device=view.device)
        view.features = lambda nodes: _scaled(excerpt.features(nodes), kept, (nodes == 0) | omission.everywhere)
        if omission.all_edges or omission.neighbour is not None:
            target, source, _ = excerpt.incoming(excerpt.all_nodes())
            is_neighbour = torch.as_tensor(self.members == omission.neighbour, device=view.device)
            is_cut = (is_neighbour[source] & (target == 0)) | (is_neighbour[target] & (source == 0))
            view.cut(is_cut | omission.all_edges)
        return view

    def predict(self, omission: Omission) -> Tensor:
        scene = replace(self.scene, view=self._without(omission))
        if not omission.all_edges and omission.neighbour is None:
            scene.label_inputs = self.scene.labels(self.model)
        return scene.predict(self.model)[0]


class _LinkedProbe:
    def __init__(self, evaluator: Evaluator, model: LinkedPredictor, split: str | None, nodes: np.ndarray) -> None:
        view = evaluator.view_for(model, split)
        self.model = model
        self.inference = LinkedInference(evaluator.store, view, model, evaluator.fanout, evaluator.group)
        self.batch = self.inference.batch_of(nodes)

    def neighbours(self) -> list[object]:
        pairs = zip(self.model.routes, self.batch.branches)
        return [(route.table, row) for route, branch in pairs if route.hops == 1 for row in branch.rows[::-1]]

    def _without(self, omission: Omission, route: Route, branch: Branch) -> Branch:
        assert self.model.schema.linked
        device = branch.weight.device
        if columns := self.model.schema.linked.columns.get(route.table):
            names = np.array([f"{route.path}.{name}" for name in columns.features.columns])[columns.inputs]
            kept = torch.as_tensor(names != omission.column, device=device)
            if not kept.all():  # to the mean, since a network never saw every row lack a category
                x = dense(branch.x)
                branch = replace(branch, x=torch.where(kept, x, x.new_tensor(columns.scaling.mean)))
        is_cut = [omission.all_edges or (route.table, row) == omission.neighbour for row in branch.rows]
        if route.hops == 1 and any(is_cut):
            branch = replace(branch, weight=branch.weight * ~torch.tensor(is_cut, device=device))
        return branch

    def predict(self, omission: Omission) -> Tensor:
        branches = [self._without(omission, *each) for each in zip(self.model.routes, self.batch.branches)]
        return self.inference.of_batch(replace(self.batch, branches=branches))[0]


class Probe:
    """Where the surroundings are large, they are cut to `fanout`, and so are not quite those of `predict`."""

    def __init__(
        self, evaluator: Evaluator, model: AnyModel, split: str | None, nodes: np.ndarray, fanout: tuple[int, ...]
    ) -> None:
        models = model.models if isinstance(model, Blend) else [model]
        weights = (
            evaluator.member_weights(model, split, nodes) if isinstance(model, Blend) else torch.ones(1, len(nodes))
        )
        self.model = model
        self.weights = weights[weights.any(dim=1)]
        self.probes = [
            _LinkedProbe(evaluator, each, split, nodes)
            if isinstance(each, LinkedPredictor)
            else _GraphProbe(evaluator, each, split, nodes, fanout)
            for each, own in zip(models, weights)
            if own.any()
        ]

    def neighbours(self) -> list[object]:
        """Of the first node: their numbers, or in linked tables, their tables and rows."""
        return list(dict.fromkeys(each for probe in self.probes for each in probe.neighbours()))

    @torch.no_grad()
    def predict(self, omission: Omission) -> np.ndarray:
        each = torch.stack([probe.predict(omission).double().cpu() for probe in self.probes])
        mean = (self.weights[:, :, None] * each).sum(dim=0)
        return (self.model.schema.task.recalibrate(mean) if isinstance(self.model, Blend) else mean).numpy()
