"""Our scores, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.table import fit_task
from inl_scale.tasks.task import StoredLabels

RANKING = {"roc-auc": metrics.roc_auc_score, "average-precision": metrics.average_precision_score}


def task_for(y, metric):
    return fit_task(
        StoredLabels(y, list("01234")[: y.shape[1] if y.ndim == 2 else y.max() + 1], ""), TaskSettings(metric=metric)
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("metric", RANKING)
def test_rankings_with_ties_weights_and_missing_labels(monkeypatch, metric, seed):
    monkeypatch.setattr("inl_scale.tasks.binary_scores._CELLS_AT_ONCE", 200)
    random = np.random.default_rng(seed)
    y, p, weight = random.integers(-1, 2, (80, 5)), random.random((80, 5)).round(1), random.random(80)
    y[:, 4] = 0
    expected = [RANKING[metric](t[t >= 0], s[t >= 0], sample_weight=weight[t >= 0]) for t, s in zip(y.T[:4], p.T)]
    assert task_for(y, metric).score(p, y, weight) == pytest.approx(np.mean(expected), abs=1e-12)


@pytest.mark.parametrize(
    ("classes", "metric", "average"), [(2, "f1", "binary"), (2, "macro-f1", "macro"), (4, "macro-f1", "macro")]
)
def test_f1(classes, metric, average):
    random = np.random.default_rng(0)
    y, p, weight = random.integers(classes, size=90), random.dirichlet(np.ones(classes), 90), random.random(90)
    expected = metrics.f1_score(y, p.argmax(axis=1), average=average, sample_weight=weight)
    assert task_for(y, metric).score(p, y, weight) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "macro-f1"])
def test_no_threshold_beats_the_chosen_one(metric):
    random = np.random.default_rng(0)
    p = random.random(200).round(2)
    y, p = (random.random(200) < p**3).astype(int), np.c_[1 - p, p]
    task = task_for(y, metric)
    others = [task.model_copy(update={"thresholds": [cut]}).score(p, y) for cut in np.arange(0.005, 1, 0.01)]
    assert task.tuned(p, y).score(p, y) == pytest.approx(max(others))
