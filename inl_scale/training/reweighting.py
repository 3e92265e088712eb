"""Validation that is drawn like the training data rewards the shortcut, so it is reweighted.

Validation from another domain is the better judge as it is.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.stats import chi2

from inl_scale.environments.class_conditional import Sample
from inl_scale.environments.mixture import Fitter, Mixture
from inl_scale.environments.source import Context
from inl_scale.environments.streamed import as_matrix
from inl_scale.graph.manifest import VALID
from inl_scale.graph.view import View

SIGNIFICANCE = 0.001
HEAVIEST = 30.0


def _same_within_classes(values: np.ndarray, y: np.ndarray, trained: np.ndarray, fitter: Fitter) -> float:
    """The p-value of Hotelling's test that, class by class, `values` have the mean of the sampled training nodes'.

    The sample is drawn evenly from the classes, so its nodes are first weighted to the mix in `y`.
    """
    weight = y.mean(axis=0) @ fitter.solve
    residual = trained - fitter.y @ (fitter.solve @ trained)
    gap = values.mean(axis=0) - weight @ trained
    covariance = residual.T * (weight**2 + weight.clip(min=0) / len(y)) @ residual + np.eye(len(gap)) / len(y) ** 2
    return float(chi2.sf(gap @ np.linalg.solve(covariance, gap), len(gap)))


def _in_usual_environment(x: np.ndarray, y: np.ndarray, mixture: Mixture) -> np.ndarray:
    return (mixture.assign(x, y) == mixture.given_class(y)[0].argmax(axis=1))[:, None].astype(float)


def validation_weights(context: Context, sample: Sample, mixture: Mixture) -> np.ndarray | None:
    """Weights that make class and environment independent, or None if either test rejects."""
    store = context.view.store
    schema = context.view.schema
    nodes = store.labelled(VALID)
    if not len(nodes):
        return None
    view = View(store, schema, store.tier_of(VALID, context.config.transductive), context.view.dtype)
    x = np.concatenate(
        [as_matrix(view.features(chunk)) @ sample.components for chunk in torch.as_tensor(nodes).split(4096)]
    )
    y = schema.task.indicators(schema.targets(store, nodes))
    usual = _in_usual_environment(x, y, mixture), _in_usual_environment(sample.x, sample.y, mixture)
    if any(
        _same_within_classes(own, y, trained, sample.fitter) < SIGNIFICANCE for own, trained in ((x, sample.x), usual)
    ):
        return None
    environment = mixture.assign(x, y)
    overall = mixture.given_class(sample.y)[0].mean(axis=0)
    return (overall[environment] / mixture.given_class(y)[0][np.arange(len(y)), environment]).clip(max=HEAVIEST)
