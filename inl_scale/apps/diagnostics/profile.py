"""What a run keeps of its training data, so that later data can be judged without it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from inl_scale.apps.diagnostics.columns import (
    FEWEST_TO_JUDGE,
    OTHER_UNIT,
    Finding,
    ItemProfile,
    Items,
    NumberProfile,
    chance_gap,
)
from inl_scale.apps.diagnostics.reading import MOST_ROWS, ColumnValues, columns_by_type, columns_of
from inl_scale.apps.relational.profiles import rows_by_link, values_by_table
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema, mean_weight
from inl_scale.graph.store import Store
from inl_scale.ops.keys import at_most, some_of
from inl_scale.tasks.table import has_label

HARMLESS_LOSS = 0.25  # in halvings of the degree
HARMLESS_GROWTH = 0.6  # in doublings: a graph gains edges as its later nodes join
KEPT_OF_THE_SAME_EDGES = 0.8
FEW_EDGES_LEFT = 0.15
HARMLESS_WEIGHT = 0.15


def values_by_column(schema: Schema, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
    if store.extension:
        return values_by_table(schema, store, nodes)
    return (columns_by_type if "node_counts" in store.manifest.origin else columns_of)(schema, store, nodes, tier)


class DegreeProfile(BaseModel):
    """By square roots, so that a few hubs decide nothing."""

    nodes: int
    mean_root: float
    relative_error: float

    @classmethod
    def of(cls, degree: np.ndarray) -> Self:
        roots = np.sqrt(degree.astype(np.float64))
        mean = max(roots.mean(), 1e-9)
        return cls(nodes=len(roots), mean_root=mean, relative_error=roots.std() / mean / len(roots) ** 0.5)

    def ratio_to(self, earlier: DegreeProfile) -> float:
        return (self.mean_root / earlier.mean_root) ** 2

    def finding(self, name: str, now: DegreeProfile) -> Finding:
        ratio = now.ratio_to(self)
        error = self.relative_error * (1 + self.nodes / now.nodes) ** 0.5
        by_chance = 3 / min(self.nodes, now.nodes)  # a link that few nodes have can be missing from any sample
        doublings = 2 * np.log2((now.mean_root + by_chance) / (self.mean_root + by_chance))
        size = max(-doublings - HARMLESS_LOSS, (doublings - HARMLESS_GROWTH) / 2) - 4 * error / np.log(2)
        is_fault = ratio < FEW_EDGES_LEFT and size > 1
        return Finding(
            name, size, f"give a node {ratio:.2f} times as many neighbours as in validation's graph", is_fault
        )


class Validation(BaseModel):
    """How the model did there, and how its predictions looked."""

    nodes: int
    score: float | None
    error: float  # the standard error of the score
    promised: float | None  # the score, if its own probabilities were true
    mean: list[float]  # of the predictions
    attached: float | None  # the share with known labels within reach, for a model that reads them
    score_apart: float | None = None  # with all known labels hidden


class Profile(BaseModel):
    columns: dict[str, NumberProfile | ItemProfile]
    degrees: dict[str, dict[str, DegreeProfile]]  # of 'all' that validation sees, of 'valid', and of 'train'
    training_nodes: int
    validation: Validation | None = None
    robust_validation: Validation | None = None  # of the second model, in a run that has two
    digest: str = ""  # as the import reported it

    @classmethod
    def of(cls, schema: Schema, store: Store, transductive: bool) -> Self:
        tier = store.tier_of(VALID, transductive)
        seen = some_of(store.manifest.tier_sizes[tier], MOST_ROWS)
        if "node_counts" in store.manifest.origin:
            seen = at_most(store.asked_for(np.arange(store.manifest.tier_sizes[tier])), MOST_ROWS)
        members = {name: at_most(store.asked_for(store.members(name)), MOST_ROWS) for name in (TRAIN, VALID)}
        latest = members[VALID] if len(members[VALID]) else members[TRAIN]
        columns = {
            key: ItemProfile.of(values) if isinstance(values, Items) else NumberProfile.of(values)
            for key, _, values, *_ in values_by_column(schema, store, latest if store.extension else seen, tier)
        }
        for key, _, values, *_ in values_by_column(schema, store, latest, tier):
            if isinstance(values, Items) and isinstance(own := columns.get(key), ItemProfile):
                own.unseen = max(own.unseen, values.unseen_share)  # the model was validated with that many
                own.most_empty = max(own.empty, values.empty)
        graphs = {"all": (seen, tier), VALID: (latest, tier), TRAIN: (members[TRAIN], store.tier_of(TRAIN))}
        degrees = {name: _degree_profiles(store, *graph) for name, graph in graphs.items()}
        training_nodes = len(store.asked_for(store.members(TRAIN)))
        return cls(columns=columns, degrees=degrees, training_nodes=training_nodes, digest=store.manifest.report.digest)

    def _lost_edges(self, store: Store) -> list[Finding]:
        """Where the training nodes are there again, they should have the edges that they had."""
        training = store.asked_for(store.members(TRAIN))
        if len(training) != self.training_nodes:
            return []
        found = []
        for name, now in _degree_profiles(store, at_most(training, MOST_ROWS), store.tier_of(TRAIN)).items():
            ratio = now.ratio_to(self.degrees[TRAIN].get(name, now))
            if ratio < KEPT_OF_THE_SAME_EDGES:
                found.append(
                    Finding(
                        name, 1 - ratio, f"give the training nodes {ratio:.0%} of the neighbours that they had", True
                    )
                )
        return found

    def findings(self, schema: Schema, store: Store, nodes: np.ndarray) -> list[Finding]:
        """The gravest for each column and for the edges, the most shifted first."""
        found = self._lost_edges(store) + _other_weights(schema, store)
        earlier = self.degrees["all" if len(nodes) == store.num_nodes and not store.extension else VALID]
        nodes = at_most(store.asked_for(nodes), MOST_ROWS)
        for name, now in _degree_profiles(store, nodes, store.last_tier).items():
            found += [earlier[name].finding(name, now)] if name in earlier else []
        for key, column, values, shown, is_date in values_by_column(schema, store, nodes, store.last_tier):
            profile = self.columns.get(key)
            own = [Finding(column, 0, "is as in training")]
            if isinstance(values, Items):
                own = (profile.findings(column, values) if isinstance(profile, ItemProfile) else []) + own
            elif isinstance(profile, NumberProfile):
                own = profile.findings(column, values, shown, is_date) + own
            found += [replace(each, is_a_column=True) for each in own]
        return gravest(found)


def gravest(findings: list[Finding]) -> list[Finding]:
    """One for each name, the most shifted first."""
    by_name: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda each: (-each.shift, -each.size)):
        by_name.setdefault(finding.name, finding)
    return list(by_name.values())


def _other_weights(schema: Schema, store: Store) -> list[Finding]:
    if not schema.weighted or not len(store.adjacency.indices):
        return []
    ratio = mean_weight(store, store.last_tier) / schema.weight_scale
    factor = max(ratio, 1 / ratio)
    edges = len(store.adjacency.indices) // 2
    is_fault = factor > (OTHER_UNIT if edges >= FEWEST_TO_JUDGE else OTHER_UNIT**3)
    text = f"are {ratio:.3g} times their size in training" + ": check their unit" * is_fault
    return [Finding("edge weights", 1 - 1 / factor - HARMLESS_WEIGHT - chance_gap(edges, edges), text, is_fault)]


def _degree_profiles(store: Store, nodes: np.ndarray, tier: int) -> dict[str, DegreeProfile]:
    degrees = rows_by_link(store, nodes, tier) if store.extension else {"edges": store.adjacency.degree[tier, nodes]}
    return {name: DegreeProfile.of(degree) for name, degree in degrees.items()}


def groups_to_judge(store: Store) -> list[np.ndarray]:
    """What will be predicted: the test sets, and the unlabelled nodes in no split. Failing those, all nodes."""
    splits = list(store.manifest.splits)
    is_test = np.isin(store.split_numbers, [splits.index(name) for name in store.test_sets])
    is_listed = store.table_rows < store.num_nodes - store.manifest.report.added_nodes
    is_waiting = (store.split_numbers < 0) & ~has_label(store.labels) & is_listed
    is_unlabelled = ~has_label(store.labels)
    if store.manifest.report.split == "absent":  # it is all one test set, whose labelled nodes may be the old ones
        is_test, is_waiting = ~is_unlabelled, is_unlabelled & (is_listed | ~is_listed.any())
    groups = [np.flatnonzero(is_test), store.asked_for(np.flatnonzero(is_waiting))]
    if not store.extension:  # a link's negatives are judged with it, and nodes of other types are not predicted
        groups[0] = store.asked_for(groups[0])
    return [nodes for nodes in groups if len(nodes)] or [store.asked_for(np.arange(store.num_nodes))]
