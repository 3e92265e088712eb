"""How a model reads stored features: which of them, centred and scaled how, and within what bounds."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
from pydantic import BaseModel

from inl_scale.graph.moments import Moments

# A value is cut back to this many deviations from the mean, or to training's own extreme if that lies further out.
FURTHEST = 6


QUANTILES = 32


class Quantiles(BaseModel):
    """For each of some inputs, a piecewise linear map from standardised values to their ranks' normal scores."""

    inputs: list[int]
    knots: list[list[float]]
    scores: list[list[float]]


class Scaling(BaseModel):
    """Lists over the model's inputs. It reads clip((value - center) / scale, lower, upper), and 0 if missing."""

    center: list[float]
    scale: list[float]
    lower: list[float] | None = None  # models of format 1 have no bounds
    upper: list[float] | None = None
    mean: list[float]  # of what the model reads, over the nodes that training saw
    deviation: list[float]
    quantiles: Quantiles | None = None


def varies(moments: Moments) -> np.ndarray:
    return moments.highest > moments.lowest


def fit_scaling(moments: Moments, is_number: np.ndarray, offsets: np.ndarray, kept: np.ndarray) -> Scaling:
    """Fit the scaling of the features in `kept`. A constant one gets equal bounds, so that it stays switched off."""
    center = np.where(is_number, moments.mean, 0)
    scale = np.where(is_number & varies(moments), moments.deviation, 1)
    reach = np.where(varies(moments), FURTHEST * moments.deviation, 0)
    lowest = np.minimum(moments.lowest, moments.mean - reach)
    highest = np.maximum(moments.highest, moments.mean + reach)
    present_share = moments.count / moments.nodes
    return Scaling(
        center=(center + offsets)[kept].tolist(),
        scale=scale[kept].tolist(),
        lower=((lowest - center) / scale)[kept].tolist(),
        upper=((highest - center) / scale)[kept].tolist(),
        mean=(moments.mean - center)[kept].tolist(),
        deviation=(moments.deviation / scale * np.sqrt(present_share))[kept].tolist(),
    )


def fit_quantiles(standardised: np.ndarray, inputs: np.ndarray) -> Quantiles:
    """Fit quantiles to a sample with a column for each of `inputs`. Equal values share the middle of their ranks."""
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    knots = []
    scores = []
    for column in standardised.T:
        present = np.sort(column[~np.isnan(column)])
        if not len(present):
            present = np.zeros(1)
        own = np.concatenate([present[:1], np.quantile(present, levels, method="lower"), present[-1:]])
        rank = (np.searchsorted(present, own, "left") + np.searchsorted(present, own, "right")) / 2
        knots.append(own.tolist())
        normal = [NormalDist().inv_cdf(share) for share in rank / len(present)]
        scores.append(np.clip(normal, -3, 3).tolist())
    return Quantiles(inputs=inputs.tolist(), knots=knots, scores=scores)
