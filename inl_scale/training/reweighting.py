"""Validation that is drawn like the training data rewards the shortcut, so it is reweighted.

Validation from another domain is the better judge as it is.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.stats import chi2, chi2_contingency

from inl_scale.environments.class_conditional import Sample
from inl_scale.environments.mixture import Mixture
from inl_scale.environments.source import Context
from inl_scale.environments.streamed import as_matrix, label_columns
from inl_scale.graph.store import VALID
from inl_scale.graph.view import View

SIGNIFICANCE, HEAVIEST = 0.001, 30.0


def _same_means(x: np.ndarray, y: np.ndarray, sample: Sample) -> float:
    """The p-value of Hotelling's test that, within classes, the features have the training nodes' mean."""
    fitter = sample.fitter
    gap = (x - y @ (fitter.solve @ fitter.x)).mean(axis=0)
    precision = np.linalg.pinv(fitter.residual.T @ fitter.residual / len(fitter.x), 1e-6, hermitian=True)
    return float(chi2.sf(gap @ precision @ gap / (1 / len(x) + 1 / len(fitter.x)), len(gap)))


def _same_tie(x: np.ndarray, y: np.ndarray, sample: Sample, mixture: Mixture) -> float:
    """The p-value of a chi-squared test that nodes are in their class's usual environment as often as in training."""
    counts = [
        np.bincount(mixture.assign(own, labels) == mixture.given_class(labels)[0].argmax(axis=1), minlength=2)
        for own, labels in ((x, y), (sample.x, sample.y))
    ]
    return float(chi2_contingency(np.array(counts) + 0.5).pvalue)


def validation_weights(context: Context, sample: Sample, mixture: Mixture) -> np.ndarray | None:
    """Weights that make class and environment independent, or None if either test rejects."""
    store, schema = context.view.store, context.view.schema
    nodes = store.labelled(VALID)
    if not len(nodes):
        return None
    view = View(store, schema, store.tier_of(VALID, context.config.transductive), context.view.dtype)
    x = np.concatenate(
        [as_matrix(view.features(chunk)) @ sample.components for chunk in torch.as_tensor(nodes).split(4096)]
    )
    y = label_columns(schema, schema.labels(store, nodes))
    if min(_same_means(x, y, sample), _same_tie(x, y, sample, mixture)) < SIGNIFICANCE:
        return None
    environment, overall = mixture.assign(x, y), mixture.given_class(sample.y)[0].mean(axis=0)
    return (overall[environment] / mixture.given_class(y)[0][np.arange(len(y)), environment]).clip(max=HEAVIEST)
