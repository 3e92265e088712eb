"""Maps of a model's logits under which its probabilities come true on validation. Each keeps their order."""

from __future__ import annotations

import numpy as np

_SLOPES = (0.02, 50.0)  # never 0 or negative, which would lose the order or turn it round
_PULL = 1.0  # towards no change, with about the weight of a few nodes
_NEWTON_STEPS = 25
_HALVINGS = 12


def log_of(probability: np.ndarray) -> np.ndarray:
    return np.log(probability.astype(np.float64).clip(min=1e-15))


def platt_scaling(logits: np.ndarray, truth: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's a and b that minimise the cross-entropy of sigmoid(a * logit + b) (Platt, 1999).

    All columns take Newton's steps together, since there may be thousands.
    """
    slope_pull = _PULL * logits.var(axis=0).clip(1e-6, 1)  # a timid model needs a steep slope

    def loss(slope: np.ndarray, shift: np.ndarray) -> np.ndarray:
        mapped = slope * logits + shift
        entropy = (known * (np.logaddexp(0, mapped) - truth * mapped)).sum(axis=0)
        return entropy + (slope_pull * (slope - 1) ** 2 + _PULL * shift**2) / 2

    slope = np.ones(logits.shape[1])
    shift = np.zeros(logits.shape[1])
    before = loss(slope, shift)
    for _ in range(_NEWTON_STEPS):
        chance = 0.5 + 0.5 * np.tanh((slope * logits + shift) / 2)
        error = known * (chance - truth)
        curvature = known * chance * (1 - chance)
        by_slope = (error * logits).sum(axis=0) + slope_pull * (slope - 1)
        by_shift = error.sum(axis=0) + _PULL * shift
        slope_slope = (curvature * logits**2).sum(axis=0) + slope_pull
        slope_shift = (curvature * logits).sum(axis=0)
        shift_shift = curvature.sum(axis=0) + _PULL
        newton = (slope_shift * by_shift - shift_shift * by_slope) / (slope_slope * shift_shift - slope_shift**2)
        slope_step = (slope + newton).clip(*_SLOPES) - slope
        shift_step = -(by_shift + slope_shift * slope_step) / shift_shift
        if max(np.abs(slope_step).max(), np.abs(shift_step).max()) < 1e-7:
            break

        length = np.ones_like(slope)
        for _ in range(_HALVINGS):
            after = loss(slope + length * slope_step, shift + length * shift_step)
            overshot = after > before + 1e-9 * np.abs(before)
            if not overshot.any():
                break
            length[overshot] /= 2
        slope += length * slope_step
        shift += length * shift_step
        before = after
    return slope, shift


def temperature_scaling(logits: np.ndarray, shift: np.ndarray, classes: np.ndarray) -> float:
    """The a that minimises the cross-entropy of softmax(a * logits + shift) (Guo et al., 2017)."""
    from scipy.optimize import brentq
    from scipy.special import softmax

    of_the_truth = logits[np.arange(len(classes)), classes].sum()

    def derivative(slope: float) -> float:
        return (softmax(slope * logits + shift, axis=1) * logits).sum() - of_the_truth + _PULL * np.log(slope)

    lowest, highest = _SLOPES
    if derivative(lowest) >= 0:
        return lowest
    return highest if derivative(highest) <= 0 else brentq(derivative, lowest, highest)
