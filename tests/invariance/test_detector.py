import json

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.ndimage import uniform_filter1d
from scipy.special import expit
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.pairwise import cosine_similarity

import inl_scale
from harness.trainers import trainer_for
from inl_scale.config.run import Config
from inl_scale.graph.build import write_store
from inl_scale.graph.store import Store
from inl_scale.invariance.anova import analyse_variance
from inl_scale.invariance.components import _even_sample, principal_components
from inl_scale.invariance.fixed_features import fit_fixed_features
from inl_scale.methods.environments import ClassConditional
from inl_scale.methods.table import resolve
from inl_scale.ops.collectives import Group
from inl_scale.training.models import new_models
from inl_scale.training.sizes import settle
from tests.graphs import history, shifted_parts, shifted_store, toy_parts
from tests.oracle import BACKBONES


def proposed(store, **settings):
    """Return the findings, and the robust model's trainer if there is one."""
    config, schema = settle(store, resolve(Config.parse(settings)))
    models = new_models(store, schema, config, Group())
    return models.proposal, models.trainers.get("robust")


def shortcuts_of(run):
    return json.loads((run.path / "result.json").read_text()).get("shortcuts")


@pytest.mark.parametrize(
    "options",
    [
        {"environments": 2, "noise": "binary"},
        {"environments": 6, "unequal": True},
        {"environments": 4, "rotate": True, "noise": "skewed"},
        {"width": 24, "links": "random", "ratio": 0.9},
    ],
)
def test_it_chooses_k_itself(tmp_path, options):
    store = Store(inl_scale.generate("shift", tmp_path / "store", **options))
    source = ClassConditional(trainer_for(store, method="erm").context)
    assert source.count == options.get("environments", 3)
    assert normalized_mutual_info_score(store.truth.environment[source.context.nodes], source.table) > 0.9


@pytest.mark.parametrize("decoy", ["a common word", "outliers", "a loud column", "a part of one class"])
def test_tight_clusters_that_are_no_shortcut_do_not_hide_the_environments(tmp_path, decoy):
    (nodes, edges), random = shifted_parts(1500), np.random.default_rng(2)
    extra = {
        "a common word": random.random((1500, 1)) < 0.4,
        "outliers": 30 * (random.random((1500, 1)) < 0.012) + random.normal(size=(1500, 5)),
        "a loud column": 100 * random.lognormal(size=(1500, 1)),
        "a part of one class": 3 * ((random.random(1500) < 0.25) & (nodes.y == 0))[:, None] + random.random((1500, 1)),
    }
    nodes.x = np.hstack([nodes.x, extra[decoy]])
    source = ClassConditional(trainer_for(write_store(tmp_path / "store", nodes, edges), method="erm").context)
    assert source.count == 3 and normalized_mutual_info_score(nodes.domain[:900], source.table) > 0.95


def test_the_shortcut_of_a_rare_class_is_found(tmp_path):
    (nodes, edges), random = toy_parts(20_000, classes=2), np.random.default_rng(0)
    nodes.y = (random.random(20_000) < 0.01).astype(int)
    environment = nodes.y ^ (random.random(20_000) < 0.1)
    nodes.x = np.hstack([nodes.y[:, None], np.repeat(2 * environment[:, None], 8, axis=1)]) + random.normal(
        size=(20_000, 9)
    )
    kept = proposed(write_store(tmp_path / "store", nodes, [edges]), method="inl-plus")[
        1
    ].model.feature_mask.invariance()
    assert kept[0] > 0.9 and kept[1:].max() < 0.1


def test_the_sample_takes_all_of_a_rare_class(monkeypatch):
    monkeypatch.setattr("inl_scale.invariance.components.SAMPLE", 50)
    labels = np.repeat([2, 0, 1], [500, 10, 100])
    assert np.bincount(labels[_even_sample(labels, np.random.default_rng(0))]).tolist() == [10, 20, 20]


def test_random_links_are_told_from_real_edges_by_the_invariant_features(tmp_path):
    store = inl_scale.generate("shift", tmp_path / "store", ratio=0.9, links="random")
    inl_scale.train(store, tmp_path / "run", shortcuts="remove", epochs=3, quiet=True)
    assert inl_scale.explain(tmp_path / "run", store, tmp_path / "out")["edge mask ROC-AUC"] > 0.75


def test_the_fixed_edge_mask_is_its_dense_formula(tmp_path):
    trainer = proposed(shifted_store(tmp_path / "store", 900), dtype="float64")[1]
    mask, batch = trainer.model.edge_mask, next(trainer.loader.by_environment(trainer.plan(1)))[0].blocks
    readings = (batch.x @ mask.network.reader - mask.network.center).numpy()
    log_odds = 0
    for z, table in zip(np.split(readings, mask.network.widths[:1], axis=1), mask.log_odds.numpy()):
        cosine = cosine_similarity(z)[batch.target, batch.source]
        log_odds = log_odds + np.interp(cosine, np.linspace(-1, 1, len(table)), table)
    np.testing.assert_allclose(mask(batch, 1), expit(log_odds) ** 3, atol=1e-9)
    assert np.ptp(log_odds) > 3


def test_the_components_are_the_dense_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.invariance.seeds.CHUNK_CELLS", 1)
    nodes, edges = shifted_parts(1500)
    nodes.x = sp.csr_matrix(nodes.x * (np.abs(nodes.x) > 0.5), dtype=np.float32)
    rows = trainer_for(write_store(tmp_path / "store", nodes, edges), dtype="float64").context.seeds
    x = nodes.x[:900].toarray().astype(float)
    x -= x.mean(axis=0)
    scale = 0.8 * x.var(axis=0) / np.abs(x).mean(axis=0)
    np.testing.assert_allclose(rows.units, scale, rtol=1e-5)
    left, lengths, _ = np.linalg.svd(x / scale, full_matrices=False)
    np.testing.assert_allclose(np.abs(x @ principal_components(rows, 6)), np.abs(left * lengths)[:, :6], atol=1e-4)


def test_environments_that_do_not_correlate_with_the_label_are_no_shortcut(tmp_path):
    assert proposed(write_store(tmp_path / "store", *shifted_parts(1500, tied=0)))[0] is None


@pytest.mark.parametrize("real", [False, True])
def test_communities_of_the_real_graph_are_no_shortcut(tmp_path, real):
    (nodes, edges), random = shifted_parts(1500), np.random.default_rng(3)
    nodes.x[:, 6:] += 0.5 * random.normal(size=(1500, 8))
    order = np.r_[edges[1].source, edges[1].target[-1]]  # the edges inside an environment join its runs
    shared = np.empty((1500, 40))
    shared[order] = uniform_filter1d(random.normal(size=shared.shape), 5, axis=0) * 5**0.5
    nodes.x = np.hstack([nodes.x, shared if real else random.permutation(shared)])
    proposal, _ = proposed(write_store(tmp_path / "store", nodes, edges), shortcuts="remove")
    assert ("environments" in proposal.findings) != real


@pytest.mark.parametrize("seed", [3, 5])
def test_the_topics_of_cora_are_no_shortcut(shared, tmp_path, seed):
    store = Store(inl_scale.import_graph("cora", tmp_path / "store", from_dir=shared / "planetoid"))
    assert proposed(store, seed=seed)[0] is None


def test_most_training_nodes_may_have_no_label(tmp_path):
    nodes, edges = shifted_parts(4000)
    nodes.y[300:2400] = -1
    proposal, _ = proposed(write_store(tmp_path / "store", nodes, edges))
    assert len(proposal.findings["environments"]["sizes"]) == 3


def test_settings_that_it_does_not_use_are_pointed_out(cli, toy, tmp_path):
    flags = ("train", toy.path, "--epochs", 1, "--penalty", 1, "--environments", 4)
    assert (
        "erm does not use --environments or --penalty"
        in cli(*flags, "--method", "erm", "--out", tmp_path / "plus").ok().err
    )
    assert "does not use" not in cli(*flags, "--method", "inl", "--out", tmp_path / "inl").ok().err


def test_an_objective_that_the_user_names_has_its_penalty(toy, tmp_path):
    run = inl_scale.train(toy, tmp_path, objective="vrex", environment_source="known", epochs=2, quiet=True)
    assert all(line["penalty"] > 0 for line in history(run.path))


def test_a_registered_source_is_refreshed(toy, tmp_path):
    run = inl_scale.train(toy, tmp_path, environment_source="by-degree", plugins="tests.plugins", epochs=2, quiet=True)
    assert all(line["median_degree"] > 0 for line in history(run.path))


def test_with_nothing_found_the_default_trains_one_model_and_logs_both_terms_of_inl(tmp_path):
    nodes, edges = toy_parts(count=1500)
    run = inl_scale.train(write_store(tmp_path / "store", nodes, [edges]), tmp_path / "run", epochs=3, quiet=True)
    assert shortcuts_of(run) is None
    assert all(line["modularity"] > 0 and line["penalty"] > 0 for line in history(run.path))


@pytest.mark.parametrize("multilabel", [False, True])
def test_wide_sparse_features_and_many_labels(tmp_path, multilabel):
    nodes, edges = shifted_parts(1500, multilabel=multilabel)
    nodes.x = sp.hstack([sp.csr_matrix(nodes.x), sp.random(1500, 600, 0.01, random_state=0)], format="csr")
    store = write_store(tmp_path / "store", nodes, edges)
    proposal, robust = proposed(store)
    kept = robust.model.feature_mask.invariance()
    assert store.features.sparse is not None and len(proposal.findings["environments"]["sizes"]) == 3
    assert kept[6:14].max() < 0.2 and kept[:6].min() > 0.7 and kept[14:].mean() > 0.95


def test_the_fixed_feature_mask_is_the_dense_analysis_of_variance(tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.invariance.seeds.CHUNK_CELLS", 1)
    nodes, edges = shifted_parts(1500)
    nodes.x = nodes.x @ np.linalg.qr(np.random.default_rng(0).normal(size=(14, 14)))[0]
    trainer = trainer_for(write_store(tmp_path / "store", nodes, edges), method="inl-plus", environment_source="known")
    fitted = fit_fixed_features(analyse_variance(trainer.context.seeds, nodes.domain[:900], 3))
    design = np.hstack([np.eye(3)[nodes.domain[:900]], np.eye(3)[nodes.y[:900]]])
    offsets = np.linalg.lstsq(design, nodes.x[:900].astype(np.float32), rcond=None)[0][:3]
    np.testing.assert_allclose(fitted.offsets, offsets[1:] - offsets[0], atol=1e-8)
    gated = fitted.offsets * fitted.kept_share
    assert fitted.mixed and np.linalg.norm(
        gated - gated @ fitted.directions @ fitted.directions.T
    ) < 0.05 * np.linalg.norm(gated)


def test_the_robust_models_validation_is_weighted_so_that_the_environments_tell_nothing(tmp_path):
    nodes, edges = shifted_parts(3000)
    weight = proposed(write_store(tmp_path / "store", nodes, edges))[0].valid_weight
    agree = (nodes.domain == nodes.y)[1800:2400]
    assert agree.mean() > 0.8 and np.average(agree, weights=weight) == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize("backbone", list(BACKBONES))
def test_the_robust_model_wins_under_every_backbone(tmp_path, backbone):
    store = shifted_store(tmp_path / "store", 1500)
    settings = {"backbone": backbone, "epochs": 12, "batch_size": 300, "lr": 0.02, "quiet": True}
    ordinary, robust = (
        inl_scale.train(store, tmp_path / rule, shortcuts=rule, **settings) for rule in ("keep", "remove")
    )
    assert robust.scores["test"] > ordinary.scores["test"] + 0.02


def test_the_topics_of_a_real_graph_are_no_shortcut(shared, tmp_path):
    run = inl_scale.train(shared / "real_shifts" / "amazon-photo-locality", tmp_path, epochs=1, quiet=True)
    assert shortcuts_of(run) is None
