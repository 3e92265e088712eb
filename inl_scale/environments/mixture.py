"""Environments with the class held fixed: features = class offset + environment offset + noise, fitted by EM.

Clustering features plainly finds the classes. Here the classes are regressed out, and an environment
must be an offset that all classes share. The noise has a full covariance, so correlated or rotated
features are not mistaken for clusters.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MOST_ENVIRONMENTS, SMALLEST_SHARE, STARTS = 7, 0.01, 6
ELBOW = 0.6  # further environments must add less than this share of what each of the first K did
_KMEANS_STEPS, _EM_STEPS, _FLOOR = 6, 10, 1e-3


@dataclass
class Mixture:
    """`x` is a few principal components of the features, and `y` the labels as 0/1 columns that span a constant."""

    on_labels: np.ndarray  # [labels, dims]: x's regression on y
    whiten: np.ndarray  # of its residual
    prior: np.ndarray  # [starts, labels, K]: y @ prior is P(environment | class)
    offsets: np.ndarray  # [starts, K, dims]
    noise: np.ndarray  # [starts, dims, dims]

    @property
    def count(self) -> int:
        return self.prior.shape[-1]

    def residual(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """x less its class's mean: white, over the nodes that were fitted."""
        return (x - y @ self.on_labels) @ self.whiten

    def given_class(self, y: np.ndarray) -> np.ndarray:
        chance = (y @ self.prior).clip(min=_FLOOR)
        return chance / chance.sum(axis=-1, keepdims=True)

    def posterior(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[starts, nodes, K], and each start's log-likelihood gain a node over one environment."""
        residual, precision = self.residual(x, y), np.linalg.inv(self.noise)
        own = residual + y @ (self.prior @ self.offsets)  # with the class's mean offset put back
        pull = precision @ self.offsets.mT
        logits = own @ pull - 0.5 * (self.offsets * pull.mT).sum(axis=-1)[:, None] + np.log(self.given_class(y))
        top = logits.max(axis=-1, keepdims=True)
        odds = np.exp(logits - top)
        total = odds.sum(axis=-1, keepdims=True)
        spread = ((own.mT @ own) * precision).sum(axis=(1, 2)) - (residual**2).sum()
        gain = (top + np.log(total)).mean(axis=(1, 2)) - 0.5 * (spread / len(x) + np.linalg.slogdet(self.noise)[1])
        return odds / total, gain

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, shares: np.ndarray) -> Mixture:
        """The M step, for each start's [nodes, K] shares."""
        solve = np.linalg.pinv(y.T @ y, 1e-10, hermitian=True) @ y.T
        residual = x - y @ (solve @ x)
        identity = np.eye(x.shape[1])
        covariance = residual.T @ residual / len(x)
        whiten = np.linalg.inv(np.linalg.cholesky(covariance + (1e-6 * covariance.trace() + 1e-12) * identity)).T
        residual, prior = residual @ whiten, solve @ shares
        design = environment_design(shares.sum(axis=1), y.T @ shares, prior)
        offsets = np.linalg.pinv(design, 1e-9, hermitian=True) @ (shares.mT @ residual)
        return cls(solve @ x, whiten, prior, offsets, (1 + 1e-3) * identity - offsets.mT @ design @ offsets / len(x))

    def start(self, index: int) -> Mixture:
        pick = slice(index, index + 1)
        return Mixture(self.on_labels, self.whiten, self.prior[pick], self.offsets[pick], self.noise[pick])


def environment_design(sizes: np.ndarray, with_labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """R^T R for the environments' indicators R, once the labels are regressed out of them."""
    return sizes[..., None] * np.eye(sizes.shape[-1]) - with_labels.mT @ prior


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


def _merged_starts(shares: np.ndarray, mixture: Mixture) -> np.ndarray:
    """From a fit with one more environment: each of its three closest pairs joined."""
    first, second = np.triu_indices(mixture.count, 1)
    gaps = mixture.offsets[0, first] - mixture.offsets[0, second]
    starts = []
    for pair in (gaps @ np.linalg.inv(mixture.noise[0]) * gaps).sum(axis=1).round(6).argsort(kind="stable")[:3]:
        joined = shares.copy()
        joined[:, first[pair]] += joined[:, second[pair]]
        starts.append(np.delete(joined, second[pair], axis=1))
    return np.stack(starts)


def search(x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Mixture | None:
    """The fit whose K is the sharpest elbow of the likelihood, or None if there is no elbow.

    Real features always cluster a little more with each further cluster. A set of environments is
    complete: it explains much, and then there is little left.
    """
    most = min(MOST_ENVIRONMENTS + 2, len(x) // (2 * (x.shape[1] + 1)))
    fits, gains = {}, {}
    merged: list[np.ndarray] = []
    for count in range(most, 1, -1):
        shares = np.concatenate([_kmeans_starts(x, count, random), *merged])
        for _ in range(_EM_STEPS):
            mixture = Mixture.fit(x, y, shares)
            shares, gain = mixture.posterior(x, y)
        # A handful of outliers can gain as much as an environment does.
        sound = shares.mean(axis=1).min(axis=1) >= SMALLEST_SHARE
        best = int(np.where(sound, gain.round(6), -np.inf).argmax())  # rounded, so that equal fits always tie alike
        merged = [_merged_starts(shares[best], mixture.start(best))]
        if sound[best]:
            fits[count], gains[count] = mixture.start(best), gain[best]
    by_chance = (x.shape[1] + y.shape[1]) * np.log(len(x)) / (2 * len(x))  # BIC's price of one environment
    drops = {}
    for count in sorted(fits)[:-2]:  # two larger fits, since one alone may just have failed
        each = gains[count] / (count - 1)
        further = max((gains[later] - gains[count]) / (later - count) for later in fits if later > count)
        if each > by_chance and further < ELBOW * each:
            drops[count] = each - further
    return fits[max(drops, key=drops.__getitem__)] if drops else None
