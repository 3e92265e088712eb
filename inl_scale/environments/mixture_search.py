"""The search for environments and their number, with no training.

Real features cluster too, often more tightly than environments do, so likelihood alone finds frequent words.
What marks a shortcut is that each environment is the usual one of some class, and yet holds the others too.
"""

from __future__ import annotations

import numpy as np

from inl_scale.environments.mixture import Fitter, Mixture

MOST_ENVIRONMENTS = 9
STARTS = 6
SMALLEST_SHARE = 0.02
LEAST_DISTANCE = 2.3  # two clouds much closer than this have one mode
INFORMATION_WEIGHT = 0.3
GAIN_WEIGHT = 0.5
PRICE = 0.02
UNUSUAL_PRICE = 0.2
_KMEANS_STEPS = 6
_EM_STEPS = 15


def _kmeans_starts(x: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Starts look at different numbers of components. They keep the class in, so that all classes agree on names."""
    starts = []
    for width in np.geomspace(max(2, count - 1), max(2, x.shape[1]), STARTS).round().astype(int):
        points = x[:, :width]
        centres = points[random.integers(len(x), size=1)]
        for _ in range(count - 1):  # greedy k-means++
            distance = ((points[:, None] - centres) ** 2).sum(axis=-1).min(axis=1) + 1e-12
            tried = points[random.choice(len(x), 4, p=distance / distance.sum())]
            left = np.minimum(distance[:, None], ((points[:, None] - tried) ** 2).sum(axis=-1)).sum(axis=0)
            centres = np.vstack([centres, tried[left.round(6).argmin()]])
        for _ in range(_KMEANS_STEPS):
            shares = np.eye(count)[((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)]
            centres = shares.T @ points / shares.sum(axis=0).clip(min=1)[:, None]
        starts.append(shares)
    return np.stack(starts)


def _merged_starts(shares: np.ndarray, distances: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From one fit, starts with one environment less: it joins the nearest pairs, and those most alike in classes."""
    first, second = np.triu_indices(shares.shape[1], 1)
    sizes = shares.sum(axis=0) + 1e-9
    classes = np.sqrt(y.T @ shares / sizes)
    unlike = np.square(classes[:, first] - classes[:, second]).sum(axis=0) / (1 / sizes[first] + 1 / sizes[second])
    starts = []
    for pair in np.unique([cost.round(6).argsort(kind="stable")[:2] for cost in (distances[first, second], unlike)]):
        joined = shares.copy()
        joined[:, first[pair]] += joined[:, second[pair]]
        starts.append(np.delete(joined, second[pair], axis=1))
    return np.stack(starts)


def merit(fitter: Fitter, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
    """Of each start. One environment has 0."""
    count = shares.shape[-1]
    tie = fitter.tie(mixture)
    by_chance = (fitter.x.shape[1] + fitter.y.shape[1]) * np.log(len(fitter.x)) / (2 * len(fitter.x))  # BIC
    # Strength alone would rather join two environments that are sometimes confused.
    worth = tie.strength + INFORMATION_WEIGHT * tie.information + GAIN_WEIGHT * fitter.gain(mixture, shares)
    price = max(PRICE, GAIN_WEIGHT * by_chance / 2) * (count - 1) + UNUSUAL_PRICE * (count - tie.usual)
    return (worth - price).round(6)  # so that equal fits always tie alike


def search(fitter: Fitter, random: np.random.Generator) -> Mixture | None:
    """The fit of the highest merit whose environments are all distinct, or None if none has any."""
    x = fitter.x
    y = fitter.y
    best = 0.0
    found = None
    merged: list[np.ndarray] = []
    for count in range(min(MOST_ENVIRONMENTS, len(x) // (2 * (x.shape[1] + 1))), 1, -1):
        shares = np.concatenate([_kmeans_starts(x, count, random), *merged])
        for _ in range(_EM_STEPS):
            shares = fitter.fit(shares).posterior(x, y)
        mixture = fitter.fit(shares)
        merits = merit(fitter, mixture, shares)
        merged = [_merged_starts(shares[merits.argmax()], mixture.distances()[merits.argmax()], y)]
        merits[(mixture.nearest() < LEAST_DISTANCE) | (shares.mean(axis=1).min(axis=1) < SMALLEST_SHARE)] = 0
        if merits.max() > best:
            best = merits.max()
            found = fitter.fit(shares[[merits.argmax()]])
    return found
