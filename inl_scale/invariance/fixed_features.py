"""A fixed feature mask and a projection, from an environment assignment and with no training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.invariance.anova import Anova

MOST_VARIANT_COLUMNS = 256  # that the edge mask reads


@dataclass
class FixedFeatures:
    kept_share: np.ndarray  # [features], from 0 to 1
    directions: np.ndarray  # [features, few], orthonormal: the environments' offsets that get past that
    variant: np.ndarray  # [features, some]: reads what was masked out
    offsets: np.ndarray  # [K - 1, features]: they span the environments' offsets
    mixed: bool  # no columns hold the environments' signal by themselves, so all are kept


def remaining_directions(anova: Anova, kept_share: np.ndarray, mixed: bool) -> np.ndarray:
    """An orthonormal basis of the environments' offsets that get past `kept_share`, where they stand out from noise."""
    # Shrink each column's offsets by F^2 / (F^2 + chance^2 / 4), or noise would pass for a direction.
    evidence = anova.by_environment**2
    if not mixed:  # columns that carry the classes are then left alone
        evidence = evidence * (anova.by_class <= anova.class_by_chance)
    offsets = anova.offsets * kept_share * evidence / (evidence + anova.environment_by_chance**2 / 4)

    # Times (R^T R)^(1/2) and over the noise, a squared singular value is on the scale of `by_environment`.
    values, vectors = np.linalg.eigh(anova.design)
    weighted = (vectors * values.clip(min=0) ** 0.5).T @ offsets
    contrasts, singular_values, _ = np.linalg.svd(weighted / anova.noise**0.5, full_matrices=False)
    clear = singular_values**2 > 2 * anova.environment_by_chance
    return np.linalg.qr((contrasts[:, clear].T @ weighted).T)[0]


def _column_reader(kept_share: np.ndarray, most: int) -> np.ndarray:
    """[features, some]: picks the columns that are most firmly dropped."""
    count = min(most, (kept_share < 0.5).sum())
    dropped = np.sort(np.argsort(kept_share.round(9), kind="stable")[:count])
    reader = np.zeros((len(kept_share), count))
    reader[dropped, np.arange(count)] = 1
    return reader


def fit_fixed_features(anova: Anova) -> FixedFeatures:
    mixed = not anova.has_variant_columns
    kept_share = anova.kept_share
    directions = remaining_directions(anova, kept_share, mixed)
    variant = np.hstack([_column_reader(kept_share, MOST_VARIANT_COLUMNS), kept_share[:, None] * directions])
    return FixedFeatures(kept_share, directions, variant, anova.offsets[1:] - anova.offsets[0], mixed)
