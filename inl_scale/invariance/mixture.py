"""Environments with the class held fixed: features = class offset + environment offset + noise, fitted by EM.

Clustering features plainly finds the classes. Here the classes are regressed out, and an environment
must be an offset that all classes share. The noise has a full covariance, so correlated or rotated
features are not mistaken for clusters. Every array has a first axis of starts, which are fitted at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from inl_scale.invariance.anova import environment_design

# Added to the noise, in units of one feature's variance. Without it, every 0/1 feature is a perfect cluster.
JITTER = 0.2
FULL_CLASS = 100  # classes with this many nodes count equally, so that a rare one's shortcut is seen
_LEAST_CHANCE = 1e-3


def _chances(linear: np.ndarray) -> np.ndarray:
    chance = linear.clip(min=_LEAST_CHANCE)
    return chance / chance.sum(axis=-1, keepdims=True)


@dataclass
class Mixture:
    """`x` is a few principal components of the features, and `y` the labels as 0/1 columns that span a constant."""

    prior: np.ndarray  # [starts, labels, K]: y @ prior is P(environment | class)
    offsets: np.ndarray  # [starts, K, dims]
    noise: np.ndarray  # [starts, dims, dims]
    pull: np.ndarray  # [starts, dims, K]: the linear discriminant
    bias: np.ndarray  # [starts, 1, K]

    def given_class(self, y: np.ndarray) -> np.ndarray:
        return _chances(y @ self.prior)

    def evidence(self, x: np.ndarray) -> np.ndarray:
        """Log-likelihoods from the features alone. With class offsets, a class could pass for an environment."""
        return x @ self.pull + self.bias

    def posterior(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return softmax(self.evidence(x) + np.log(self.given_class(y)), axis=-1)

    def assign(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each node's environment, by the first start."""
        return self.posterior(x, y)[0].argmax(axis=1)

    def distances(self) -> np.ndarray:
        """[starts, K, K]: between the environments, in deviations of the noise."""
        products = self.offsets @ self.pull
        own = products.diagonal(axis1=1, axis2=2)
        return np.sqrt((own[:, :, None] + own[:, None] - 2 * products).clip(min=0))

    def nearest(self) -> np.ndarray:
        """[starts]: the distance between the two nearest environments."""
        return self.distances()[:, *np.triu_indices(self.offsets.shape[1], 1)].min(axis=1)


class LabelAssociation(NamedTuple):
    """Between the environments and the classes, for each start."""

    better_guesses: np.ndarray  # how much more often the environment is guessed when the class is known
    usual_environments: np.ndarray  # how many are the usual one of some class


class Fitter:
    """Fits mixtures to some nodes, from `shares`: [starts, nodes, K] chances of each environment."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x = x
        self.y = y
        self.mean = x.mean(axis=0)
        self.solve = np.linalg.pinv(y.T @ y, 1e-10, hermitian=True) @ y.T  # regresses anything on the labels
        self.residual = x - y @ (self.solve @ x)
        self.covariance = self.residual.T @ self.residual / len(x) + JITTER * np.eye(x.shape[1])
        has_one_class_each = (y.sum(axis=1) == 1).all()
        class_size = y @ y.sum(axis=0)
        weight = np.minimum(1, FULL_CLASS / class_size) if has_one_class_each else np.ones(len(y))
        self.weight = weight / weight.sum()

    def fit(self, shares: np.ndarray) -> Mixture:
        """The M step: least squares of the features on the environments, with the classes regressed out of both."""
        count = len(self.x)
        prior = self.solve @ shares
        sizes = shares.sum(axis=1)
        design = environment_design(sizes, self.y.T @ shares, prior)
        offsets = np.linalg.pinv(design, 1e-9, hermitian=True) @ (shares.mT @ self.residual)
        noise = self.covariance - offsets.mT @ design @ offsets / count

        # log N(x; origin + b_k, noise) = x . pull_k - origin . pull_k - b_k . pull_k / 2, but for a constant.
        pull = np.linalg.solve(noise, offsets.mT)
        origin = self.mean - sizes[:, None] / count @ offsets
        bias = -origin @ pull - 0.5 * (offsets * pull.mT).sum(axis=-1)[:, None]
        return Mixture(prior, offsets, noise, pull, bias)

    def likelihood_gain(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """Log-likelihood a node, over that of one environment."""
        # (log |covariance| - log |noise|) / 2: the features are better explained.
        tighter_noise = 0.5 * (np.linalg.slogdet(self.covariance)[1] - np.linalg.slogdet(mixture.noise)[1])
        # KL(shares || P(environment | class)): each node's environment must be told.
        log_prior = np.log(mixture.given_class(self.y))
        cost_of_naming = -(shares * log_prior + entr(shares)).sum(axis=-1).mean(axis=-1)
        return tighter_noise - cost_of_naming - self._cost_of_class_offsets(mixture, shares)

    def _cost_of_class_offsets(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """Half the squared Mahalanobis length of the classes' own offsets, within the span of the environments'."""
        class_means = self.solve @ (self.x - self.mean)
        from_environments = (mixture.prior - shares.mean(axis=1, keepdims=True)) @ mixture.offsets
        along_environments = self.y @ ((class_means - from_environments) @ mixture.pull)
        metric = np.linalg.pinv(mixture.offsets @ mixture.pull, 1e-8, hermitian=True)
        return 0.5 * (along_environments @ metric * along_environments).sum(axis=-1).mean(axis=-1)

    def association(self, mixture: Mixture) -> LabelAssociation:
        """Environments are told from the features alone here, so that the prior cannot inflate it."""
        overall = mixture.given_class(self.y).mean(axis=1, keepdims=True)
        from_features = softmax(mixture.evidence(self.x) + np.log(overall), axis=-1)
        given_class = _chances(self.y @ (self.solve @ from_features))
        marginal = self.weight @ given_class
        is_usual = given_class.argmax(axis=-1)[..., None] == np.arange(given_class.shape[-1])
        return LabelAssociation(
            better_guesses=given_class.max(axis=-1) @ self.weight - marginal.max(axis=-1),
            usual_environments=is_usual.any(axis=1).sum(axis=-1),
        )
