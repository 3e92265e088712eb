"""Shifts made inside the labelled nodes, which show `check` what a shift costs.

Each holds out some of them: at random, in communities, the far, the low-degree or the sparse ones, or nearly all of
one class. A quick linear model trains on the rest. The shifts that look most like the real target count most.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn.functional import normalize

from inl_scale.apps.auto.communities import some_communities, visible_part
from inl_scale.apps.auto.self_training import fit_linear
from inl_scale.apps.auto.stages import examples
from inl_scale.apps.auto.tabular_models import Narrower, Propagated
from inl_scale.apps.diagnostics.profile import MadeShift
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema, has_classes
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import at_most
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.ops.keys import stream
from inl_scale.tasks.task import Task

HELD_OUT_SHARE = 0.35
MOST_LABELLED = 6000
FEWEST_LABELLED = 300
LEFT_OF_A_RARE_CLASS = 3
TRIED_PAIRS = 16  # of a node's neighbours, for its clustering coefficient
LIKENESS = 0.35  # the distance between two signatures at which a shift's weight has fallen by a factor e


class Structure:
    """Of the graph that a tier sees, or of an even part of a large one."""

    def __init__(self, store: Store, tier: int) -> None:
        self.nodes, entries = visible_part(store, tier)
        self.graph: sp.csr_matrix = ((entries + entries.T) > 0).astype(np.float32).tocsr()
        self.graph.sort_indices()
        self.degree = self.graph.getnnz(axis=1)
        self.clustering = self._clustering()

    def _clustering(self) -> np.ndarray:
        random = stream("clustering")
        rows = np.repeat(np.flatnonzero(self.degree > 1), TRIED_PAIRS)
        first = random.integers(self.degree[rows])
        second = (first + 1 + random.integers(self.degree[rows] - 1)) % self.degree[rows]
        ends = tuple(self.graph.indices[self.graph.indptr[rows] + each] for each in (first, second))
        are_joined = np.asarray(self.graph[ends]).ravel() if len(rows) else None
        return np.bincount(rows, are_joined, len(self.nodes)) / TRIED_PAIRS

    def nearness_to(self, row: int) -> np.ndarray:
        """Personalised PageRank."""
        start = mass = np.eye(1, len(self.nodes), row)[0]
        for _ in range(20):
            mass = 0.85 * (self.graph @ (mass / self.degree.clip(min=1))) + 0.15 * start
        return mass

    def rows_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.nodes, nodes))

    def signature(self, target: np.ndarray, known: np.ndarray, moved_shares: float) -> list[float]:
        """How `target` differs from the `known` rows: in degree, clustering, labelled neighbours and class shares."""
        if not len(known) or not len(target):
            return [0.0, 0.0, -1.0, 2 * moved_shares]
        is_known = np.isin(np.arange(len(self.nodes)), known)
        labelled_share = (self.graph @ is_known) / self.degree.clip(min=1)
        gaps = [
            (each[target].mean() - each[known].mean()) / (2 * each.std() + 1e-9)
            for each in (np.log1p(self.degree), self.clustering)
        ]
        reach = labelled_share[target].mean() / max(labelled_share[known].mean(), 1e-9) - 1
        return [*map(float, gaps), float(min(reach, 0)), 2 * moved_shares]


def known_nodes(store: Store) -> np.ndarray:
    return np.union1d(store.labelled(TRAIN), store.labelled(VALID))


def share_moved(one: np.ndarray, other: np.ndarray) -> float:
    """The total variation between two sets of class shares."""
    return float(np.abs(one - other).sum() / 2)


def signature_of(
    structure: Structure, store: Store, nodes: np.ndarray, predictions: np.ndarray, task: Task
) -> list[float]:
    """Of some nodes that are to be predicted."""
    moved = share_moved(predictions.mean(axis=0), task.constant_answer())
    known = np.setdiff1d(known_nodes(store), nodes)
    return structure.signature(structure.rows_of(nodes), structure.rows_of(known), moved)


def expected_change(shifts: list[MadeShift], signature: list[float]) -> float:
    """In the score, from validation's."""
    return float(weights_for(shifts, signature) @ [each.score - shifts[0].score for each in shifts])


def weights_for(shifts: list[MadeShift], signature: list[float]) -> np.ndarray:
    distances = np.square(np.array([each.signature for each in shifts]) - signature).sum(axis=1) / LIKENESS**2
    weights = np.exp(distances.min() - distances)
    return weights / weights.sum()


def _held_out_masks(structure: Structure, rows: np.ndarray, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    chance = stream(seed, "made shifts").random(len(rows))

    def lowest(values: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(rows)), np.lexsort((chance, values))[: int(HELD_OUT_SHARE * len(rows))])

    middle_class = np.argsort(np.bincount(y), kind="stable")[(y.max() + 1) // 2]
    spared = np.sort(chance[y == middle_class])[-LEFT_OF_A_RARE_CLASS:]
    return {
        "random": lowest(chance),
        "communities": some_communities(structure.graph, seed)[rows],
        "far": lowest(structure.nearness_to(rows[structure.degree[rows].argmax()])[rows]),
        "low degree": lowest(structure.degree[rows]),
        "sparse": lowest(structure.clustering[rows]),
        "a rare class": np.where(y == middle_class, ~np.isin(chance, spared), lowest(chance)),
    }


@dataclass
class _Labelled:
    schema: Schema
    x: torch.Tensor
    y: np.ndarray

    def predict(self, held_out: np.ndarray) -> np.ndarray:
        classes = len(self.schema.task.classes)
        x, y, target = self.x[~held_out], torch.from_numpy(self.y[~held_out]), self.x[held_out]
        weight, bias = fit_linear(x, y, classes, even=False)
        return (target @ weight + bias).softmax(dim=1).numpy()

    def score(self, held_out: np.ndarray, predictions: np.ndarray) -> float | None:
        task = self.schema.task
        return (task.tuned(predictions, self.y[held_out]) if task.scores_decisions else task).score(
            predictions, self.y[held_out]
        )


@torch.enable_grad()
def made_shifts(evaluator: Evaluator, schema: Schema, seed: int) -> list[MadeShift]:
    """No test node's label is read."""
    store = evaluator.store
    if store.extension or not has_classes(schema):
        return []
    tier = evaluator.tier_for(VALID)
    structure = Structure(store, tier)
    known = known_nodes(store)
    rows = at_most(structure.rows_of(known[schema.targets(store, known) < len(schema.task.classes)]), MOST_LABELLED)
    if len(rows) < FEWEST_LABELLED:
        return []
    nodes = structure.nodes[rows]
    narrower = Narrower.fit(View(store, schema, tier, torch.float32), Propagated.components)
    x = examples(evaluator, Propagated(schema, narrower, False, {}), VALID, nodes).summaries.cpu()
    labelled = _Labelled(schema, normalize(x - x.mean(dim=0)), schema.targets(store, nodes).astype(np.int64))
    shifts = []
    for name, held_out in _held_out_masks(structure, rows, labelled.y, seed).items():
        if min(held_out.sum(), (~held_out).sum()) < FEWEST_LABELLED // 10:
            continue
        predictions = labelled.predict(held_out)
        score = labelled.score(held_out, predictions)
        if score is None:
            continue
        shares = np.bincount(labelled.y[~held_out], minlength=predictions.shape[1]) / (~held_out).sum()
        signature = structure.signature(rows[held_out], rows[~held_out], share_moved(predictions.mean(axis=0), shares))
        shifts.append(MadeShift(name=name, signature=signature, score=score))
    return shifts
