"""The known labels around each node, as inputs.

After k rounds of averaging over neighbours, a node has a sum s of centred labels, and the share m of its walks that
end at a labelled node. Its input is s / (m + PRIOR): their mean label, which fades to 0 where few are in reach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.ids import id_hashes
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.node_tables import full_block, map_nodes, receptive_fields
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import some_of, stream
from inl_scale.ops.memory import scratch
from inl_scale.tasks.table import has_label
from inl_scale.tasks.task import Task

HOPS = (1, 2, 4, 8)
PRIOR = 0.001
FOLDS = 5
UNSCORED = ""  # in the place of a split, none of which can have this name


def label_width(task: Task) -> int:
    return len(HOPS) * task.centred_width


def may_be_inputs(store: Store, split: str | None) -> np.ndarray:
    """The nodes whose labels may be read when `split` is predicted. None stands for any node."""
    if split in (TRAIN, VALID):
        return store.labelled(TRAIN)
    if split == UNSCORED:
        return np.flatnonzero(has_label(store.labels))
    # Nodes in no split that join the graph with the test sets may be later than those.
    earlier = store.split_numbers[: store.manifest.tier_sizes[max(store.tier_of(TRAIN), store.tier_of(VALID))]]
    tests = [number for number, name in enumerate(store.manifest.splits) if name in store.test_sets]
    outside = np.flatnonzero(~np.isin(earlier, tests))
    return outside[has_label(store.labels[outside])]


def are_unscored(store: Store, nodes: np.ndarray) -> np.ndarray:
    """Mark the `nodes` that may read every label but their own, since the user stated no test set."""
    split = store.manifest.report.split
    return store.split_numbers[nodes] < 0 if split == "invented" else np.full(len(nodes), split == "absent")


@dataclass(frozen=True)
class Walks:
    """How labels spread. The default is that of `--neighbour-labels`."""

    hops: tuple[int, ...] = HOPS
    stop_at_labels: bool = False  # a walk ends at the first labelled node that it meets
    edge_weights: Callable[[Tensor], Tensor] | None = None  # from `edge_attr`

    def _step(self, view: View, h: Tensor, chunk: Tensor) -> tuple[Tensor]:
        block = full_block(view, chunk, with_edge_attr=self.edge_weights is not None)
        if self.edge_weights and block.edge_attr is not None:
            block = block.masked(self.edge_weights(block.edge_attr))
        return (block.mean(h),)

    def means(self, view: View, nodes: Tensor, values: Tensor, wanted: Tensor, group: Group) -> Iterator[Tensor]:
        """For each of `hops`, yield the wanted nodes' means over their walks, where only `nodes` have `values`."""
        h = scratch((view.num_nodes, values.shape[1]), view.dtype, view.device).zero_()
        h[nodes] = values
        for hop, targets in enumerate(reversed(receptive_fields(view, wanted, self.hops[-1] - 1)), 1):
            is_last = hop == self.hops[-1]
            (h,) = map_nodes(view, targets, partial(self._step, view, h), group, takes_threads=True, compact=is_last)
            if hop in self.hops:
                yield h if is_last else h[wanted]
            if self.stop_at_labels and not is_last:
                h[nodes] = values


@dataclass
class KnownLabels:
    nodes: np.ndarray
    centred: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(cls, store: Store, view: View, nodes: np.ndarray) -> KnownLabels:
        """`nodes` are ascending."""
        visible = nodes[nodes < view.num_nodes]
        task = view.schema.task
        folds = (id_hashes(store.ids.take(visible)) % FOLDS).astype(np.int64)
        if not store.manifest.rules.goes_by_ids:  # as its runs were trained and scored
            folds = stream("label folds").integers(FOLDS, size=len(visible))
        if not len(visible):
            return cls(visible, np.zeros((0, task.centred_width)), folds)
        return cls(visible, task.centred(view.schema.targets(store, visible)), folds)

    def among(self, members: np.ndarray) -> KnownLabels:
        """Return the labels of a k-hop subgraph, under its node numbers."""
        _, rows, own = np.intersect1d(members, self.nodes, assume_unique=True, return_indices=True)
        return KnownLabels(rows, self.centred[own], self.folds[own])

    def agreement(self, view: View, count: int) -> tuple[Tensor, Tensor]:
        """Return some entries between two labelled nodes, and the product of their labels over its mean square."""
        per_node = max(1, count // max(1, len(self.nodes)))
        rows = some_of(len(self.nodes), count)
        target, source, entries = view.incoming(torch.as_tensor(self.nodes[rows], device=view.device), per_node)
        sources = source.cpu().numpy()
        places = np.searchsorted(self.nodes, sources).clip(max=len(self.nodes) - 1)
        both = self.nodes[places] == sources
        products = (self.centred[rows[target.cpu().numpy()[both]]] * self.centred[places[both]]).sum(axis=1)
        mean_square = max(np.square(self.centred[rows]).sum(axis=1).mean(), 1e-12)
        return entries[torch.as_tensor(both, device=view.device)], torch.from_numpy(products / mean_square)

    def spread(self, view: View, wanted: Tensor, group: Group, walks: Walks) -> Tensor:
        """Return [wanted, hops, labels + 1]: the mean label, and then m / (m + PRIOR).

        A labelled node gets only the labels of the other folds, so its own never comes back to it.
        """
        as_tensor = partial(torch.as_tensor, device=view.device)
        nodes = as_tensor(self.nodes)
        values = as_tensor(np.hstack([self.centred, np.ones((len(nodes), 1))]), dtype=view.dtype)
        fold_of = torch.full((view.num_nodes,), FOLDS, dtype=torch.int8, device=view.device)
        fold_of[nodes] = as_tensor(self.folds, dtype=torch.int8)
        table = scratch((len(wanted), len(walks.hops), values.shape[1]), view.dtype, view.device)
        for fold in fold_of[wanted].unique().tolist():
            rows = fold_of[wanted] == fold
            others = fold_of[nodes] != fold
            for index, h in enumerate(walks.means(view, nodes[others], values[others], wanted[rows], group)):
                table[rows, index] = h / (h[:, -1:] + PRIOR)
        return table

    def inputs(self, view: View, wanted: Tensor, group: Group) -> Tensor:
        """Return the inputs of `--neighbour-labels`, with a row for each wanted node."""
        return self.spread(view, wanted, group, Walks())[..., :-1].flatten(1)

    def attached(self, view: View, group: Group) -> Tensor:
        """A mask of the nodes that have labels within reach: enough for some input to be at half its strength."""
        nodes = torch.as_tensor(self.nodes, device=view.device)
        ones = torch.ones(len(nodes), 1, dtype=view.dtype, device=view.device)
        attached = torch.zeros(view.num_nodes, dtype=torch.bool, device=view.device)
        for share in Walks().means(view, nodes, ones, view.all_nodes(), group):
            attached |= share[:, 0] >= PRIOR
        return attached
