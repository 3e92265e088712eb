"""The scores of link prediction beside the average precision against random negatives."""

from __future__ import annotations

import numpy as np

from inl_scale.graph.negatives import PARTNER, POSITIVE, RANDOM
from inl_scale.tasks.binary_scores import BinaryLabels, mean_ranking_score


def ranking_scores(probability: np.ndarray, link: np.ndarray, kind: np.ndarray) -> dict[str, float | None]:
    """Of some links, each with its random negatives and its historical one. A tie counts half."""
    number = np.unique(link, return_inverse=True)[1]
    own = np.zeros(number.max() + 1)
    own[number[kind == POSITIVE]] = probability[kind == POSITIVE]
    ahead = (kind == RANDOM) * (1 + np.sign(probability - own[number])) / 2
    hard = kind != RANDOM
    against_partners = BinaryLabels(probability[None, hard], kind[None, hard] != PARTNER, np.ones((1, hard.sum())))
    return {
        "mrr": float((1 / (1 + np.bincount(number, ahead))).mean()),
        "historical-average-precision": mean_ranking_score([against_partners], "average-precision"),
    }
