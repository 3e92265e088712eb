"""The environments' label priors, taken out of the loss so that a model gains nothing by learning them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from inl_scale.invariance.seeds import Seeds

HEAVIEST = 30.0  # weight of one node
LEAST_ASSOCIATION = 0.1


@dataclass
class LabelPriors:
    """With `offsets` added to a model's logits, its loss is least where it ignores the environment.

    A regression has no logits, so there each seed's loss is weighted instead.
    """

    offsets: np.ndarray  # [environments, outputs]: log P(y | e) / P(y), or for each label its log odds ratio
    weights: np.ndarray | None  # of each seed: P(y) / P(y | e), over quantile bins
    association: (
        float  # how far P(y | e) lies from P(y), in total variation beyond chance, as a share of the most it could
    )

    @classmethod
    def of(cls, seeds: Seeds, table: np.ndarray, count: int) -> LabelPriors:
        labels = seeds.labels
        classes = 2 if labels.ndim > 1 else max(seeds.outputs, *seeds.group.gather_objects(labels.max(initial=0) + 1))
        counts = seeds.label_total(lambda at: cell_counts(labels[at], table[at], count, classes))
        return cls.of_counts(counts, labels, table, seeds.outputs)

    @classmethod
    def of_counts(cls, counts: np.ndarray, labels: np.ndarray, table: np.ndarray, outputs: int) -> LabelPriors:
        sizes = counts.sum(axis=2, keepdims=True)
        overall = (counts.sum(axis=0) + 0.5) / (counts.sum(axis=0) + 0.5).sum(axis=1, keepdims=True)
        prior = counts.shape[2]  # nodes with the overall shares, which keep a small environment's near those
        own = (counts + prior * overall) / (sizes + prior)

        excess = np.abs(own - overall) - 2 * np.sqrt(overall * (1 - overall) / (sizes + prior))
        distance = (sizes * excess.clip(min=0)).sum() / 2
        association = float(distance / (sizes * overall * (1 - overall)).sum().clip(min=1e-9))
        if labels.ndim > 1:
            return cls(logit(own[:, :, 1]) - logit(overall[:, 1]), None, association)
        ratio = (own / overall)[:, 0]
        if outputs > 1:
            return cls(np.log(ratio), None, association)
        return cls(np.zeros((len(counts), 1)), (1 / ratio[table, labels]).clip(max=HEAVIEST), association)

    @property
    def are_uneven(self) -> bool:
        return self.association >= LEAST_ASSOCIATION


def cell_counts(labels: np.ndarray, table: np.ndarray, count: int, classes: int) -> np.ndarray:
    """[environments, labels, classes]. One class a node counts as one label, and each of many has two classes."""
    columns = labels.reshape(len(labels), int(np.prod(labels.shape[1:])))
    width = columns.shape[1]
    cells = (table[:, None].astype(np.int64) * width + np.arange(width)) * classes + columns
    return np.bincount(cells[columns >= 0], minlength=count * width * classes).reshape(count, width, classes) * 1.0


def independence_weights(table: np.ndarray, label_columns: np.ndarray) -> np.ndarray:
    """Return P(e) / P(e | y) for each of some held-out nodes. So weighted, they give no reward for knowing e."""
    _, own = np.unique(table, return_inverse=True)
    indicators = sp.csr_matrix((np.ones(len(own)), (own, np.arange(len(own)))))
    inverse_gram = np.linalg.pinv(label_columns.T @ label_columns, 1e-10, hermitian=True)
    given_class = np.einsum("nc,nc->n", label_columns, (indicators @ label_columns @ inverse_gram)[own])
    overall = np.bincount(own)[own] / len(own)
    return overall / np.maximum(given_class, overall / HEAVIEST)
