"""A model's predictions and scores on a store, each split on the graph that it may see."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from inl_scale.errors import InputError
from inl_scale.graph.store import Store
from inl_scale.graph.view import View, home_for
from inl_scale.inference.domains import DomainStandardiser
from inl_scale.inference.layerwise import Layerwise
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.tasks.noise import against_chance


def open_view(store: Store, model: Predictor, tier: int, group: Group, resident: bool | None) -> View:
    node_bytes = 16 * model.architecture.hidden + 8 * len(model.schema.task.classes) + 2048
    return View(store, model.schema, tier, model.dtype, home_for(store, group.device, resident, node_bytes))


@dataclass
class Evaluator:
    store: Store
    group: Group = field(default_factory=Group)
    transductive: bool = False
    standardize_domains: bool = False
    resident: bool | None = None
    _view: View | None = None  # the last one, which validation reuses
    _summaries: tuple[torch.Tensor | None, torch.Tensor] | None = None  # a projection, and its table on that view

    def at(self, model: Predictor, tier: int) -> Layerwise:
        view = self._view_for(model, tier)
        return Layerwise(model, view, self._summaries_for(model, view), self.group)

    def _view_for(self, model: Predictor, tier: int) -> View:
        view = self._view
        if view and (view.tier, view.dtype) == (tier, model.dtype) and view.schema.reads_like(model.schema):
            return view
        self._view = None  # freed before the next is made
        self._summaries = None
        self._view = view = open_view(self.store, model, tier, self.group, self.resident)
        if self.standardize_domains:
            view.features = DomainStandardiser(view.reader, self.store, model.schema, tier)
        return view

    def _summaries_for(self, model: Predictor, view: View) -> torch.Tensor | None:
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

    def predictions(self, model: Predictor, split: str) -> np.ndarray:
        """Of the split's labelled nodes."""
        exact = self.at(model, self.store.tier_of(split, self.transductive))
        nodes = torch.as_tensor(self.store.labelled(split), device=exact.view.device)
        return exact.predict(nodes)[0][nodes].cpu().numpy()

    def results(self, model: Predictor) -> dict[str, Any]:
        """The metric and its score on every split that has labels."""
        schema = model.schema
        store = self.store
        splits = [name for name in store.manifest.splits if len(store.labelled(name))]
        if not splits:
            raise InputError(f"{store.name} has no labelled node in any split: use `inl-scale predict` on it")
        task = schema.task
        result: dict[str, Any] = {"metric": task.metric, "scores": {}, "chance": {}, "no_better_than_chance": []}
        for split in splits:
            targets = schema.targets(store, store.labelled(split))
            predictions = self.predictions(model, split)
            result["scores"][split] = task.score(predictions, targets)
            result["chance"][split], is_better = against_chance(task, predictions, targets)
            if not is_better:
                result["no_better_than_chance"].append(split)
            if task.metric == "f1":
                result.setdefault("macro-f1", {})[split] = task.score(predictions, targets, metric="macro-f1")
        return result
