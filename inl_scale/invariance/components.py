"""The training nodes' principal components, streamed, and a sample of the nodes in them."""

from __future__ import annotations

import numpy as np

from inl_scale.invariance.mixture import Fitter, Mixture
from inl_scale.invariance.seeds import Seeds
from inl_scale.ops.keys import stream

SAMPLE = 4096
MOST_COMPONENTS = 32
NODES_PER_COMPONENT = 20
_POWER_STEPS = 4


def principal_components(
    seeds: Seeds, width: int, kept_share: np.ndarray | float = 1, without: np.ndarray | None = None
) -> np.ndarray:
    """[features, at most `width`]: reads the leading ones, by subspace iteration.

    They are those of the masked and scaled features, once the directions in `without` are projected out.
    """
    mean = seeds.mean
    units = seeds.units
    factor = (kept_share / units)[:, None]
    removed = np.linalg.qr(np.zeros((len(mean), 0)) if without is None else without / units[:, None])[0]

    def rest(columns: np.ndarray) -> np.ndarray:
        return columns - removed @ (removed.T @ columns)

    def covariance_times(probe: np.ndarray) -> np.ndarray:
        return seeds.total(lambda _, x, y: x.T @ (x @ probe)) - seeds.total_count * np.outer(mean, mean @ probe)

    image = stream(seeds.key, "components").normal(size=(len(mean), min(len(mean), width + 8)))
    for _ in range(_POWER_STEPS):
        basis = rest(np.linalg.qr(image)[0])
        image = rest(factor * covariance_times(factor * basis))
    return factor * basis @ np.linalg.eigh(basis.T @ image)[1][:, ::-1][:, :width]


def _even_sample(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions of as many nodes of each class as it has, up to one limit. With many labels, of any nodes."""
    order = random.permutation(len(labels))
    if labels.ndim == 1:
        order = order[np.argsort(labels[order], kind="stable")]
        place_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        order = order[np.argsort(place_in_class, kind="stable")]
    return np.sort(order[:SAMPLE])


class SearchSample:
    """The leading components and the labels of some training nodes, the same on all ranks that share a loader."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        width = max(1, min(MOST_COMPONENTS, seeds.total_count // NODES_PER_COMPONENT))
        # LAPACK fixes no eigenvector's sign, so unlike processors could disagree.
        self.components = seeds.group.share_object(principal_components(seeds, width))
        self.positions = _even_sample(seeds.labels, stream(seeds.key, "sample"))
        self.x = seeds.rows(lambda x, y: x @ self.components, self.positions)
        self.y = seeds.label_columns(self.positions)
        self.fitter = Fitter(self.x, self.y)

    def mixture_of(self, table: np.ndarray, count: int) -> Mixture:
        """The model of a table of environments, wherever that came from."""
        return self.fitter.fit(np.eye(count)[table[self.positions]][None])

    def table_of(self, mixture: Mixture) -> np.ndarray:
        """Return every training node's environment."""
        return self.seeds.rows(lambda x, y: mixture.assign(x @ self.components, y))
