"""How a model reads stored features: which of them, centred and scaled how, and within what bounds."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel

from inl_scale.graph.moments import Moments

# A value is cut back to this many deviations from the mean, or to training's own extreme if that lies further out.
FURTHEST = 6


class Scaling(BaseModel):
    """Lists over the model's inputs. It reads clip((value - center) / scale, lower, upper), and 0 if missing."""

    center: list[float]
    scale: list[float]
    lower: list[float] | None = None  # models of format 1 have no bounds
    upper: list[float] | None = None
    mean: list[float]  # of what the model reads, over the nodes that training saw
    deviation: list[float]


def varies(moments: Moments) -> np.ndarray:
    return moments.highest > moments.lowest


def fit_scaling(moments: Moments, is_number: np.ndarray, offsets: np.ndarray, kept: np.ndarray) -> Scaling:
    """For the features in the mask `kept`. A constant one has equal bounds, so that it can never wake up."""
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
