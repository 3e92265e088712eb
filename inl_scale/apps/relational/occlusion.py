"""Leaving columns and rows out of the trees that a network on linked tables reads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from inl_scale.apps.diagnostics.omission import Omission, redrawn
from inl_scale.apps.relational.network import LinkedPredictor
from inl_scale.apps.relational.stores import linked_schema_of
from inl_scale.apps.relational.temporal import Route
from inl_scale.apps.relational.trees import AGE_WIDTH, Branch
from inl_scale.inference.evaluation import Evaluator
from inl_scale.ops.sparse import dense

TREES_AT_ONCE = 512


class TreeOcclusion:
    def __init__(self, evaluator: Evaluator, model: LinkedPredictor, split: str | None, nodes: np.ndarray) -> None:
        view = evaluator.view_for(model, split)
        self.model = model.copy_on(evaluator.group.device)
        self.reader = model.tree_reader(view, evaluator.group.device, evaluator.fanout)
        self.nodes = nodes
        self.batch = self.reader.trees_of(torch.as_tensor(nodes))

    def neighbours(self) -> list[object]:
        pairs = zip(self.model.routes, self.batch.branches)
        return [(route.table, row) for route, branch in pairs if route.hops == 1 for row in branch.rows[::-1]]

    def _without(self, omissions: list[Omission], route: Route, branch: Branch) -> Branch:
        """The batch has a copy of the nodes' trees for each omission."""
        columns = linked_schema_of(self.model.schema).columns.get(route.table)
        names = [f"{route.path}.{columns.features.columns[each]}" for each in columns.inputs] if columns else []
        copy_of = branch.seeds // len(self.nodes)
        for number, omission in enumerate(omissions):
            if columns and not omission.columns.isdisjoint(names):
                own = np.flatnonzero(copy_of == number)
                inputs = np.flatnonzero(np.isin(names, list(omission.columns)))
                x = dense(branch.x).clone()
                if omission.is_redrawn:
                    x[own] = redrawn(x[own], inputs, columns, branch.rows[own])
                else:  # to the mean, since a network never saw every row lack a category
                    x[own[:, None], inputs] = x.new_tensor(columns.scaling.mean)[inputs]
                branch = replace(branch, x=x)
            for index, date in enumerate(linked_schema_of(self.model.schema).dates.get(route.table, ()), 1):
                if f"{route.path}.{date}" in omission.columns:
                    branch = replace(branch, ages=branch.ages.clone())
                    branch.ages[np.flatnonzero(copy_of == number), AGE_WIDTH * index : AGE_WIDTH * (index + 1)] = 0
        if route.hops != 1:
            return branch
        pairs = zip(copy_of, branch.rows)
        is_cut = [omissions[copy].all_edges or (route.table, row) == omissions[copy].neighbour for copy, row in pairs]
        return replace(
            branch, weight=branch.weight * ~torch.tensor(is_cut, dtype=torch.bool, device=branch.weight.device)
        )

    def predict(self, omissions: list[Omission]) -> Tensor:
        step = max(1, TREES_AT_ONCE // len(self.nodes))
        found = []
        for start in range(0, len(omissions), step):
            own = omissions[start : start + step]
            batch = self.reader.trees_of(torch.as_tensor(np.tile(self.nodes, len(own))))
            batch.branches = [self._without(own, *each) for each in zip(self.model.routes, batch.branches)]
            found.append(self.model.predict_trees(batch)[0].unflatten(0, (len(own), -1)))
        return torch.cat(found)
