"""The feature gate of `inl-plus`, from a table of environments and with no training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

from inl_scale.environments.mixture import environment_design
from inl_scale.environments.streamed import TrainingRows

CLASS_PRECEDENCE = 3  # the environment must explain this many times what the class does
# Columns are dropped only if they hold most of the environments' signal and little of the classes'.
LEAST_REMOVED = 0.75
MOST_LOST = 0.1
MOST_VARIANT_COLUMNS = 256


@dataclass
class FeatureGate:
    gate: np.ndarray  # [features]
    directions: np.ndarray  # [features, few], orthonormal: the environments' offsets that the gate lets through
    variant: np.ndarray  # [features, some]: reads what was gated out
    offsets: np.ndarray  # [K - 1, features]: they span the environments' offsets
    mixed: bool  # no columns hold the environments' signal by themselves, so all are kept


def fit_feature_gate(rows: TrainingRows, table: np.ndarray, count: int) -> FeatureGate:
    """A two-way analysis of variance of each feature, on class and environment."""

    def design(positions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(count)[table[positions]], y])

    gram = rows.total(lambda positions, x, y: design(positions, y).T @ design(positions, y))
    by_environment, by_label = np.split(rows.total(lambda positions, x, y: (x.T @ design(positions, y)).T), [count])
    sizes = gram.diagonal()[:count]
    inverse = np.linalg.pinv(gram[count:, count:], 1e-10, hermitian=True)
    prior = inverse @ gram[count:, :count]
    within = environment_design(sizes, gram[count:, :count], prior)
    offsets = np.linalg.pinv(within, 1e-9, hermitian=True) @ (by_environment - prior.T @ by_label)

    environment = (offsets * (within @ offsets)).sum(axis=0)  # sums of squares, each given the other factor
    both = (by_label * (inverse @ by_label)).sum(axis=0) + environment
    label = both - (by_environment**2 / sizes.clip(min=1)[:, None]).sum(axis=0)
    squares = rows.count * rows.mean_square
    noise = np.maximum(squares - both, 1e-6 * squares + 1e-30) / max(1, rows.count - len(gram))
    floor = chi2.isf(0.001, count - 1)
    excess = (environment / noise - floor).clip(min=0)
    signal = (label / noise - chi2.isf(0.01, len(gram) - count - 1)).clip(min=0)
    gate = 1 - excess / (excess + CLASS_PRECEDENCE * signal + floor)
    out = gate < 0.5
    mixed = bool(excess[out].sum() < LEAST_REMOVED * excess.sum() or signal[out].sum() > MOST_LOST * signal.sum())
    gate = np.ones_like(gate) if mixed else np.where(out, gate**4, gate)  # training would scale a small rest back up

    # Offsets that are only noise are shrunk away first, or real directions would be projected out.
    # Where columns are dropped, those that carry the classes are left alone.
    strength = (environment / noise) ** 2 * (mixed | (signal == 0))
    values, vectors = np.linalg.eigh(within)
    left = (vectors * values.clip(min=0) ** 0.5).T @ (offsets * gate * strength / (strength + floor**2 / 4))
    mixing, sizes_left, _ = np.linalg.svd(left / noise**0.5, full_matrices=False)
    directions = np.linalg.qr((mixing[:, sizes_left**2 > 2 * floor].T @ left).T)[0]

    dropped = np.sort(np.argsort(gate.round(9), kind="stable")[: min(MOST_VARIANT_COLUMNS, (gate < 0.5).sum())])
    variant = np.zeros((len(gate), len(dropped)))
    variant[dropped, np.arange(len(dropped))] = 1
    return FeatureGate(
        gate, directions, np.hstack([variant, gate[:, None] * directions]), offsets[1:] - offsets[0], mixed
    )
