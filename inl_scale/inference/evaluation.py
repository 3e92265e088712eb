"""A model's predictions and scores on a store, each split on the graph that it may see."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.graph.store import Store
from inl_scale.graph.view import CPU, View, home_for
from inl_scale.inference.domains import DomainStandardiser
from inl_scale.inference.layerwise import Layerwise
from inl_scale.models.backbone import State
from inl_scale.models.blend import AnyModel, Blend, network_in
from inl_scale.models.predictor import Predictor
from inl_scale.models.tabular import WIDEST, Summaries, TabularModel
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import scratch
from inl_scale.sampling.known_labels import KnownLabels, is_attached, may_be_inputs
from inl_scale.sampling.tables import map_nodes
from inl_scale.tasks.noise import against_chance


def open_view(store: Store, model: Predictor | TabularModel, tier: int, group: Group, resident: bool | None) -> View:
    hidden = model.architecture.hidden if isinstance(model, Predictor) else WIDEST
    node_bytes = 16 * hidden + 8 * len(model.schema.task.classes) + 2048
    return View(store, model.schema, tier, model.dtype, home_for(store, group.device, resident, node_bytes))


@dataclass
class Evaluator:
    store: Store
    group: Group = field(default_factory=Group)
    transductive: bool = False
    standardize_domains: bool = False
    resident: bool | None = None
    _view: View | None = None  # the last one, which validation reuses
    _summaries: tuple[Tensor | None, Tensor] | None = None  # a projection, and its table on that view
    _labels: tuple[np.ndarray, np.ndarray, Tensor] | None = None  # labelled nodes, wanted ones, and their table

    def at(self, model: Predictor, tier: int) -> Layerwise:
        view = self._view_for(model, tier)
        return Layerwise(model, view, self._summaries_for(model, view), self.group)

    def _view_for(self, model: Predictor | TabularModel, tier: int) -> View:
        view = self._view
        if view and (view.tier, view.dtype) == (tier, model.dtype) and view.schema.reads_like(model.schema):
            return view
        self._view = None  # freed before the next is made
        self._summaries = None
        self._labels = None
        self._view = view = open_view(self.store, model, tier, self.group, self.resident)
        if self.standardize_domains:
            view.features = DomainStandardiser(view.reader, self.store, model.schema, tier)
        return view

    def _summaries_for(self, model: Predictor, view: View) -> Tensor | None:
        """They depend on the model only through its projection."""
        if model.summariser is None:
            return None
        projection = model.summariser.projection
        if self._summaries:
            earlier, table = self._summaries
            if projection is None or (earlier is not None and torch.equal(earlier, projection.cpu())):
                return table
        table = model.summariser.table(view, self.group)
        self._summaries = None if projection is None else projection.to("cpu", copy=True), table
        return table

    def _tier_for(self, split: str | None) -> int:
        return self.store.last_tier if split is None else self.store.tier_of(split, self.transductive)

    def _labels_for(self, view: View, split: str | None, nodes: np.ndarray) -> Tensor:
        labelled = may_be_inputs(self.store, split)
        if not (self._labels and np.array_equal(self._labels[0], labelled) and np.array_equal(self._labels[1], nodes)):
            wanted = torch.as_tensor(nodes, device=view.device)
            self._labels = labelled, nodes, KnownLabels.of(self.store, view, labelled).inputs(view, wanted, self.group)
        return self._labels[2]

    def summaries(self, model: TabularModel, split: str | None, nodes: np.ndarray) -> Summaries:
        view = self._view_for(model, self._tier_for(split))
        labels = self._labels_for(view, split, nodes) if model.reads_labels else None
        return Summaries(view, model.narrower, labels, self.group)

    def attached(self, model: Predictor | TabularModel, split: str | None, nodes: np.ndarray) -> Tensor:
        """Which of `nodes` have known labels within reach."""
        view = self._view_for(model, self._tier_for(split))
        return is_attached(view, may_be_inputs(self.store, split), self.group)[nodes]

    @torch.no_grad()
    def tables(self, model: AnyModel, split: str | None, nodes: np.ndarray, embeddings: bool = False) -> State:
        """Predictions, and embeddings if asked for, with the rows of `nodes` filled from what `split` may see.

        With no split, that is the whole graph.
        """
        if isinstance(model, Blend):
            return self._blended(model, split, nodes, embeddings)
        view = self._view_for(model, self._tier_for(split))
        wanted = torch.as_tensor(nodes, device=view.device)
        if isinstance(model, Predictor):
            labels = self._labels_for(view, split, nodes) if model.reads_labels else None
            return self.at(model, view.tier).predict(wanted, embeddings, labels)
        summaries = self.summaries(model, split, nodes)
        task = model.schema.task
        return map_nodes(
            view, wanted, lambda chunk: (task.predictions(model.outputs(summaries.of(chunk))),), self.group
        )

    def _blended(self, blend: Blend, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        attached = torch.ones(len(nodes), dtype=torch.bool)
        if blend.reads_labels:
            attached = self.attached(blend.members[0].model, split, nodes).cpu()
        shape = (self.store.manifest.tier_sizes[self._tier_for(split)], len(blend.schema.task.classes))
        total = scratch(shape, torch.float64, CPU).zero_()
        for member in blend.members:
            weight = torch.tensor([member.apart, member.attached], dtype=total.dtype)[attached.long()]
            own = nodes[weight.numpy() > 0]
            if len(own):
                total[own] += weight[weight > 0, None] * self.tables(member.model, split, own)[0][own].cpu()
        network = network_in(blend)
        return (total, self.tables(network, split, nodes, True)[1]) if network and embeddings else (total,)

    def predictions(self, model: AnyModel, split: str) -> np.ndarray:
        """Of the split's labelled nodes."""
        nodes = self.store.labelled(split)
        return self.tables(model, split, nodes)[0][nodes].cpu().numpy()

    def _predictions_by_split(self, model: AnyModel, splits: list[str]) -> dict[str, np.ndarray]:
        """Test sets that see the same graph are predicted together."""
        together: dict[object, list[str]] = {}
        for split in splits:
            together.setdefault(self._tier_for(split) if split in self.store.test_sets else split, []).append(split)
        found = {}
        for names in together.values():
            labelled = {name: self.store.labelled(name) for name in names}
            table = self.tables(model, names[0], np.sort(np.concatenate(list(labelled.values()))))[0]
            found |= {name: table[nodes].cpu().numpy() for name, nodes in labelled.items()}
        return found

    def results(self, model: AnyModel, only: Collection[str] | None = None) -> dict[str, Any]:
        """The metric, and its score on every split that has labels."""
        schema = model.schema
        store = self.store
        splits = [name for name in store.manifest.splits if only is None or name in only]
        splits = [name for name in splits if len(store.labelled(name))]
        if not splits:
            raise InputError(f"{store.name} has no labelled node in any split: use `inl-scale predict` on it")
        task = schema.task
        result: dict[str, Any] = {"metric": task.metric, "scores": {}, "chance": {}, "no_better_than_chance": []}
        by_split = self._predictions_by_split(model, splits)
        for split in splits:
            targets = schema.targets(store, store.labelled(split))
            predictions = by_split[split]
            result["scores"][split] = task.score(predictions, targets)
            result["chance"][split], is_better = against_chance(task, predictions, targets)
            if not is_better:
                result["no_better_than_chance"].append(split)
            if task.metric == "f1":
                result.setdefault("macro-f1", {})[split] = task.score(predictions, targets, metric="macro-f1")
        return result
