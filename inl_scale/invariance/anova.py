"""What each feature tells of the environment and of the class, from all-reduced counts and sums."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from inl_scale.invariance.seeds import Seeds

CLASS_PRECEDENCE = 3  # the environment must explain this many times what the class does
# Columns are variant only if they hold most of the environments' signal, and little of the classes'.
LEAST_REMOVED = 0.75
MOST_LOST = 0.1
# A feature is unstable if its gradient's variance passes both: a share of its noise, and of the squared mean gradient.
LEAST_EFFECT = 0.005
LEAST_RELATIVE_EFFECT = 0.2


def environment_design(sizes: np.ndarray, with_labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """R^T R for the environments' indicators R, once the labels are regressed out of them."""
    return sizes[..., None] * np.eye(sizes.shape[-1]) - with_labels.mT @ prior


@dataclass
class Anova:
    """An analysis of variance of each feature j, in the model x_j = a[class, j] + b[environment, j] + noise."""

    offsets: np.ndarray  # [K, features]: b
    design: np.ndarray  # [K, K]: R^T R, for the environments' indicators R with the classes regressed out
    prior: np.ndarray  # [label columns, K]: y @ prior is P(environment | class)
    noise: np.ndarray  # [features]: the residual variance
    explained: np.ndarray  # the sum of squares of a + b
    # Each factor's sum of squares given the other, over the noise. It is chi-squared if the factor has no effect.
    by_environment: np.ndarray
    by_class: np.ndarray
    environment_by_chance: float
    class_by_chance: float

    @property
    def environment_signal(self) -> np.ndarray:
        return (self.by_environment - self.environment_by_chance).clip(min=0)

    @property
    def class_signal(self) -> np.ndarray:
        return (self.by_class - self.class_by_chance).clip(min=0)

    @property
    def invariant_share(self) -> np.ndarray:
        """1 - e / (e + 3 c + chance), for each factor's signal beyond chance, e and c."""
        total = self.environment_signal + CLASS_PRECEDENCE * self.class_signal + self.environment_by_chance
        return 1 - self.environment_signal / total

    @property
    def has_variant_columns(self) -> bool:
        """Return whether some features predict the environment and little else, as a shortcut's do."""
        variant = self.invariant_share < 0.5
        removes_enough = self.environment_signal[variant].sum() >= LEAST_REMOVED * self.environment_signal.sum()
        return bool(removes_enough and self.class_signal[variant].sum() <= MOST_LOST * self.class_signal.sum())

    @property
    def kept_share(self) -> np.ndarray:
        """Return the fixed mask. A variant feature keeps next to nothing, since training would scale a rest back up."""
        share = self.invariant_share if self.has_variant_columns else np.ones(len(self.noise))
        return np.where(share < 0.5, share**4, share)


def analyse_variance(seeds: Seeds, table: np.ndarray, count: int) -> Anova:
    """Least squares from two streamed sums, D^T D and D^T X, where D = [environment indicators E, labels Y]."""

    def indicators(positions: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(count)[table[positions]], seeds.label_columns(positions)])

    gram = seeds.label_total(lambda positions: (both := indicators(positions)).T @ both)
    sums = seeds.total(lambda positions, x, y: (x.T @ indicators(positions)).T)
    environment_sums, label_sums = np.split(sums, [count])
    sizes = gram.diagonal()[:count]

    # R = E - Y (Y^T Y)^+ Y^T E, and b = (R^T R)^+ R^T X.
    label_inverse = np.linalg.pinv(gram[count:, count:], 1e-10, hermitian=True)
    prior = label_inverse @ gram[count:, :count]
    design = environment_design(sizes, gram[count:, :count], prior)
    residual_sums = environment_sums - prior.T @ label_sums
    offsets = np.linalg.pinv(design, 1e-9, hermitian=True) @ residual_sums

    # Sums of squares: SS(E | Y) = b^T R^T R b, and SS(Y | E) = SS(Y) + SS(E | Y) - SS(E).
    environment_given_class = (offsets * (design @ offsets)).sum(axis=0)
    class_alone = (label_sums * (label_inverse @ label_sums)).sum(axis=0)
    environment_alone = (environment_sums**2 / sizes.clip(min=1)[:, None]).sum(axis=0)
    explained = class_alone + environment_given_class
    total = seeds.sum_of_squares
    noise = np.maximum(total - explained, 1e-6 * total + 1e-30) / max(1, sizes.sum() - len(gram))
    return Anova(
        offsets=offsets,
        design=design,
        prior=prior,
        noise=noise,
        explained=explained,
        by_environment=environment_given_class / noise,
        by_class=(explained - environment_alone) / noise,
        environment_by_chance=chdtri(count - 1, 0.001),  # chi-squared's upper quantile
        class_by_chance=chdtri(len(gram) - count - 1, 0.01),
    )


def unstable_features(seeds: Seeds, table: np.ndarray, count: int) -> np.ndarray:
    """Mark the features whose association with the class differs among the environments.

    At zero weights, a linear classifier's gradient is each class's mean of a feature, which no model can game. Its
    variance among the environments is the analysis of variance's interaction. The cut is on the size of that effect,
    since any effect at all is significant on a large graph.
    """
    anova = analyse_variance(seeds, table, count)
    by_cells = np.zeros_like(anova.explained)
    pooled_gram = 0.0
    freedom = 0
    present = 0
    for environment in range(count):
        members = np.flatnonzero(table == environment)
        both = seeds.total(lambda _, x, y: np.hstack([y.T @ y, (x.T @ y).T]), members)
        gram, sums = np.split(both, [len(both)], axis=1)
        by_cells += (sums * (np.linalg.pinv(gram, 1e-10, hermitian=True) @ sums)).sum(axis=0)
        pooled_gram += gram
        freedom += int(np.linalg.matrix_rank(gram, hermitian=True))
        present += bool(gram.any())
    freedom -= int(np.linalg.matrix_rank(pooled_gram, hermitian=True)) + present - 1
    if freedom < 1:
        return np.zeros(len(by_cells), bool)

    # Units do not shrink with rarity, as noise does: a word that a few nodes of one cell share is no finding.
    noise = np.maximum(anova.noise, seeds.units**2 / 2)
    interaction = (by_cells - anova.explained) / noise
    least = np.maximum(LEAST_EFFECT * seeds.total_count, LEAST_RELATIVE_EFFECT * anova.by_class * anova.noise / noise)
    return (interaction > chdtri(freedom, 1e-4)) & (interaction - freedom > least)
