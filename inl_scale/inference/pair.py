"""A run's two models, and the choice between them for each group of nodes. No label takes part in that choice."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import CPU
from inl_scale.inference.evidence import Contrasts, ShareLeft, logits_of
from inl_scale.invariance.detector import LinearAssignment
from inl_scale.models.backbone import State
from inl_scale.models.model import Model, Record
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import at_most
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import as_matrix
from inl_scale.tasks.table import has_label
from inl_scale.utils.tensor_file import prefixed

ORDINARY = "ordinary"
ROBUST = "robust"
UNLABELLED = "unlabelled nodes"  # a group beside the test sets
TESTED_NODES = 4096
MOST_REMEMBERED = 16


def group_masks(store: Store, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Return which of `nodes` lie in each test set, and which in no split and have no label."""
    masks = {name: store.are_in(name, nodes) for name in store.test_sets}
    return masks | {UNLABELLED: (store.split_numbers[nodes] < 0) & ~has_label(store.labels[nodes])}


def environments_of(
    evaluator: Any, robust: Predictor, assignment: LinearAssignment | None, split: str | None, nodes: np.ndarray
) -> np.ndarray:
    """Return the name of each node's environment, or an empty one where the data lacks it."""
    store = evaluator.store
    if assignment:
        view = evaluator.view_for(robust, split)
        return assignment(as_matrix(view.features(torch.as_tensor(nodes, device=view.device)))).astype(str)
    if store.domains is None:
        return np.full(len(nodes), "")
    return np.array([*store.manifest.domains, ""])[store.domains[nodes]]


def logits_without_labels(evaluator: Any, robust: Predictor, split: str | None, nodes: np.ndarray) -> np.ndarray:
    """Hide the known labels, since validation has more of them nearby than new data, which would look like a shift."""
    predictions = replace(evaluator, hides_labels=True).rows(robust, split, nodes)[0]
    return logits_of(robust.schema.task, predictions.double().cpu().numpy())


@dataclass
class ModelPair:
    """An ordinary model, which may use a shortcut, and a robust one, which does not.

    `choose` sets `robust_groups` for some data. All other nodes get the ordinary model.
    """

    ordinary: Model
    robust: Predictor
    contrasts: Contrasts
    assignment: LinearAssignment | None
    robust_groups: list[str] = field(default_factory=list)
    choices: dict[str, dict[str, Any]] = field(default_factory=dict)
    remembered: dict[object, dict[str, dict[str, Any]]] = field(default_factory=dict)  # by store, for a serving process

    @property
    def schema(self) -> Schema:
        return self.ordinary.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self.ordinary.schema = schema

    @property
    def reads_labels(self) -> bool:
        return self.ordinary.reads_labels or self.robust.reads_labels

    @property
    def description(self) -> str:
        return f"{self.ordinary.description}, beside a robust model"

    @property
    def hops_needed(self) -> int | None:
        radii = (self.ordinary.hops_needed, self.robust.hops_needed)
        return None if None in radii else max(each or 0 for each in radii)

    @property
    def network(self) -> Any:
        return self.ordinary.network

    def share_left(self, evaluator: Any, group: str, nodes: np.ndarray) -> ShareLeft | None:
        split = None if group == UNLABELLED else group
        environments = environments_of(evaluator, self.robust, self.assignment, split, nodes)
        return self.contrasts.share_left(logits_without_labels(evaluator, self.robust, split, nodes), environments)

    def choose(self, evaluator: Any) -> dict[str, dict[str, Any]]:
        """Test a fixed sample of each group of the evaluator's store. Return each one's model and share left."""
        key = (evaluator.store.fingerprint, evaluator.fanout)
        if key not in self.remembered:
            if len(self.remembered) >= MOST_REMEMBERED:
                self.remembered.clear()
            self.remembered[key] = self._tested(evaluator)
        self.choices = self.remembered[key]
        self.robust_groups = [group for group, choice in self.choices.items() if choice["model"] == ROBUST]
        return self.choices

    def _tested(self, evaluator: Any) -> dict[str, dict[str, Any]]:
        store = evaluator.store
        choices = {}
        for group, mask in group_masks(store, np.arange(store.num_nodes)).items():
            if len(nodes := at_most(store.asked_for(np.flatnonzero(mask)), TESTED_NODES)):
                left = evaluator.group.share_object(self.share_left(evaluator, group, nodes))
                model = ROBUST if left and left.is_broken else ORDINARY
                choices[group] = {"model": model, "share_left": left and left.share, "error": left and left.error}
        return choices

    def by_model(self, store: Store, nodes: np.ndarray) -> list[tuple[Model, np.ndarray]]:
        masks = group_masks(store, nodes)
        is_robust = np.any([np.zeros(len(nodes), bool), *(masks[group] for group in self.robust_groups)], axis=0)
        parts: list[tuple[Model, np.ndarray]] = [(self.ordinary, ~is_robust), (self.robust, is_robust)]
        return [part for part in parts if part[1].any()] or parts[:1]

    def rows(self, evaluator: Any, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        parts = self.by_model(evaluator.store, nodes)
        if len(parts) == 1:
            return evaluator.rows(parts[0][0], split, nodes, embeddings)
        tables: State = ()
        for model, mask in parts:
            own = evaluator.rows(model, split, nodes[mask], embeddings)
            tables = tables or tuple(scratch((len(nodes), each.shape[1]), each.dtype, CPU) for each in own)
            for table, rows in zip(tables, own):
                table[mask] = rows.to(table)
        return tables

    def to_record(self) -> tuple[dict[str, Tensor], Record]:
        tensors: dict[str, Tensor] = {}
        record: Record = {"schema": self.schema.model_dump(), "pair": {}, "contrasts": self.contrasts.model_dump()}
        for name, model in ((ORDINARY, self.ordinary), (ROBUST, self.robust)):
            own_tensors, record["pair"][name] = model.to_record()
            tensors |= prefixed(own_tensors, f"{name}.")
        if self.assignment:
            tensors |= {f"assignment.{name}": torch.from_numpy(each) for name, each in vars(self.assignment).items()}
        return tensors, record | {"robust_groups": self.robust_groups}


def by_model(model: Model, store: Store, nodes: np.ndarray) -> list[tuple[Model, np.ndarray]]:
    """Return each model that predicts some of `nodes`, with a mask of those. Each has thresholds of its own."""
    return model.by_model(store, nodes) if isinstance(model, ModelPair) else [(model, np.ones(len(nodes), bool))]


def both_of(model: Model) -> list[Model]:
    return [model.ordinary, model.robust] if isinstance(model, ModelPair) else [model]


def with_choices(model: Model, evaluator: Any) -> tuple[Model, dict[str, dict[str, Any]]]:
    """Return a copy of a pair that has chosen for the evaluator's store, and its choices. A saved file holds none."""
    if not isinstance(model, ModelPair):
        return model, {}
    chosen = replace(model)
    return chosen, chosen.choose(evaluator)


def describe_choices(choices: dict[str, dict[str, Any]]) -> str:
    """Say in one line which model each group gets, and why."""
    clauses = []
    for group, choice in choices.items():
        why = "there is too little evidence to tell whether the shortcut holds"
        if choice["share_left"] is not None:
            state = "the shortcut has broken" if choice["model"] == ROBUST else "the shortcut has not clearly broken"
            why = f"{state} ({choice['share_left']:.0%} ± {choice['error']:.0%} of it is left)"
        name = f"the {group}" if group == UNLABELLED else f"'{group}'"
        clauses.append(f"the {choice['model']} model for {name}, since {why}")
    used = "; ".join(clauses) or "the ordinary model, since all the nodes are of training or validation"
    return f"Using {used}. --shortcuts keep or --shortcuts remove pins the choice."
