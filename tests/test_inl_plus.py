import json

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import normalized_mutual_info_score

import inl_scale
from benchmarks.common import learner_for
from inl_scale.environments.feature_gate import fit_feature_gate
from inl_scale.environments.streamed import TrainingRows
from inl_scale.graph.build import write_store
from inl_scale.graph.store import Store
from inl_scale.training.gating import prepare_gating
from inl_scale.training.selection import Best, choose_strength
from tests.graphs import shifted_parts, toy_parts


def gating_of(run):
    return json.loads((run.path / "result.json").read_text())["gating"]


def test_it_recovers_most_of_what_the_shift_took_and_says_what_it_did(tmp_path, cli):
    store, clean = (
        inl_scale.generate("shift", tmp_path / signal, ratio=0.9, signal=signal) for signal in ("both", "none")
    )
    erm, ceiling = (
        inl_scale.train(data, tmp_path / f"erm {data.name}", method="erm", epochs=25, quiet=True).scores["test"]
        for data in (store, clean)
    )
    outcome = cli("train", store, "--out", tmp_path / "run", "--method", "inl-plus", "--epochs", 25).ok()
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert ceiling - erm > 0.15 and result["scores"]["test"] - erm > 0.7 * (ceiling - erm)
    assert (
        "3 environments" in outcome.err and "reweighted" in outcome.err and "Gated: features and edges" in outcome.err
    )
    assert result["gating"]["erm_by_the_same_rule"]["test"] < erm + 0.1
    assert min(inl_scale.explain(tmp_path / "run", store, tmp_path / "out").values()) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"environments": 2, "noise": "binary"},
        {"environments": 6, "unequal": True},
        {"environments": 4, "rotate": True, "noise": "skewed"},
    ],
)
def test_it_chooses_k_itself(tmp_path, options):
    store = Store(inl_scale.generate("shift", tmp_path / "store", **options))
    learner = learner_for(store, method="inl-plus")
    assert learner.source.count == options["environments"]
    assert normalized_mutual_info_score(store["truth_environment"][learner.context.nodes], learner.source.table) > 0.97


def test_with_no_environments_it_is_erm(tmp_path):
    nodes, edges = toy_parts(count=1500)
    store = write_store(tmp_path / "store", nodes, [edges])
    erm, plus = (
        inl_scale.train(store, tmp_path / method, method=method, epochs=3, quiet=True) for method in ("erm", "inl-plus")
    )
    assert gating_of(plus)["environment_sizes"] == [900] and plus.scores == erm.scores


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("source", ["class-conditional", "known"])
def test_wide_sparse_features_many_labels_and_known_environments(tmp_path, source, multilabel):
    nodes, edges = shifted_parts(1500, multilabel=multilabel)
    nodes.x = sp.hstack([sp.csr_matrix(nodes.x), sp.random(1500, 600, 0.01, random_state=0)], format="csr")
    store = write_store(tmp_path / "store", nodes, edges)
    gating = prepare_gating(learner_for(store, method="inl-plus", environment_source=source))
    kept = gating.learners["features"].model.feature_mask.invariance()
    assert "x_indptr" in store and len(gating.findings["environment_sizes"]) == 3
    assert kept[6:14].max() < 0.2 and kept[:6].min() > 0.7 and kept[14:].mean() > 0.95


def test_the_gate_is_the_dense_analysis_of_variance(tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.environments.streamed.CHUNK_CELLS", 1)
    nodes, edges = shifted_parts(1500)
    nodes.x = nodes.x @ np.linalg.qr(np.random.default_rng(0).normal(size=(14, 14)))[0]
    learner = learner_for(write_store(tmp_path / "store", nodes, edges), method="inl-plus", environment_source="known")
    fitted = fit_feature_gate(TrainingRows(learner.context), nodes.domain[:900], 3)
    design = np.hstack([np.eye(3)[nodes.domain[:900]], np.eye(3)[nodes.y[:900]]])
    offsets = np.linalg.lstsq(design, nodes.x[:900].astype(np.float32), rcond=None)[0][:3]
    np.testing.assert_allclose(fitted.offsets, offsets[1:] - offsets[0], atol=1e-8)
    gated = fitted.offsets * fitted.gate
    assert fitted.mixed and np.linalg.norm(
        gated - gated @ fitted.directions @ fitted.directions.T
    ) < 0.05 * np.linalg.norm(gated)


@pytest.mark.parametrize("change", ["nothing", "features", "correlation"])
def test_validation_is_reweighted_only_when_it_looks_like_training(tmp_path, change):
    nodes, edges = shifted_parts(3000, shortcut_in_validation=change != "correlation")
    nodes.x[1800:2400, :3] += change == "features"
    weight = prepare_gating(learner_for(write_store(tmp_path / "store", nodes, edges), method="inl-plus")).valid_weight
    assert (weight is not None) == (change == "nothing")
    if weight is not None:
        agree = (nodes.domain == nodes.y)[1800:2400]
        assert agree.mean() > 0.8 and np.average(agree, weights=weight) == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize(
    ("by_fold", "chosen"),
    [
        ([0.42, 0.63, 0.51, 0.52], ["features", "features"]),
        ([0.62, 0.43, 0.61, 0.42], ["none", "features"]),
        ([0.38, 0.57, 0.49, 0.48], ["none", "none"]),
    ],
)
def test_a_clear_winner_is_kept_and_a_tie_goes_to_gating_only_under_a_shortcut(by_fold, chosen):
    bests = {"none": Best(1, 0.5, [0.4, 0.6, 0.5, 0.5]), "features": Best(1, np.mean(by_fold), by_fold)}
    assert [choose_strength(bests, shortcut) for shortcut in (False, True)] == chosen
