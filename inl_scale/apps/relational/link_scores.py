"""The scores of link prediction beside the average precision against random negatives."""

from __future__ import annotations

import numpy as np

from inl_scale.tasks.binary_scores import BinaryLabels, mean_ranking_score

POSITIVE, RANDOM, PARTNER, POPULAR = range(4)  # a true link, and the kinds of negative


def list_scores(
    source: np.ndarray, rank: np.ndarray, is_hit: np.ndarray, wanted: np.ndarray, count: int
) -> dict[str, float]:
    """Hit rate and NDCG at `count`, as means over the sources, each of which has `wanted` true targets."""
    gain = np.bincount(source, is_hit / np.log2(1 + rank), len(wanted))
    ideal = np.cumsum(1 / np.log2(2 + np.arange(count)))[wanted.clip(max=count) - 1]
    return {"hit_rate": float((gain > 0).mean()), "ndcg": float((gain / ideal).mean())}


def ranking_scores(probability: np.ndarray, link: np.ndarray, kind: np.ndarray) -> dict[str, float | None]:
    """Of some links, each with its random negatives. A tie counts half. Those with a historical one also face that."""
    number = np.unique(link, return_inverse=True)[1]
    own = np.zeros(number.max() + 1)
    own[number[kind == POSITIVE]] = probability[kind == POSITIVE]
    ahead = (kind == RANDOM) * (1 + np.sign(probability - own[number])) / 2
    hard = (kind != RANDOM) & np.isin(link, link[kind == PARTNER])
    against_partners = BinaryLabels(probability[None, hard], kind[None, hard] != PARTNER, np.ones((1, hard.sum())))
    return {
        "mrr": float((1 / (1 + np.bincount(number, ahead))).mean()),
        "historical-average-precision": mean_ranking_score([against_partners], "average-precision")
        if hard.any()
        else None,
    }
