"""Features whose association with the label differs by region, or between training and validation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.invariance.fixed_edges import edge_count
from inl_scale.invariance.linear_clusters import fit_linear_clusters
from inl_scale.invariance.seeds import Seeds
from inl_scale.ops.sparse import Matrix

FEWEST_NODES = 500
REGIONS = 5
MOST_KNOWN = 32
MOST_FEATURES = 256  # the clusters of a bag of words are its topics
LEAST_SIGNAL = 0.15  # of all features' signal of the class, for some to be worth a second model
STANDS_OUT = 2.5  # times the signal of an average other feature
MOST_LEFT = 0.4  # of a feature's effect, on validation
ERRORS = 3.5  # by which it must fall short of that


def _class_directions(seeds: Seeds) -> np.ndarray:
    """Return the directions in which the classes' means differ most. Clusters that read them are topics."""
    sums = seeds.total(lambda _, x, y: x.T @ y - np.outer(seeds.mean, y.sum(axis=0)))
    return np.linalg.svd(sums, full_matrices=False)[0][:, : min(sums.shape[1] - 1, len(sums) // 4)]


def regions_of(seeds: Seeds, known: np.ndarray | None) -> np.ndarray | None:
    """Return each training node's `env`, or else its cluster by modularity. Here its neighbours do help."""
    if seeds.total_count < FEWEST_NODES:
        return None
    if known is not None and known.max() < MOST_KNOWN:
        return known
    if len(seeds.mean) > MOST_FEATURES or not edge_count(seeds):
        return None
    hops = min(2, len(seeds.loader.node_sampler.num_neighbors))
    clusters = fit_linear_clusters(seeds, REGIONS, hops, blind_to=_class_directions(seeds))
    return clusters.assign(seeds, np.arange(seeds.count))


@dataclass
class ClassEffects:
    """The regression of each feature on the label columns of the training nodes."""

    coefficients: np.ndarray  # [label columns, features]
    noise: np.ndarray  # each feature's residual variance
    signal: np.ndarray  # its sum of squares between the classes, over the noise and beyond chance
    count: int

    @classmethod
    def of(cls, seeds: Seeds) -> ClassEffects:
        gram = seeds.label_total(lambda positions: (y := seeds.label_columns(positions)).T @ y)
        sums = seeds.total(lambda _, x, y: (x.T @ y).T)
        coefficients = np.linalg.pinv(gram, 1e-10, hermitian=True) @ sums
        explained = (coefficients * sums).sum(axis=0)
        # Units do not shrink with rarity, as noise does: a word that a few nodes share is no finding.
        noise = np.maximum((seeds.sum_of_squares - explained) / seeds.total_count, seeds.units**2 / 2 + 1e-30)
        signal = (explained - seeds.total_count * seeds.mean**2) / noise - len(gram)
        return cls(coefficients, noise, signal.clip(min=0), seeds.total_count)

    def share_of(self, features: np.ndarray) -> float:
        """Return the share of the signal that the features in a mask hold."""
        return float(self.signal[features].sum() / max(self.signal.sum(), 1e-30))

    def stand_out(self, features: np.ndarray) -> bool:
        """Return whether the features in a mask are a minority that holds much more than its share of the signal."""
        share = self.share_of(features)
        part = float(features.mean())
        return part <= 0.5 and share >= LEAST_SIGNAL and share * (1 - part) >= STANDS_OUT * part * (1 - share)

    def lost_on_validation(self, x: Matrix, y: np.ndarray) -> np.ndarray:
        """Return a mask of the features whose effect in training is clearly gone on validation, or reversed."""
        centred = y - y.mean(axis=0)
        # The sum of squares that training's effects would explain there.
        expected = (self.coefficients * (centred.T @ centred @ self.coefficients)).sum(axis=0).clip(min=0)
        found = (self.coefficients * (x.T @ centred).T).sum(axis=0)
        error = np.sqrt(np.where(expected > 0, self.noise, 0) * expected * (1 + len(y) / self.count))
        return found + ERRORS * error < MOST_LEFT * expected
