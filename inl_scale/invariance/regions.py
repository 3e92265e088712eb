"""Features whose association with the label differs by region, or between training and validation."""

from __future__ import annotations

import numpy as np

from inl_scale.graph.stored_features import Matrix
from inl_scale.invariance.fixed_edges import edge_count
from inl_scale.invariance.linear_clusters import fit_linear_clusters
from inl_scale.invariance.seeds import Seeds

FEWEST_NODES = 500
REGIONS = 5
MOST_KNOWN = 32
MOST_LEFT = 0.4  # of a feature's effect, on validation
ERRORS = 3.5  # by which it must fall short of that


def _class_directions(seeds: Seeds) -> np.ndarray:
    """Those in which the classes' means differ most. Clusters that read them are topics, and not regions."""
    sums = seeds.total(lambda _, x, y: x.T @ y - np.outer(seeds.mean, y.sum(axis=0)))
    return np.linalg.svd(sums, full_matrices=False)[0][:, : min(sums.shape[1] - 1, len(sums) // 4)]


def regions_of(seeds: Seeds, known: np.ndarray | None) -> np.ndarray | None:
    """Return each training node's `env`, or else its cluster by modularity. Here its neighbours do help."""
    if seeds.total_count < FEWEST_NODES:
        return None
    if known is not None and known.max() < MOST_KNOWN:
        return known
    if not edge_count(seeds):
        return None
    hops = min(2, len(seeds.loader.node_sampler.num_neighbors))
    clusters = fit_linear_clusters(seeds, REGIONS, hops, blind_to=_class_directions(seeds))
    return clusters.assign(seeds, np.arange(seeds.count))


def class_effects(seeds: Seeds) -> tuple[np.ndarray, np.ndarray]:
    """Regress the features on the label columns. Return the coefficients, and each feature's residual variance."""
    gram = seeds.label_total(lambda positions: (y := seeds.label_columns(positions)).T @ y)
    sums = seeds.total(lambda _, x, y: (x.T @ y).T)
    effects = np.linalg.pinv(gram, 1e-10, hermitian=True) @ sums
    noise = (seeds.sum_of_squares - (effects * sums).sum(axis=0)) / seeds.total_count
    # Units do not shrink with rarity, as noise does: a word that a few nodes share is no finding.
    return effects, np.maximum(noise, seeds.units**2 / 2)


def lost_on_validation(seeds: Seeds, x: Matrix, y: np.ndarray) -> np.ndarray:
    """Return a mask of the features whose effect in training is clearly gone on validation, or reversed."""
    effects, noise = class_effects(seeds)
    centred = y - y.mean(axis=0)
    gram = centred.T @ centred
    expected = (effects * (gram @ effects)).sum(axis=0)  # the sum of squares that training's effects would explain
    found = (effects * (x.T @ centred).T).sum(axis=0)
    error = np.sqrt(noise * expected * (1 + len(y) / seeds.total_count))
    return found + ERRORS * error < MOST_LEFT * expected
