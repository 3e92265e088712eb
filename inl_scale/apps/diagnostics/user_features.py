"""A model's inputs, grouped into what a user would call one feature: a column, or one word or item of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from inl_scale.apps.diagnostics.omission import Omission
from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK, RELATIVE_DEGREE
from inl_scale.models.model import Model


@dataclass
class UserFeature:
    name: str
    positions: np.ndarray  # in the schema
    columns: frozenset[str]  # in linked tables, each with the links that lead to it

    def omission(self, everywhere: bool = False) -> Omission:
        return Omission(self.positions, self.columns, everywhere=everywhere)

    @classmethod
    def joined(cls, name: str, features: Iterable[UserFeature]) -> UserFeature:
        features = list(features)
        positions = np.concatenate([np.arange(0), *(each.positions for each in features)])
        return cls(name, positions, frozenset(column for each in features for column in each.columns))


def user_features(model: Model) -> list[UserFeature]:
    schema = model.schema
    kinds = schema.origin.get("kinds") or {}
    found: dict[str, list[int]] = {}
    for position in schema.inputs:
        column = schema.features.columns[position]
        is_whole = column and kinds.get(column) not in ("text", "set")
        found.setdefault(column if is_whole else schema.features.names[position], []).append(position)
    # Degrees are no column of the user's, and the neighbours speak for them.
    found = {
        name: own for name, own in found.items() if name not in (*DEGREE_NAMES, DEGREE_RANK, RELATIVE_DEGREE)
    } or found
    network = model.network
    if network and network.other_columns is not None:
        of_the_network = {name: found.get(name, []) for name in network.other_columns}
        found = of_the_network if network is model else found | of_the_network  # it reads no summary
    return [UserFeature(name, np.array(positions, int), frozenset([name])) for name, positions in found.items()]


def by_column(features: list[UserFeature]) -> list[UserFeature]:
    """In linked tables: each column once, along whatever links."""
    groups: dict[str, list[UserFeature]] = {}
    for feature in features:
        groups.setdefault(feature.name.rpartition(".")[2] if "." in feature.name else "the counts", []).append(feature)
    return [UserFeature.joined(name, own) for name, own in groups.items()]
