"""What in a store will hurt. `import`, `info` and every training command give these same warnings."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy.sparse as sp

from inl_scale.graph.categories import many_valued_columns
from inl_scale.graph.columns import beyond_the_commonest, serial_numbers
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.scaling import varies
from inl_scale.graph.store import Store
from inl_scale.ops.keys import at_most
from inl_scale.tasks.table import task_storing
from inl_scale.tasks.task import listing

SAMPLED_NODES = 20_000
_SAMPLED_CELLS = 2_000_000
_FEWEST_TO_JUDGE = 30
_MOST_NAMED = 10
_MOST_COMPARED = 20_000  # pairs of a column and a label


def data_warnings(store: Store) -> list[str]:
    found = list(store.manifest.report.warnings)
    if not len(store.labelled(TRAIN)):
        return [*found, "There is no labelled training node, so this store serves only `predict` and `evaluate`."]
    if store.extension:  # its features are summaries, and its tables' columns have their reports
        return [
            *found,
            *_absent_classes(store),
            *(text.replace("drop it with --ignore", "ignore its column") for text in islice(_leaks(store), 1)),
        ]
    return [*found, *_absent_classes(store), *_isolated_nodes(store), *_scaling_hazards(store), *_leaks(store)]


def _absent_classes(store: Store) -> Iterator[str]:
    training = task_storing(store.labels).describe(store.labels_of(store.labelled(TRAIN)))
    if absent := [name for name, count in training["class_counts"].items() if not count]:
        yield f"Absent from training, and so never predicted: class {listing(absent, _MOST_NAMED)}."


def _isolated_nodes(store: Store) -> Iterator[str]:
    for name in store.test_sets:
        degree = store.adjacency.degree[store.tier_of(name), store.members(name)]
        if isolated := (degree == 0).sum():
            yield (
                f"{isolated:,} of the {len(degree):,} nodes of '{name}' have no edges, "
                "so only their own features count."
            )


def _scaling_hazards(store: Store) -> Iterator[str]:
    features = store.manifest.features
    moments = store.moments(store.tier_of(TRAIN))
    varying = varies(moments)
    varying_columns = {group.column for group, span in features.spans() if varying[span].any()}
    constant: list[str] = []
    for group, span in features.spans():
        if not group.column:
            constant += features.names_at(np.flatnonzero(~varying[span]) + span.start)
        elif group.column not in varying_columns:
            constant.append(group.column)
        elif group.kind == "number":
            constant += features.names_at(np.flatnonzero(~varying[span]) + span.start)
    if constant:
        names = listing(list(dict.fromkeys(constant)), _MOST_NAMED)
        yield f"Switched off, being constant or empty in all that training sees: {names}."
    if moments.wild.any():
        names = listing(features.names_at(np.flatnonzero(moments.wild)), _MOST_NAMED)
        yield f"{moments.wild.sum():,.0f} training values lie far outside the rest, and are cut back: check {names}."
    if (are_ids := serial_numbers(store, store.tier_of(TRAIN))).any():
        yield f"Switched off, being ids: {listing(features.names_at(np.flatnonzero(are_ids)), _MOST_NAMED)}."
    left_out = beyond_the_commonest(store, store.tier_of(TRAIN)) & (moments.mean > 0)
    has_statistics = many_valued_columns(store, store.tier_of(TRAIN))
    for group, span in features.spans():
        if dropped := left_out[span].sum():
            share = min(1.0, moments.mean[span][left_out[span]].sum())
            rest = "The default network still reads their target statistics. " * (group.column in has_statistics)
            yield (
                f"The rarest {dropped:,} values of '{group.column}', on {share:.0%} of the rows in training, have no "
                f"one-hot feature. {rest}--max-categories allows more."
            )


def _columns(store: Store, x: sp.csc_matrix) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each column's name, its value at each sampled node, and whether those are categories."""
    features = store.manifest.features
    kinds = store.manifest.origin.get("kinds", {})
    entries = np.diff(x.indptr)
    for group, span in features.spans():
        if kinds.get(group.column) == "category":
            yield group.column, x[:, span] @ np.arange(1.0, len(group) + 1), True
            continue
        # A column must be filled in a good share of the rows to give anything away.
        for index in np.flatnonzero(entries[span] >= max(5, x.shape[0] / 500)) + span.start:
            values = np.zeros(x.shape[0])
            own = slice(x.indptr[index], x.indptr[index + 1])
            values[x.indices[own]] = x.data[own]
            if group.kind != "word":
                yield features.names[index], values, False


def _leaks(store: Store) -> Iterator[str]:
    count = min(SAMPLED_NODES, max(500, _SAMPLED_CELLS // store.features.cells_a_row))
    nodes = at_most(store.labelled(TRAIN), count)
    if len(nodes) < _FEWEST_TO_JUDGE:
        return
    x = sp.csc_matrix(store.features.rows(nodes, store.tier_of(TRAIN)))
    groupings = task_storing(store.labels).groupings(store.labels[nodes])
    groupings = groupings[: max(1, _MOST_COMPARED // store.features.cells_a_row)]
    found = []
    for name, values, categories in _columns(store, x):
        known = ~np.isnan(values)
        filled = int(np.count_nonzero(values[known]))
        if any(_gives_away(values[known], filled, classes[known], categories) for classes in groupings):
            found.append(
                f"The feature '{name}' gives away the label: unless it is known in advance, drop it with --ignore."
            )
    yield from found[:_MOST_NAMED]
    if len(found) > _MOST_NAMED:
        yield f"{len(found) - _MOST_NAMED:,} more features give away the label."


def _gives_away(values: np.ndarray, filled: int, classes: np.ndarray, categories: bool) -> bool:
    """Whether a look-up on this feature alone removes nearly all of a constant answer's errors."""
    labelled = classes >= 0
    sizes = np.bincount(classes[labelled], minlength=1)
    baseline_errors = sizes.sum() - sizes.max()
    if baseline_errors < 5 or filled < 0.9 * baseline_errors:
        return False
    values = values[labelled]
    classes = classes[labelled].astype(np.int64)
    groups = np.unique(values, return_inverse=True)[1]
    if groups.max() >= len(classes) // 5:  # too many values for a look-up: see whether the classes lie in runs
        ordered = classes[np.lexsort((np.arange(len(classes)) * 7919 % 1009, values))]
        changes = np.count_nonzero(np.diff(ordered))
        return not categories and changes < np.count_nonzero(sizes) + 0.05 * baseline_errors
    cells, counts = np.unique(groups * len(sizes) + classes, return_counts=True)
    most_frequent = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(most_frequent, cells // len(sizes), counts)
    return len(classes) - most_frequent.sum() <= 0.05 * baseline_errors
