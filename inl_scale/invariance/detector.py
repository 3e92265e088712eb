"""The shortcut detector, which reads the training nodes before any network trains.

It makes three independent proposals of what may be spurious: latent environments that correlate with the label,
features whose effect differs by region, and label priors that differ by `env`. Training data cannot tell a shortcut
from a lasting fact, so a proposal is only a reason to train a robust model too.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from inl_scale.invariance.anova import Anova, analyse_variance, unstable_features
from inl_scale.invariance.components import SearchSample
from inl_scale.invariance.fixed_edges import FixedEdges, fit_fixed_edges
from inl_scale.invariance.fixed_features import FixedFeatures, fit_fixed_features
from inl_scale.invariance.mixture import Mixture
from inl_scale.invariance.mixture_search import search
from inl_scale.invariance.regions import LEAST_SIGNAL, ClassEffects, regions_of
from inl_scale.invariance.seeds import Seeds
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import Matrix

FEWEST_NODES = 100
# How much more often a node's environment must be guessed when its class is known.
LEAST_ASSOCIATION = 0.05
STRICT_ASSOCIATION = 0.15
FAR_APART = 7  # deviations of the noise; the topics of a real graph lie closer together
MOST_SOURCE_COLUMNS = 2  # that may give the environments away without being taken for a shortcut


@dataclass
class LinearAssignment:
    """Assigns a node to an environment by its features alone: the argmax of x @ reader + bias."""

    reader: np.ndarray
    bias: np.ndarray

    def __call__(self, x: Matrix) -> np.ndarray:
        return np.asarray(x @ self.reader + self.bias).argmax(axis=1)


@dataclass
class LatentEnvironments:
    """Environments that are distinct within each class, and the fixed masks that hide them."""

    table: np.ndarray  # the environment of each seed
    mixture: Mixture
    components: np.ndarray
    anova: Anova
    features: FixedFeatures
    edges: FixedEdges | None
    is_beyond_doubt: bool  # the strict test, for where a false alarm would harm the only model

    @property
    def count(self) -> int:
        return self.mixture.offsets.shape[1]

    def of_labelled(self, x: Matrix, label_columns: np.ndarray) -> np.ndarray:
        return self.mixture.assign(x @ self.components, label_columns)

    @property
    def assignment(self) -> LinearAssignment:
        shares = np.bincount(self.table, minlength=self.count).clip(min=1) / len(self.table)
        return LinearAssignment(self.components @ self.mixture.pull[0], self.mixture.bias[0, 0] + np.log(shares))

    def describe(self) -> str:
        count = int((self.features.kept_share < 0.5).sum())
        how = f"{count:,} features predict the environment and little else"
        if self.features.mixed:
            how = "The features that predict the environment are mixed into all columns"
        return f"Found {self.count} environments that correlate with the label. {how}."


def search_mixture(sample: SearchSample) -> Mixture | None:
    """Search on one rank, so that rounding cannot give the others a different answer."""
    group = sample.seeds.group
    return group.share_object(search(sample.fitter, stream(sample.seeds.key, "search")) if group.rank == 0 else None)


def _comes_from_few_columns(sample: SearchSample, anova: Anova) -> bool:
    """Return whether one or two of the user's columns, such as a one-hot block, hold most of the signal."""
    signal = anova.environment_signal
    order = np.argsort(-signal, kind="stable")
    strongest = order[: 1 + np.searchsorted(signal[order].cumsum(), 0.9 * signal.sum())]
    if len(strongest) <= MOST_SOURCE_COLUMNS:
        return True
    x = sp.csr_matrix(sample.seeds.features(sample.positions)[:, strongest])
    return bool((x.data == 1).all() and x.getnnz(axis=1).max() <= MOST_SOURCE_COLUMNS)


def find_latent_environments(seeds: Seeds) -> LatentEnvironments | None:
    """Look for environments that correlate with the label. Every rank must call this, and the first one decides."""
    share = seeds.group.share_object
    if min(seeds.group.gather_objects(seeds.count)) < FEWEST_NODES:
        return None
    sample = SearchSample(seeds)
    if (mixture := search_mixture(sample)) is None:
        return None
    association = share(sample.fitter.association(mixture).better_guesses[0])
    if association < LEAST_ASSOCIATION:
        return None
    table = sample.table_of(mixture)
    anova = share(analyse_variance(seeds, table, mixture.offsets.shape[1]))
    features = share(fit_fixed_features(anova))
    edges = share(fit_fixed_edges(seeds, table, features))
    are_far_apart = mixture.nearest()[0] >= FAR_APART
    # A graph's own topics also go with its classes. They lie close together, in the same columns as the classes.
    are_topics = edges.cuts_real_edges if edges else features.mixed
    if not features.variant.shape[1] or (are_topics and not are_far_apart):
        return None
    is_strong = association >= STRICT_ASSOCIATION or are_far_apart
    is_beyond_doubt = share(bool(is_strong) and not _comes_from_few_columns(sample, anova))
    edges = None if are_topics else edges
    return LatentEnvironments(table, mixture, sample.components, anova, features, edges, is_beyond_doubt)


def find_unstable_features(
    seeds: Seeds, known: np.ndarray | None, valid: tuple[Matrix, np.ndarray] | None
) -> np.ndarray:
    """Return a mask of the features whose effect differs among training's regions, or is lost on validation.

    `known` is each seed's `env`, if there are several. `valid` holds validation's features and label columns.
    """
    unstable = np.zeros(len(seeds.mean), bool)
    if seeds.total_count < FEWEST_NODES:
        return unstable
    effects = ClassEffects.of(seeds)
    regions = regions_of(seeds, known)
    if regions is not None and len(np.unique(regions)) > 1:
        by_region = unstable_features(seeds, regions, int(regions.max()) + 1)
        # In a real graph, many features differ a little by region. A shortcut is a few that a model would lean on.
        unstable |= by_region & effects.stand_out(by_region)
    if valid:
        lost = effects.lost_on_validation(*valid)
        unstable |= lost & (effects.share_of(lost) >= LEAST_SIGNAL)
    return seeds.group.share_object(unstable)


def assignment_by(seeds: Seeds, features: np.ndarray) -> LinearAssignment:
    """Return two environments: the two sides of the direction in which a mask's features tell the labels apart."""
    effects = ClassEffects.of(seeds)
    deviation = np.sqrt(effects.noise)
    contrasts = (effects.coefficients - effects.coefficients.mean(axis=0)) * features / deviation
    direction = np.linalg.svd(contrasts, full_matrices=False)[2][0] / deviation
    reader = np.stack([direction, -direction], axis=1)
    return seeds.group.share_object(LinearAssignment(reader, -seeds.mean @ reader))
