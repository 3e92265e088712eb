"""From scores by method, seed and split to means, paired intervals and a verdict."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from inl_scale.apps.commands.printing import difference, points
from inl_scale.config.tasks import ERROR_METRICS, merit
from inl_scale.methods.table import METHODS

BASELINE = "erm"
BySeed = dict[int, float]


def spread_of(values: BySeed) -> dict[str, float | None]:
    scores = list(values.values())
    return {
        "mean": float(np.mean(scores)) if scores else None,
        "deviation": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
    }


def paired(ours: BySeed, baseline: BySeed) -> dict[str, Any] | None:
    """The mean difference over the seeds that both finished, with Student's 95% interval."""
    gaps = np.array([ours[seed] - baseline[seed] for seed in ours if seed in baseline])
    if len(gaps) < 2:
        return {"mean": float(gaps[0]), "low": None, "high": None, "seeds": 1} if len(gaps) else None
    mean = float(gaps.mean())
    margin = float(stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps))
    return {"mean": mean, "low": mean - margin, "high": mean + margin, "seeds": len(gaps)}


def summarise(
    scores: dict[str, dict[int, dict[str, float | None]]], test_sets: list[str], metric: str
) -> dict[str, dict[str, Any]]:
    """`scores` is by method, then seed, then split. A test set whose score is undefined is left out."""

    def by_seed(method: str, *splits: str) -> BySeed:
        found = {
            seed: [value for split in splits if (value := own.get(split)) is not None]
            for seed, own in scores[method].items()
        }
        return {seed: float(np.mean(values)) for seed, values in found.items() if values}

    summary = {}
    for method in scores:
        spreads = {split: spread_of(by_seed(method, split)) for split in ("valid", *test_sets)}
        means = {split: mean for split in test_sets if (mean := spreads[split]["mean"]) is not None}
        compared = method != BASELINE
        summary[method] = {
            "scores": spreads,
            "mean_of_tests": spread_of(by_seed(method, *test_sets)),
            "mean_of_tests_by_seed": list(by_seed(method, *test_sets).values()),
            "worst_test_set": min(means, key=lambda split: merit(means[split], metric), default=None),
            "against_erm": paired(by_seed(method, *test_sets), by_seed(BASELINE, *test_sets)) if compared else None,
            "against_erm_by_set": {
                split: paired(by_seed(method, split), by_seed(BASELINE, split)) for split in test_sets if compared
            },
        }
    return summary


def worded(gap: dict[str, Any], metric: str) -> str:
    return f"{difference(gap, metric)} in {metric}" if metric in ERROR_METRICS else f"{difference(gap)} points"


def verdict(methods: dict[str, dict[str, Any]], metric: str) -> list[str]:
    lines = []
    winners = []
    for name, method in methods.items():
        gap = method["against_erm"]
        if name == BASELINE:
            continue
        if gap is None:
            lines.append(f"{name}: no comparison, because it or erm has no finished run.")
        elif gap["low"] is None:
            lines.append(f"{name}: {worded(gap, metric)} against erm on one seed, which cannot show a difference.")
        else:
            finding = "no detectable difference from"
            if gap["low"] > 0 or gap["high"] < 0:
                finding = "better than" if merit(gap["mean"], metric) > 0 else "worse than"
            lines.append(f"{name}: {finding} plain training, {worded(gap, metric)} over {gap['seeds']} seeds.")
            if finding == "better than":
                winners.append(name)
    if len(lines) > 1 and winners:
        lines.append(f"Each interval is 95% by itself: with {len(lines)} methods, confirm a narrow win on more seeds.")
    elif lines and not winners:
        lines.append("Nothing here is shown to beat plain training on this graph.")
    return lines


def against_baselines(methods: dict[str, dict[str, Any]], metric: str) -> list[str]:
    """Whether the best network was worth its time, beside the best model of neighbourhood summaries."""
    means = {name: own["mean_of_tests"]["mean"] for name, own in methods.items()}
    ranked = sorted((name for name in means if means[name] is not None), key=lambda name: -merit(means[name], metric))
    baseline = next((name for name in ranked if METHODS[name].fitter), None)
    network = next((name for name in ranked if not METHODS[name].fitter), None)
    if baseline is None or network is None:
        return []
    quick, slow = (
        f"{name} ({points(methods[name]['mean_of_tests'], metric)}, fitted in {methods[name]['seconds']:.2g} s)"
        for name in (baseline, network)
    )
    if ranked[0] == baseline:
        return [f"A simple model wins: {quick} has a better mean than any network. The best of those is {slow}."]
    return [f"The best network, {slow}, has a better mean than the best simple model, {quick}."]
