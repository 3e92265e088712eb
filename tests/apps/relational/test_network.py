"""Every prediction on linked tables is made as of its own time."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import inl_scale
from harness.trainers import trainer_for
from inl_scale.apps.auto.portfolio import candidates
from inl_scale.apps.relational.stores import tables_of
from inl_scale.graph.store import Store
from tests.graphs import assert_same_run, history
from tests.interruptions import interrupt, stop_at
from tests.shops import cut_at, day, scrambled_after, shop_tables, write_linked

SMALL = {"hidden": 8, "fanout": (3, 2), "epochs": 2, "batch_size": 60, "micro_batch": 16, "quiet": True}
MODELS = {
    "latest": SMALL | {"method": "inl", "scaling": "quantile"},
    "uniform": SMALL | {"method": "erm", "sampling": "uniform", "layers": 3, "fanout": (3, 2, 2)},
    "trees": {"method": "trees", "quiet": True},
    "linear": {"method": "linear", "quiet": True},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    inl_scale.import_graph("linked", folder / "store", tables=write_linked(folder, shop_tables()))
    for name, settings in MODELS.items():
        inl_scale.train(folder / "store", folder / name, **settings)
    return folder


def predicted(run, data):
    return inl_scale.predict(run, data).to_pandas().set_index(["id", "as_of"]).p_1


@pytest.mark.parametrize("seed", range(4))
def test_no_later_row_changes_a_prediction(folder, tmp_path, seed):
    """Neither scrambled nor cut away, for each time of the task in turn."""
    time = day([60, 120, 140, 180][seed])
    tables = shop_tables()
    scrambled = write_linked(tmp_path / "scrambled", scrambled_after(tables, time, np.random.default_rng(seed)))
    for name in MODELS:
        before = predicted(folder / name, folder / "store")
        for file in (scrambled, write_linked(tmp_path / "cut", cut_at(tables, time))):
            after = predicted(folder / name, file)
            after = after[after.index.get_level_values("as_of") <= str(time.date())]
            assert len(after) >= 80
            np.testing.assert_allclose(after, before[after.index], atol=1e-6)
        assert not np.allclose(predicted(folder / name, scrambled)[-10:], before[-10:], atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_no_row_later_than_validation_changes_a_weight(folder, tmp_path, name):
    file = write_linked(tmp_path, scrambled_after(shop_tables(), day(160), np.random.default_rng(0)))
    run = inl_scale.train(file, tmp_path / "run", **MODELS[name]).path
    torch.testing.assert_close(
        *(load_file(each / "model.safetensors") for each in (run, folder / name)), atol=0, rtol=0
    )


def test_scaling_and_vocabularies_use_only_rows_from_before_validation(folder, tmp_path):
    file = write_linked(tmp_path, scrambled_after(shop_tables(), day(139), np.random.default_rng(0)))
    run = inl_scale.train(file, tmp_path / "run", **MODELS["latest"]).path
    assert (run / "schema.json").read_text() == (folder / "latest" / "schema.json").read_text()


def test_a_prediction_does_not_depend_on_its_batch(folder, monkeypatch):
    whole = predicted(folder / "uniform", folder / "store")
    monkeypatch.setattr("inl_scale.apps.relational.network.SEEDS_AT_ONCE", 7)
    np.testing.assert_allclose(predicted(folder / "uniform", folder / "store"), whole, atol=1e-6)
    assert whole.index.tolist() == [(row.account, str(row.as_of.date())) for row in shop_tables()["task"].itertuples()]


@pytest.mark.parametrize("sampling", ["latest", "uniform"])
def test_the_sampler_takes_the_latest_rows_or_each_with_an_equal_chance(folder, sampling):
    store = Store(folder / "store")
    sampler = trainer_for(store, method="erm", sampling=sampling, fanout=(3, 2)).loader.source.reader.temporal
    route = [route.path for route in sampler.routes].index("payments")
    node = store.members("test")[1]
    seen = cut_at(shop_tables(), day(180))["payments"].query("payer == 'a1'").sort_values("paid", kind="stable").payment
    draws = [
        tables_of(store).tables["payments"].file_rows[sampler(np.array([node]), key)[route].rows] for key in range(1500)
    ]
    shares = np.bincount(np.concatenate(draws), minlength=1000) / len(draws)
    assert shares.sum() == pytest.approx(3) == shares[seen].sum()
    np.testing.assert_allclose(
        shares[seen[-3:]] if sampling == "latest" else shares[seen],
        1 if sampling == "latest" else 3 / len(seen),
        atol=0.04,
    )


def test_inls_gradient_is_that_of_its_objective(folder):
    """By finite differences of Eq. 8, which holds second derivatives of every part."""
    settings = SMALL | {"method": "inl", "environment_source": "known", "dtype": "float64", "dropout": 0, "penalty": 5}
    trainer = trainer_for(Store(folder / "store"), **settings)
    step = trainer.plan(1)[0]
    parts = next(trainer.loader.by_environment([step]))
    parameters = list(trainer.model.parameters())
    directions = [torch.randn_like(each) for each in parameters]
    assert len({micro.environment for micro in step}) == 4

    def objective(length):
        with torch.no_grad():
            torch._foreach_add_(parameters, directions, alpha=length)
        trainer.optimizer.zero_grad()
        return trainer.backward(parts)[0].item()

    objective(1e-3)  # off the kinks of ReLU at 0
    slope = sum((each.grad * direction).sum() for each, direction in zip(parameters, directions))
    assert (objective(1e-7) - objective(-2e-7)) / 2e-7 == pytest.approx(slope.item(), rel=1e-5)


@pytest.mark.parametrize(
    "method", ["erm", "inl", *(pytest.param(name, marks=pytest.mark.slow) for name in ("irm", "vrex", "groupdro"))]
)
def test_each_method_learns_with_periods_as_environments(folder, tmp_path, method):
    run = inl_scale.train(folder / "store", tmp_path, method=method, epochs=12, batch_size=70, dropout=0, quiet=True)
    assert history(tmp_path)[-1]["loss"] < 0.9 * history(tmp_path)[0]["loss"] and run.scores["train"] > 0.6
    assert method == "erm" or history(tmp_path)[0]["environment_sizes"] == [40, 40, 40, 80]


@pytest.mark.parametrize(
    "flags", ["--method eerm", "--method gil", "--method inl-plus", "--sampling layer", "--backbone gat"]
)
def test_what_does_not_apply_says_so_before_reading_any_table(cli, tmp_path, flags):
    cli("train", tmp_path / "absent.yaml", "--out", tmp_path / "run", *flags.split()).refused(
        flags.split()[0], "linked tables"
    )


def test_it_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    stop_at(monkeypatch, 6, interrupt)
    with pytest.raises(KeyboardInterrupt):
        inl_scale.train(folder / "shops.yaml", tmp_path, **MODELS["latest"])
    inl_scale.train(folder / "shops.yaml", tmp_path, resume=True)
    assert_same_run(tmp_path, folder / "latest")


@pytest.mark.slow
def test_from_raw_payments_to_a_ranked_list(cli, tmp_path, monkeypatch):
    shorter = lambda *data: {name: own | {"epochs": 3} for name, own in candidates(*data).items()}  # noqa: E731
    monkeypatch.setattr("inl_scale.apps.auto.auto.candidates", shorter)
    data, run = tmp_path / "payments", tmp_path / "run"
    cli("generate", "payments", "--accounts", 1500, "--out", data).ok()
    assert inl_scale.auto(data, run, quiet=True).scores["test"] > 0.8
    ranked = inl_scale.load_model(run).predict(data, split="next", top=10).to_pandas()
    assert set(ranked.as_of.astype(str)) == {"2026-01-01"} and (ranked.prediction == "1").sum() == 10
    assert inl_scale.check(run, data, tmp_path / "checked")["verdict"] != "broken"
    likeliest = ranked.id[ranked.p_1.idxmax()]
    for model in (run, run / "candidates" / "network+inl"):
        cli("explain", model, data, "--out", tmp_path / "why", "--nodes", likeliest).ok()
        assert '"payments' in (tmp_path / "why" / "reasons.csv").read_text().splitlines()[1]
    assert '"neighbour","payments row ' in (tmp_path / "why" / "reasons.csv").read_text()
    assert list(inl_scale.compare(data, tmp_path / "study", trials=1, seeds=1, epochs=1)["methods"]) == [
        "erm",
        "inl",
        "linear",
        "trees",
    ]
