"""Whether the training graph holds a shortcut, decided before any network trains.

The corrections harm a graph with none, whose communities are its classes. A shortcut's environments are distinct
with the class held fixed, tied to the classes, and told by features that tell little else.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from inl_scale.invariance.anova import Anova, analyse_variance
from inl_scale.invariance.components import SearchSample
from inl_scale.invariance.linear_clusters import fit_linear_clusters
from inl_scale.invariance.mixture import Fitter, Mixture
from inl_scale.invariance.seeds import Seeds
from inl_scale.invariance.shares import ClassShares, independence_weights

EM_STEPS = 3
DISTINCT = 4  # deviations of the noise between two environments; the halves of one cloud lie about 3 apart
FAR_APART = 7  # then they count even if their features are mixed into all columns
SMALLEST = 0.02  # share of the nodes in one environment
LEAST_TIE = 0.15
FEWEST_SEEDS = 200


@dataclass
class Shortcut:
    table: np.ndarray  # each seed's environment
    shares: ClassShares
    anova: Anova


@dataclass
class Verdict:
    reason: str
    shortcut: Shortcut | None = None
    mixture: Mixture | None = None
    sample: SearchSample | None = None

    @classmethod
    def resumed(cls, seeds: Seeds, reason: str, table: np.ndarray) -> Verdict:
        """Of a run that found a shortcut before it stopped. Every rank must call this."""
        count = max(seeds.group.gather_objects(int(table.max()))) + 1
        return cls(reason, Shortcut(table, ClassShares.of(seeds, table, count), analyse_variance(seeds, table, count)))

    @property
    def is_shortcut(self) -> bool:
        return self.shortcut is not None

    def weights_of(self, read: Callable[[np.ndarray], np.ndarray], label_columns: np.ndarray) -> np.ndarray:
        """P(e) / P(e | y) of some held-out nodes. `read` multiplies their features by a matrix."""
        assert self.mixture and self.sample
        return independence_weights(self.mixture.assign(read(self.sample.components), label_columns), label_columns)

    @staticmethod
    def in_words(reason: str, is_shortcut: bool) -> str:
        return f"INL found {reason}, so its corrections are {'on' if is_shortcut else 'off'}."


def distinct_environments(fitter: Fitter, clusters: np.ndarray) -> Mixture | None:
    """Reassign the nodes with their class held fixed, and join the nearest two clusters until all are distinct."""
    _, numbers = np.unique(clusters, return_inverse=True)
    shares = np.eye(numbers.max() + 1)[numbers][None]
    while shares.shape[2] > 1:
        for _ in range(EM_STEPS):
            shares = fitter.fit(shares).posterior(fitter.x, fitter.y)
        mixture = fitter.fit(shares)
        distances = mixture.distances()[0] + np.diag(np.full(shares.shape[2], np.inf))
        sizes = shares[0].mean(axis=0)
        if distances.min() >= DISTINCT and sizes.min() >= SMALLEST:
            return mixture
        gone = sizes.argmin() if sizes.min() < SMALLEST else distances.min(axis=1).round(6).argmin()
        shares[:, :, distances[gone].argmin()] += shares[:, :, gone]
        shares = np.delete(shares, gone, axis=2)
    return None


def look_for_a_shortcut(seeds: Seeds, count: int) -> Verdict:
    """Every rank must call this. The first one's figures decide, so that rounding cannot send them different ways."""
    share = seeds.group.share_object
    if min(seeds.group.gather_objects(seeds.count)) < FEWEST_SEEDS:
        return Verdict("too few training nodes to tell a shortcut")
    # Twice as many as wanted, since modularity may spend some on the real communities inside one environment.
    clusters = fit_linear_clusters(seeds, 2 * count, hops=0)
    sample = SearchSample(seeds)
    start = clusters.assign(seeds, sample.positions)
    mixture = share(distinct_environments(sample.fitter, start))
    if mixture is None:
        return Verdict("no environments that are distinct within a class")

    table = sample.table_of(mixture)
    found = mixture.offsets.shape[1]
    shares = ClassShares.of(seeds, table, found)
    if share(shares.tie) < LEAST_TIE:
        return Verdict(f"{found} environments, hardly tied to the labels")
    anova = analyse_variance(seeds, table, found)
    variant = share(int((anova.invariant_share < 0.5).sum()) * anova.has_variant_columns)
    if not variant and mixture.nearest()[0] < FAR_APART:
        return Verdict(f"{found} environments, told by the same features as the labels")
    told = f"by {variant} features of their own" if variant else "by features that are mixed with the rest"
    reason = f"{found} environments, tied to the labels and told {told}"
    return Verdict(reason, Shortcut(table, shares, anova), mixture, sample)
