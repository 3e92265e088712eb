"""The feature gate of `inl-plus`, from a table of environments and with no training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from inl_scale.methods.inl_plus.mixture import environment_design
from inl_scale.methods.inl_plus.streamed import TrainingNodes


@dataclass(frozen=True)
class FeatureGateRule:
    class_precedence: float = 3  # the environment must explain this many times what the class does
    # Columns are dropped only if they hold most of the environments' signal, and little of the classes'.
    least_removed: float = 0.75
    most_lost: float = 0.1
    most_variant_columns: int = 256  # that the edge gate reads


@dataclass
class FeatureGate:
    kept_share: np.ndarray  # [features], from 0 to 1
    directions: np.ndarray  # [features, few], orthonormal: the environments' offsets that get past that
    variant: np.ndarray  # [features, some]: reads what was gated out
    offsets: np.ndarray  # [K - 1, features]: they span the environments' offsets
    mixed: bool  # no columns hold the environments' signal by themselves, so all are kept


@dataclass
class Anova:
    """Of each feature j, in the model x_j = a[class, j] + b[environment, j] + noise."""

    offsets: np.ndarray  # [K, features]: b
    design: np.ndarray  # [K, K]: R^T R, for the environments' indicators R with the classes regressed out
    noise: np.ndarray  # [features]: the residual variance
    # Each factor's sum of squares given the other, over the noise. It is chi-squared if the factor has no effect.
    by_environment: np.ndarray
    by_class: np.ndarray
    environment_by_chance: float
    class_by_chance: float


def analyse_variance(nodes: TrainingNodes, table: np.ndarray, count: int) -> Anova:
    """Least squares from two streamed sums, D^T D and D^T X, where D = [environment indicators E, labels Y]."""

    def indicators(positions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(count)[table[positions]], y])

    gram = nodes.total(lambda positions, x, y: indicators(positions, y).T @ indicators(positions, y))
    sums = nodes.total(lambda positions, x, y: (x.T @ indicators(positions, y)).T)
    environment_sums, label_sums = np.split(sums, [count])
    sizes = gram.diagonal()[:count]

    # R = E - Y (Y^T Y)^+ Y^T E, and b = (R^T R)^+ R^T X.
    label_inverse = np.linalg.pinv(gram[count:, count:], 1e-10, hermitian=True)
    environment_given_label = label_inverse @ gram[count:, :count]
    design = environment_design(sizes, gram[count:, :count], environment_given_label)
    residual_sums = environment_sums - environment_given_label.T @ label_sums
    offsets = np.linalg.pinv(design, 1e-9, hermitian=True) @ residual_sums

    # Sums of squares: SS(E | Y) = b^T R^T R b, and SS(Y | E) = SS(Y) + SS(E | Y) - SS(E).
    environment_given_class = (offsets * (design @ offsets)).sum(axis=0)
    class_alone = (label_sums * (label_inverse @ label_sums)).sum(axis=0)
    environment_alone = (environment_sums**2 / sizes.clip(min=1)[:, None]).sum(axis=0)
    explained = class_alone + environment_given_class
    class_given_environment = explained - environment_alone

    total = nodes.count * nodes.mean_square
    unexplained = np.maximum(total - explained, 1e-6 * total + 1e-30)
    noise = unexplained / max(1, nodes.count - len(gram))
    return Anova(
        offsets=offsets,
        design=design,
        noise=noise,
        by_environment=environment_given_class / noise,
        by_class=class_given_environment / noise,
        environment_by_chance=chdtri(count - 1, 0.001),  # chi-squared's upper quantile
        class_by_chance=chdtri(len(gram) - count - 1, 0.01),
    )


def column_shares(anova: Anova, rule: FeatureGateRule) -> np.ndarray | None:
    """1 - e / (e + 3 c + chance), for each factor's signal beyond chance, e and c. None if the features are mixed."""
    environment_signal = (anova.by_environment - anova.environment_by_chance).clip(min=0)
    class_signal = (anova.by_class - anova.class_by_chance).clip(min=0)
    total = environment_signal + rule.class_precedence * class_signal + anova.environment_by_chance
    share = 1 - environment_signal / total
    dropped = share < 0.5
    removes_too_little = environment_signal[dropped].sum() < rule.least_removed * environment_signal.sum()
    loses_too_much = class_signal[dropped].sum() > rule.most_lost * class_signal.sum()
    if removes_too_little or loses_too_much:
        return None
    return np.where(dropped, share**4, share)  # training would scale a small rest back up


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


def fit_feature_gate(
    nodes: TrainingNodes, table: np.ndarray, count: int, rule: FeatureGateRule = FeatureGateRule()
) -> FeatureGate:
    anova = analyse_variance(nodes, table, count)
    shares = column_shares(anova, rule)
    mixed = shares is None
    kept_share = np.ones(len(anova.noise)) if shares is None else shares
    directions = remaining_directions(anova, kept_share, mixed)
    variant = np.hstack([_column_reader(kept_share, rule.most_variant_columns), kept_share[:, None] * directions])
    return FeatureGate(kept_share, directions, variant, anova.offsets[1:] - anova.offsets[0], mixed)
