"""Each feature's mean, deviation and range over some nodes, with wild values left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.ops.keys import at_most
from inl_scale.ops.sparse import Matrix

# The core of a column is all but its outer hundredths. A value is wild if it lies this many core widths outside it.
WILD_WIDTHS = 20
_FEWEST_TO_TRIM = 10
_SAMPLED_CELLS = 1 << 22


@dataclass
class Moments:
    """Arrays over the stored features. Missing and wild values are in none of them."""

    nodes: int
    count: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    wild: np.ndarray  # how many values were


def _fences(features: StoredFeatures, nodes: np.ndarray, tier: int) -> tuple[np.ndarray, np.ndarray]:
    """The limits beyond which a value is wild. A column whose core is one value has none."""
    sample = features.rows(at_most(nodes, max(200, _SAMPLED_CELLS // features.cells_a_row)), tier)
    judged = features.described.of_kind("number", "raw")
    if isinstance(sample, np.ndarray):
        values = sample[:, judged]
    else:
        sample = sample[:2000]
        judged &= np.bincount(sample.indices, minlength=features.width) > sample.shape[0] / 100
        values = sample[:, np.flatnonzero(judged)].toarray()
    ordered = np.sort(values, axis=0)  # missing values go last
    count = np.count_nonzero(~np.isnan(ordered), axis=0)
    trimmed = np.where(count < _FEWEST_TO_TRIM, 0, -(-count // 100))
    columns = np.arange(ordered.shape[1])
    low = ordered[trimmed, columns].astype(np.float64)
    high = ordered[count - 1 - trimmed, columns].astype(np.float64)
    margin = np.where(high > low, WILD_WIDTHS * (high - low), np.inf)

    lower = np.full(features.width, -np.inf)
    upper = np.full(features.width, np.inf)
    lower[judged] = np.nan_to_num(low) - margin
    upper[judged] = np.nan_to_num(high) + margin
    return lower, upper


def _entries(rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column, the value and the multiplicity of each entry. A sparse column's zeros are one entry."""
    count, width = rows.shape
    if isinstance(rows, np.ndarray):
        return np.tile(np.arange(width), count), rows.ravel().astype(np.float64), np.ones(rows.size)
    zeros = count - np.bincount(rows.indices, minlength=width)
    with_zeros = np.flatnonzero(zeros)
    columns = np.concatenate([rows.indices, with_zeros])
    values = np.concatenate([rows.data, np.zeros(len(with_zeros))])
    return columns, values, np.concatenate([np.ones(rows.nnz), zeros[with_zeros]])


def column_moments(features: StoredFeatures, nodes: np.ndarray, tier: int) -> Moments:
    width = features.width
    lower, upper = _fences(features, nodes, tier)
    count, mean, squares, wild = np.zeros((4, width))
    lowest = np.full(width, np.inf)
    highest = np.full(width, -np.inf)
    for rows in features.chunks(nodes, tier):
        columns, values, times = _entries(rows)
        ordinary = (lower[columns] <= values) & (values <= upper[columns])
        if not ordinary.all():
            wild += np.bincount(columns, times * (~ordinary & ~np.isnan(values)), width)
            columns = columns[ordinary]
            values = values[ordinary]
            times = times[ordinary]
        np.minimum.at(lowest, columns, values)
        np.maximum.at(highest, columns, values)

        # Chan's update: join the chunk's own mean and sum of squares with those so far.
        added = np.bincount(columns, times, width)
        chunk_mean = np.bincount(columns, times * values, width) / added.clip(min=1)
        chunk_squares = np.bincount(columns, times * (values - chunk_mean[columns]) ** 2, width)
        share = added / (count + added).clip(min=1)
        squares += chunk_squares + count * share * (chunk_mean - mean) ** 2
        mean += share * (chunk_mean - mean)
        count += added
    deviation = np.sqrt(squares / count.clip(min=1))
    return Moments(len(nodes), count, mean, deviation, np.where(count, lowest, 0), np.where(count, highest, 0), wild)
