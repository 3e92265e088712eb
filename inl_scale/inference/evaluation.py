"""A model's predictions and scores on a store, each split on the graph that it may see."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.kinds import store_kind
from inl_scale.graph.known_labels import HOPS, KnownLabels, may_be_inputs
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.graph.view import View, home_for
from inl_scale.inference.domains import DomainStandardiser
from inl_scale.inference.pair import by_model
from inl_scale.inference.saved import SavedModel
from inl_scale.inference.subgraph import Subgraph, in_pieces
from inl_scale.models.backbone import State
from inl_scale.models.model import LocalModel, Model
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most
from inl_scale.ops.layers import bfloat16_products, numpy_products
from inl_scale.ops.memory import scratch
from inl_scale.tasks.noise import against_chance
from inl_scale.utils.errors import InputError

LARGE_GRAPH = 2_000_000  # nodes; the training score of a larger one is taken on a sample
SCORED_TRAINING_NODES = 20_000


def open_view(store: Store, model: LocalModel, tier: int, group: Group, resident: bool | None) -> View:
    node_bytes = 16 * model.row_width + 8 * len(model.schema.task.classes) + 2048
    return View(store, model.schema, tier, model.dtype, home_for(store, group, resident, node_bytes))


@dataclass
class Evaluator:
    """A split of None stands for the whole graph. With no `fanout`, every neighbour counts."""

    store: Store
    group: Group = field(default_factory=Group)
    transductive: bool = False
    standardize_domains: bool = False
    resident: bool | None = None
    fanout: tuple[int, ...] = ()
    precision: str = "full"
    hides_labels: bool = False  # so that every node is predicted as if no label were known
    _view: View | None = field(default=None, init=False)  # the last ones, which validation reuses
    _subgraph: tuple[object, Subgraph] | None = field(default=None, init=False)

    @classmethod
    def of(cls, saved: SavedModel, store: Store, group: Group, resident: bool | None = None) -> Evaluator:
        """Return an evaluator with the settings under which the model was validated."""
        return cls(
            store, group, saved.transductive, saved.standardize_domains, resident, saved.eval_fanout, saved.precision
        )

    def tier_for(self, split: str | None) -> int:
        return self.store.last_tier if not split else self.store.tier_of(split, self.transductive)

    def view_for(self, model: LocalModel, split: str | None) -> View:
        view = self._view
        tier = self.tier_for(split)
        if view and (view.tier, view.dtype) == (tier, model.dtype) and view.schema.reads_like(model.schema):
            return view
        self._view = None  # freed before the next is made
        self._subgraph = None
        self._view = view = open_view(self.store, model, tier, self.group, self.resident)
        if self.standardize_domains:
            view.features = DomainStandardiser(view.reader, self.store, model.schema, tier)
        return view

    def known_labels(self, view: View, split: str | None) -> KnownLabels:
        return KnownLabels.of(self.store, view, may_be_inputs(self.store, split)[: 0 if self.hides_labels else None])

    def over_subgraphs(
        self,
        model: LocalModel,
        split: str | None,
        nodes: np.ndarray,
        compute: Callable[[Subgraph], State],
        with_labels: bool = False,
    ) -> State:
        """The rows that `compute` gives, for all of `nodes`, on every worker."""
        view = self.view_for(model, split)
        hops = max(model.hops, model.label_hops, HOPS[-1] * with_labels)
        with_labels |= model.reads_labels
        fanout = model.fanout_on(view, self.fanout)
        if model.takes_whole_view(view):
            known = self.known_labels(view, split) if with_labels else None
            return compute(Subgraph(view, torch.as_tensor(nodes, device=view.device), known, self.group, fanout))
        asked = (split, fanout, hops, with_labels, type(model), model.label_hops, len(nodes), hash(nodes.tobytes()))
        if self._subgraph and self._subgraph[0] == asked:
            return compute(self._subgraph[1])
        self._subgraph = None
        known = self.known_labels(view, split) if with_labels else None
        pieces = in_pieces(view, nodes, hops, fanout)
        if len(pieces) == 1:  # the workers then share its chunks
            self._subgraph = asked, Subgraph.around(view, nodes, hops, known, self.group, fanout)
            return compute(self._subgraph[1])

        alone = self.group.alone()
        nothing = compute(Subgraph.around(view, nodes[:0], hops, known, alone, fanout))
        tables = tuple(scratch((len(nodes), *each.shape[1:]), each.dtype, each.device).zero_() for each in nothing)
        starts = np.cumsum([0, *map(len, pieces)])
        for number in range(self.group.rank, len(pieces), self.group.size):
            own = compute(Subgraph.around(view, pieces[number], hops, known, alone, fanout))
            for table, rows in zip(tables, own):
                table[starts[number] : starts[number + 1]] = rows
        return tuple(map(self.group.sum_, tables))

    def attached(self, model: LocalModel, split: str | None, nodes: np.ndarray) -> Tensor:
        """Mark the `nodes` that have known labels within reach."""

        def reach(subgraph: Subgraph) -> State:
            assert subgraph.known
            return (subgraph.known.attached(subgraph.view, subgraph.group)[subgraph.wanted].int(),)

        return self.over_subgraphs(model, split, nodes, reach, with_labels=True)[0].bool().cpu()

    @torch.no_grad()
    def rows(self, model: Model, split: str | None, nodes: np.ndarray, embeddings: bool = False) -> State:
        """Predict `nodes` from what `split` may see. A table of embeddings follows if it is asked for."""
        with numpy_products(), bfloat16_products(self.precision == "bfloat16"):
            return model.rows(self, split, nodes, embeddings)

    def local_rows(self, model: LocalModel, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        return self.over_subgraphs(model, split, nodes, lambda subgraph: subgraph.predict(model, embeddings))

    def predictions(self, model: Model, split: str) -> np.ndarray:
        """Return the predictions for a split's labelled nodes."""
        return self.rows(model, split, self.store.labelled(split))[0].cpu().numpy()

    def _scored_nodes(self, split: str) -> np.ndarray:
        nodes = self.store.labelled(split)
        is_sampled = split == TRAIN and self.store.num_nodes > LARGE_GRAPH
        return at_most(nodes, SCORED_TRAINING_NODES) if is_sampled else nodes

    def _predictions_by_split(self, model: Model, scored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Test sets that see the same graph are predicted together."""
        together: dict[object, list[str]] = {}
        for split in scored:
            together.setdefault(self.tier_for(split) if split in self.store.test_sets else split, []).append(split)
        found: dict[str, np.ndarray] = {}
        for names in together.values():
            nodes = np.sort(np.concatenate([scored[name] for name in names]))
            rows = self.rows(model, names[0], nodes)[0].cpu().numpy()
            found |= {name: rows[np.searchsorted(nodes, scored[name])] for name in names}
        return found

    def results(
        self, model: Model, only: Collection[str] | None = None, known: dict[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        """Return the metric, and its score on every split that has labels. Some splits' predictions may be `known`."""
        known = known or {}
        schema = model.schema
        store = self.store
        scored = {name: self._scored_nodes(name) for name in store.manifest.splits if only is None or name in only}
        scored = {name: nodes for name, nodes in scored.items() if len(nodes)}
        if not scored:
            raise InputError(f"{store.name} has no labelled node in any split: use `inl-scale predict` on it")
        task = schema.task
        result: dict[str, Any] = {"metric": task.metric, "scores": {}, "chance": {}, "no_better_than_chance": []}
        by_split = known | self._predictions_by_split(
            model, {name: own for name, own in scored.items() if name not in known}
        )
        for split, nodes in scored.items():
            task = by_model(model, store, nodes)[0][0].schema.task
            targets = schema.targets(store, nodes)
            predictions = by_split[split]
            result["scores"][split] = task.score(predictions, targets)
            result["chance"][split], is_better = against_chance(task, predictions, targets)
            if not is_better:
                result["no_better_than_chance"].append(split)
            if task.metric == "f1":
                result.setdefault("macro-f1", {})[split] = task.score(predictions, targets, metric="macro-f1")
            if only is None and split != TRAIN and store.extension:
                for name, score in store_kind().more_scores(self, model, split).items():
                    result.setdefault(name, {})[split] = score
        return result | schema.task.decision_rule()
