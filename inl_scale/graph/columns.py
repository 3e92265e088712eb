"""Which features of a table a model reads, and how they are scaled. They are matched to any later store by name."""

from __future__ import annotations

from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK
from inl_scale.graph.edge_summaries import are_edge_summaries
from inl_scale.graph.feature_names import Features
from inl_scale.graph.ids import are_serial_numbers
from inl_scale.graph.moments import Moments
from inl_scale.graph.scaling import Quantiles, Scaling, fit_quantiles, fit_scaling, varies
from inl_scale.graph.store import Store
from inl_scale.ops.keys import some_of
from inl_scale.utils.errors import InputError

FEWEST_WITH_A_WORD = 2  # nodes in training; a rarer word could only be memorised
OFF_CENTRE = 10  # deviations between 0 and the mean, past which even a raw feature is standardised
MOST_CATEGORIES = 1000
ITEMS_A_CATEGORY = 100  # a list column may have this many times more values than a plain one
_RANKED_CELLS = 1 << 23


class Columns(BaseModel):
    features: Features  # those that a user gives
    inputs: list[int]  # the positions of those that the model reads; the rest are switched off
    scaling: Scaling
    origin: dict[str, Any]
    degree_features: bool = False

    @property
    def width(self) -> int:
        return len(self.inputs)

    @cached_property
    def input_names(self) -> list[str]:
        return self.features.names_at(self.inputs)

    def kind_of(self, column: str) -> str:
        """Return the importer's name for a column's kind, or nothing for a feature that came from no table."""
        return (self.origin.get("kinds") or {}).get(column, "")

    def as_written(self, column: str, value: float) -> str:
        """A number as the user's table has it: as a date, a length of time, or a word for yes."""
        kind = self.kind_of(column)
        if kind.endswith("date"):
            return str(np.datetime64(round(value * 1440), "m")).replace("T", " ").removesuffix(" 00:00")
        if kind == "duration":
            return str(timedelta(seconds=round(value, 3)))
        spelling = self.origin.get("spelling", {}).get("nodes", {})
        words = spelling.get("no_and_yes", {}).get(column)
        return words[int(value)] if words and value in (0, 1) else f"{value:.12g}"

    def source(self, store: Store) -> Store:
        """`store`, with the features that the model derives from it."""
        return store.with_degree_features if self.degree_features else store

    def columns_in(self, store: Store) -> np.ndarray:
        """The store's column for each input, or -1 for a category or a word that it happens not to have."""
        store = self.source(store)
        stored = store.manifest.features
        kinds = store.manifest.origin.get("kinds", {})
        for column, kind in self.origin.get("kinds", {}).items():
            if kinds.get(column, kind).split()[-1] != kind.split()[-1]:  # dates may be written in any order
                raise InputError(
                    f"{store.name} has '{column}' as a {kinds[column]}, and the model was trained on a {kind}: "
                    "give the folder of tables itself, or import it again with --categorical"
                )
        if stored.groups == self.features.groups:
            return np.array(self.inputs)
        position = {name: index for index, name in enumerate(stored.names)}
        columns = np.array([position.get(name, -1) for name in self.input_names])
        absent = np.zeros(len(self.features), bool)
        absent[self.inputs] = columns < 0
        for group, span in self.features.spans():
            may_be_absent = group.kind in ("flag", "word") and group.column in kinds
            if absent[span].any() and not may_be_absent:
                name = group.column or group.all_names()[absent[span].argmax()]
                raise InputError(
                    f"{store.name} lacks the feature '{name}' that the model was trained on: "
                    "add it, or train again without it" + (", or give the YAML file itself" if store.extension else "")
                )
        return columns

    def grown_by(self, fresh: Columns) -> Columns:
        """Add the new items of `fresh`. The existing inputs keep their places and scaling, within bounds that widen."""
        place = {name: index for index, name in enumerate(fresh.input_names)}
        is_item = fresh.features.of_kind("flag", "word")
        known = set(self.features.names)
        added = [index for name, index in place.items() if name not in known and is_item[fresh.inputs[index]]]
        is_added = np.isin(np.arange(len(is_item)), np.array(fresh.inputs)[added])
        features = fresh.features.keeping(is_added, numbered=False)

        old = self.scaling
        new = fresh.scaling
        lists = {"lower": [-1e30] * self.width, "upper": [1e30] * self.width} | old.model_dump(exclude_none=True)
        for bound, wider in (("lower", min), ("upper", max)):
            for index, name in enumerate(self.input_names):
                if name in place and lists["lower"][index] < lists["upper"][index]:
                    own = place[name]
                    value = getattr(new, bound)[own] * new.scale[own] + new.center[own]
                    lists[bound][index] = wider(lists[bound][index], (value - old.center[index]) / old.scale[index])
        for name in set(lists) - {"quantiles"}:
            lists[name] += [getattr(new, name)[index] for index in added]
        return Columns(
            features=Features.joined([self.features, features]),
            inputs=[*self.inputs, *range(len(self.features), len(self.features) + len(added))],
            scaling=Scaling.model_validate(lists),
            origin=self.origin,
            degree_features=self.degree_features,
        )


def fit_columns(store: Store, tier: int, settings: SchemaSettings, as_given: bool = False) -> Columns | None:
    """Fit the inputs on all the nodes that a tier sees. Return None if they have no feature.

    A user's own model gets the nodes' features `as_given`: all of them, and no summaries of the edges beside them.
    """
    if settings.degree_features:
        store = store.with_degree_features
    stored = store.manifest.features
    if not len(stored) or not store.manifest.tier_sizes[tier]:
        return None
    moments = store.moments(tier)
    listed = _occurring(stored, moments) & ~beyond_the_commonest(store, tier)
    if not listed.any():
        return None
    is_number = stored.of_kind("number")
    # A constant 1 is a bias that a graph convolution turns into a degree, so only what always reads 0 is left out.
    read = listed & (varies(moments) | (~is_number & (moments.mean != 0)))
    read &= ~serial_numbers(store, tier)
    if settings.degree_features == "relative":
        read &= np.isin(stored.names, DEGREE_RANK) if store.has_only_degrees else ~_is_absolute_degree(stored)
    if as_given:
        own = listed & ~are_edge_summaries(stored)
        read = listed = own if own.any() else listed
    if not read.any():
        read[listed.argmax()] = True  # a network needs an input
    # Other raw features may be sparse, or scaled as the user wants them.
    is_off_centre = stored.of_kind("raw") & varies(moments) & (np.abs(moments.mean) > OFF_CENTRE * moments.deviation)
    scaling = fit_scaling(moments, is_number | is_off_centre, stored.offsets(), read)
    if settings.scaling == "quantile":
        scaling.quantiles = _quantiles(store, tier, scaling, read)
    return Columns(
        features=stored.keeping(listed),
        inputs=np.flatnonzero(read[listed]).tolist(),
        scaling=scaling,
        origin=store.manifest.origin,
        degree_features=bool(settings.degree_features),
    )


def _quantiles(store: Store, tier: int, scaling: Scaling, read: np.ndarray) -> Quantiles:
    stored = store.manifest.features
    inputs = np.flatnonzero(stored.of_kind("number")[read])
    columns = np.flatnonzero(read)[inputs]
    nodes = some_of(store.manifest.tier_sizes[tier], max(500, _RANKED_CELLS // store.features.cells_a_row))
    sample = store.features.rows(nodes, tier)[:, columns]
    values = sample if isinstance(sample, np.ndarray) else sample.toarray()
    center = np.array(scaling.center)[inputs] - stored.offsets()[columns]
    return fit_quantiles((values - center) / np.array(scaling.scale)[inputs], inputs)


def _is_absolute_degree(features: Features) -> np.ndarray:
    """Training sees only part of the graph, so these grow afterwards. A ratio to the neighbours' does not."""
    mask = np.zeros(len(features), bool)
    for group, span in features.spans():
        if not group.column and group.names:
            mask[span] = np.isin(group.names, DEGREE_NAMES)
    return mask


def _occurring(features: Features, moments: Moments) -> np.ndarray:
    """A mask of the features that a model knows of: not the categories and words that training never saw."""
    occurrences = np.rint(moments.mean * moments.count)
    unseen_category = features.of_kind("flag") & (occurrences < 1)
    rare_word = features.of_kind("word") & (occurrences < FEWEST_WITH_A_WORD)
    return ~(unseen_category | rare_word)


def beyond_the_commonest(store: Store, tier: int) -> np.ndarray:
    """A mask of the categories and list items that are left out, in a table's column that has very many."""
    origin = store.manifest.origin
    mask = np.zeros(len(store.manifest.features), bool)
    for group, span in store.manifest.features.spans() if "options" in origin else ():
        most = origin["options"].get("max_categories", MOST_CATEGORIES)
        most *= ITEMS_A_CATEGORY if (origin.get("kinds") or {}).get(group.column) == "set" else 1
        if group.kind == "flag" and len(group) > most:
            counts = np.rint(store.moments(tier).mean[span] * store.moments(tier).count[span])
            mask[span][np.argsort(-counts, kind="stable")[most:]] = True
    return mask


def serial_numbers(store: Store, tier: int) -> np.ndarray:
    """A mask of a matrix's columns that are ids. The import leaves out those of a table."""
    features = store.manifest.features
    moments = store.moments(tier)
    mask = np.zeros(len(features), bool)
    in_a_matrix = np.repeat([group.numbered > 0 for group in features.groups], list(map(len, features.groups)))
    suspects = np.flatnonzero(in_a_matrix & (moments.deviation > moments.nodes**0.5))[:100]
    if len(suspects):
        sample = store.features.rows(some_of(store.manifest.tier_sizes[tier], 50_000), tier)[:, suspects]
        values = sample if isinstance(sample, np.ndarray) else sample.toarray()
        mask[suspects] = [are_serial_numbers(column.astype(np.float64)) for column in values.T]
    return mask
