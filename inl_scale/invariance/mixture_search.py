"""The search for environments and their number, with no training.

Real features cluster too, often more tightly than environments do, so likelihood alone finds frequent words.
What marks a shortcut is that each environment is the usual one of some class, and yet holds the others too.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.invariance.mixture import Fitter, Mixture


@dataclass(frozen=True)
class SearchRule:
    most_environments: int = 9
    smallest_share: float = 0.02  # of the nodes, in one environment
    least_distance: float = 2.3  # two clouds much closer than this many deviations have one mode
    likelihood_weight: float = 0.5
    unusual_cost: float = 0.2  # of an environment that is no class's usual one
    starts: int = 6
    kmeans_steps: int = 6
    em_steps: int = 15


def _kmeans_start(points: np.ndarray, count: int, steps: int, random: np.random.Generator) -> np.ndarray:
    """[nodes, count] indicators, after a few of Lloyd's steps."""
    from sklearn.cluster import kmeans_plusplus  # slow to import, and other methods have no need of it

    centres, _ = kmeans_plusplus(points.round(9), count, n_local_trials=4, random_state=random.integers(2**31))
    for _ in range(steps):
        distances = (centres**2).sum(axis=1) - 2 * points @ centres.T
        shares = np.eye(count)[distances.argmin(axis=1)]
        centres = shares.T @ points / shares.sum(axis=0).clip(min=1)[:, None]
    return shares


def _kmeans_starts(x: np.ndarray, count: int, rule: SearchRule, random: np.random.Generator) -> np.ndarray:
    """Starts look at different numbers of components. They keep the class in, so that all classes agree on names."""
    widths = np.geomspace(max(2, count - 1), max(2, x.shape[1]), rule.starts).round().astype(int)
    return np.stack([_kmeans_start(x[:, :width], count, rule.kmeans_steps, random) for width in widths])


def _merged_starts(shares: np.ndarray, distances: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return starts with one environment less, which join the nearest pairs and those most alike in classes."""
    first, second = np.triu_indices(shares.shape[1], 1)
    sizes = shares.sum(axis=0) + 1e-9
    class_roots = np.sqrt(y.T @ shares / sizes)
    hellinger = np.square(class_roots[:, first] - class_roots[:, second]).sum(axis=0)
    class_distance = hellinger / (1 / sizes[first] + 1 / sizes[second])
    cheapest = [cost.round(6).argsort(kind="stable")[:2] for cost in (distances[first, second], class_distance)]
    starts = []
    for pair in np.unique(cheapest):
        joined = shares.copy()
        joined[:, first[pair]] += joined[:, second[pair]]
        starts.append(np.delete(joined, second[pair], axis=1))
    return np.stack(starts)


def shortcut_evidence(fitter: Fitter, mixture: Mixture, shares: np.ndarray, rule: SearchRule) -> np.ndarray:
    """Return each start's association + 0.5 likelihood gain, less the regularisers. One environment has 0."""
    count = shares.shape[-1]
    association = fitter.association(mixture)
    worth = association.better_guesses + rule.likelihood_weight * fitter.likelihood_gain(mixture, shares)

    parameters = fitter.x.shape[1] + fitter.y.shape[1]
    bic = parameters * np.log(len(fitter.x)) / (2 * len(fitter.x))
    cost_of_one = rule.likelihood_weight * bic / 2
    cost = cost_of_one * (count - 1) + rule.unusual_cost * (count - association.usual_environments)
    return (worth - cost).round(6)  # so that equal fits always come out equal


def search(fitter: Fitter, random: np.random.Generator, rule: SearchRule = SearchRule()) -> Mixture | None:
    """The fit with the most evidence whose environments are all distinct, or None if none has any."""
    most_evidence = 0.0
    found = None
    merged: list[np.ndarray] = []
    affordable = len(fitter.x) // (2 * (fitter.x.shape[1] + 1))
    for count in range(min(rule.most_environments, affordable), 1, -1):
        shares = np.concatenate([_kmeans_starts(fitter.x, count, rule, random), *merged])
        for _ in range(rule.em_steps):
            shares = fitter.fit(shares).posterior(fitter.x, fitter.y)
        mixture = fitter.fit(shares)
        evidence = shortcut_evidence(fitter, mixture, shares, rule)
        best = evidence.argmax()
        merged = [_merged_starts(shares[best], mixture.distances()[best], fitter.y)]

        too_close = mixture.nearest() < rule.least_distance
        too_small = shares.mean(axis=1).min(axis=1) < rule.smallest_share
        evidence[too_close | too_small] = 0
        if evidence.max() > most_evidence:
            most_evidence = evidence.max()
            found = fitter.fit(shares[[evidence.argmax()]])
    return found
