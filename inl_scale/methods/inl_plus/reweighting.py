"""Validation that is drawn like the training data rewards the shortcut, so it is reweighted.

Validation from another domain is the better judge as it is.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from inl_scale.invariance.components import SearchSample
from inl_scale.invariance.mixture import Fitter, Mixture
from inl_scale.methods.context import HeldOut

SIGNIFICANCE = 0.001
HEAVIEST = 30.0


def _same_within_classes(values: np.ndarray, y: np.ndarray, trained: np.ndarray, fitter: Fitter) -> float:
    """The p-value of Hotelling's test that, class by class, `values` have the mean of the sampled training nodes'.

    The sample is drawn evenly from the classes, so its nodes are first weighted to the mix in `y`.
    """
    weight = y.mean(axis=0) @ fitter.solve
    residual = trained - fitter.y @ (fitter.solve @ trained)
    gap = values.mean(axis=0) - weight @ trained
    # The variance of a node's share in the weighted training mean, and in the validation mean.
    variance_share = weight**2 + weight.clip(min=0) / len(y)
    covariance = residual.T * variance_share @ residual + np.eye(len(gap)) / len(y) ** 2
    return float(chdtrc(len(gap), gap @ np.linalg.solve(covariance, gap)))  # the upper tail of chi-squared


def _in_usual_environment(x: np.ndarray, y: np.ndarray, mixture: Mixture) -> np.ndarray:
    return (mixture.assign(x, y) == mixture.given_class(y)[0].argmax(axis=1))[:, None].astype(float)


def _looks_like_training(x: np.ndarray, y: np.ndarray, sample: SearchSample, mixture: Mixture) -> bool:
    """In the means of its features, and in how often a node is in its class's usual environment."""
    usual = _in_usual_environment(x, y, mixture)
    usual_in_training = _in_usual_environment(sample.x, sample.y, mixture)
    by_features = _same_within_classes(x, y, sample.x, sample.fitter)
    by_environments = _same_within_classes(usual, y, usual_in_training, sample.fitter)
    return min(by_features, by_environments) >= SIGNIFICANCE


def validation_weights(valid: HeldOut, sample: SearchSample, mixture: Mixture) -> np.ndarray | None:
    """P(environment) / P(environment | class), which makes the two independent. None for unlike validation."""
    if not len(valid.nodes):
        return None
    x = valid.read(sample.components)
    y = valid.label_columns
    if not _looks_like_training(x, y, sample, mixture):
        return None
    environment = mixture.assign(x, y)
    overall = mixture.given_class(sample.y)[0].mean(axis=0)[environment]
    given_class = mixture.given_class(y)[0][np.arange(len(y)), environment]
    return (overall / given_class).clip(max=HEAVIEST)
