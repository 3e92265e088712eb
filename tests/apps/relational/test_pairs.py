import numpy as np
import pandas as pd
import pytest

import inl_scale
from harness.trainers import trainer_for
from inl_scale.apps.relational.link_scores import PARTNER, POPULAR, POSITIVE, RANDOM, ranking_scores
from inl_scale.apps.relational.pair_history import pair_figures
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.opening import opened
from tests import user_models
from tests.graphs import assert_same_run
from tests.streams import QUICK, described, stream


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    return inl_scale.auto(described(stream()), tmp_path_factory.mktemp("links"), quiet=True)


def test_links_are_learned_and_scored_three_ways(links):
    result = inl_scale.evaluate(links.path, described(stream()))
    assert result["metric"] == "average-precision" and result["scores"]["test"] > 0.85
    assert 0.6 < result["historical-average-precision"]["test"] < result["scores"]["test"]
    assert 0.5 < result["mrr"]["test"] < 1
    assert {each["name"] for each in links.candidates} == {"linear", "trees", "network"}


def test_ranking_scores_by_hand():
    kind = np.array([POSITIVE, PARTNER, RANDOM, RANDOM] * 2)
    found = ranking_scores(np.array([0.9, 0.8, 0.1, 0.2, 0.5, 0.1, 0.5, 0.7]), np.repeat([7, 3], 4), kind)
    assert found == pytest.approx({"mrr": (1 + 1 / 2.5) / 2, "historical-average-precision": (1 + 2 / 3) / 2})


def test_any_list_of_pairs_comes_back_row_for_row(links):
    asked = pd.DataFrame({"source": [3, 3, 999, 5, 3], "target": [4, 4, 3, 5, 19], "time": 400})
    found = links.model.predict(described(stream(), asked))
    pd.testing.assert_frame_equal(found[["source", "target", "time"]], asked)
    assert found.p_1[0] == found.p_1[1] > found.p_1[4] and found.p_1.notna().all()


@pytest.mark.parametrize("settings", [{"method": "trees"}, {"method": "inl"}, {"sampling": "uniform"}])
@pytest.mark.parametrize("task", [{"links": True}, {"label": "label", "known_after": 1}])
def test_no_event_at_or_after_a_rows_time_changes_its_prediction(tmp_path, settings, task):
    events = stream()
    model = inl_scale.train(described(events, **task), tmp_path, **QUICK | settings).model
    before = model.predict(described(events, **task))
    for seed in range(3):
        random = np.random.default_rng(seed)
        time = random.integers(20, 290)
        later = events[events.time >= time].sample(frac=0.7, random_state=seed)
        later = later.assign(target=random.integers(-20, 60, len(later)), amount=9.0, label=1 - later.label)
        changed = pd.concat([later, events[events.time < time]])
        asked = events[events.time <= time]
        asked = asked.assign(label=asked.label.where(asked.time < time, 1 - asked.label))
        after = model.predict(described(changed, asked, **task))
        np.testing.assert_allclose(after.p_1, before.p_1[: len(asked)], atol=1e-6)


@pytest.mark.slow
def test_the_order_of_rows_and_the_test_period_change_no_weight(tmp_path):
    events = stream()
    other = events.assign(target=events.target.where(events.split != "test", events.target + 7))
    for name, own in (("a", events), ("b", other.sample(frac=1, random_state=0))):
        inl_scale.train(described(own), tmp_path / name, method="inl", **QUICK)
    assert_same_run(tmp_path / "a", tmp_path / "b", 0)


def test_the_pairs_figures_equal_a_plain_count():
    events = stream(300, nodes=12)
    with opened(described(events, label="label")) as store:
        figures = {f"{each.column}: {each.what}": each.values for _, each in pair_figures(tables_of(store))}
        for node, row in enumerate(events.iloc[store.table_rows].itertuples()):
            past = events[events.time < row.time]
            back = past[(past.source == row.target) & (past.target == row.source)]
            common = set(past.target[past.source == row.source]) & set(past.source[past.target == row.target])
            assert np.expm1(figures["events from target to source: count so far"][node]) == pytest.approx(len(back))
            assert np.expm1(figures["common neighbours in events: count to and from"][node]) == pytest.approx(
                len(common)
            )
            age = (
                np.expm1(figures["events from target to source: log age"][node])
                / 100
                * tables_of(store).info.windows[0]
            )
            assert age == pytest.approx(row.time - back.time.max(), nan_ok=True)


def test_negatives_are_fresh_keyed_and_partly_hard():
    events = stream()
    with opened(described(events)) as store:
        training = store.labelled("train")
        kinds = store.arrays["negative"][training]
        assert set(kinds) == {POSITIVE, RANDOM, PARTNER, POPULAR} and (kinds == POSITIVE).mean() == 0.5
        targets = store.keys_of(training)["target"].to_numpy()
        own = events.iloc[store.arrays["link_row"][training]]
        assert ((targets == own.target) == (kinds == POSITIVE)).all()
        assert set(targets) <= set(events.target[events.split == "train"])
        pairs = zip(own.source[kinds == PARTNER], targets[kinds == PARTNER], own.time[kinds == PARTNER])
        assert (
            np.mean([((events.source == u) & (events.target == v) & (events.time < t)).any() for u, v, t in pairs])
            > 0.8
        )
        negatives = trainer_for(store, method="erm").loader.source.reader.negatives
        first, again, second = (negatives.targets(training, key)[1] for key in (1 << 40, 1 << 40, 2 << 40))
        assert (first == again).all() and (first != second).mean() > 0.8


@pytest.mark.slow
def test_two_ray_workers_train_links_alike(tmp_path):
    settings = QUICK | {"method": "inl", "dtype": "float64", "model": user_models.hetero, "epochs": 1}
    for workers in (1, 2):
        inl_scale.train(described(stream()), tmp_path / str(workers), workers=workers, **settings)
    assert_same_run(tmp_path / "1", tmp_path / "2")


@pytest.mark.parametrize(
    ("label", "metric", "least"), [("label", "roc-auc", 0.8), ("kind", "accuracy", 0.6), ("gap", "r2", 0.2)]
)
def test_each_kind_of_label(tmp_path, label, metric, least):
    events = stream()
    task = events.assign(
        kind=(events.target - events.source).clip(0, 3).astype(str), gap=events.label + events.amount / 9
    )
    for method in ("linear", "vrex"):
        settings = QUICK | {"epochs": 25, "hidden": 16, "metric": metric, "method": method}
        assert (
            inl_scale.train(described(events, task, label=label), tmp_path / method, **settings).scores["valid"] > least
        )


@pytest.mark.slow
def test_a_plain_graphs_messages_never_cross_held_out_edges(tmp_path):
    edges = stream(2400, nodes=500).drop_duplicates(["source", "target"]).sample(frac=1, random_state=0)
    edges["split"] = np.where(
        (edges.source * 7 + edges.target * 7) % 10 < 7, "train", np.where(edges.source % 2, "valid", "test")
    )
    without = described(edges[edges.split == "train"], edges, timed=False)
    for method in ("trees", "erm"):
        run = inl_scale.train(described(edges, timed=False), tmp_path / method, method=method, **QUICK)
        assert inl_scale.evaluate(run.path, without)["scores"]["train"] == pytest.approx(run.scores["train"])
    with opened(described(edges, timed=False)) as store, opened(without) as other:
        counts = next(figure.values for _, figure in pair_figures(tables_of(store)))
        assert not counts[store.arrays["negative"] == POSITIVE].any()  # no link sees itself
        ours, theirs = (each.features.dense[np.argsort(each.table_rows)[: len(edges)]] for each in (store, other))
        np.testing.assert_array_equal(ours, theirs)


def test_check_and_explain(links, tmp_path):
    events = stream()
    assert inl_scale.check(links.path, described(events), tmp_path / "fine")["verdict"] != "broken"
    faulty = inl_scale.check(links.path, described(events.assign(amount=1000 * events.amount)), tmp_path / "faulty")
    assert faulty["columns"][0]["name"] == "events.amount"
    inl_scale.explain(links.path, described(events), tmp_path / "why", nodes=["3"])
    assert len(pd.read_csv(tmp_path / "why" / "reasons.csv")) > 0


def test_two_tables_and_composite_keys(tmp_path):
    events = stream()
    events["shop"], events["item"] = (events.target // 5).astype(str) + "|", events.target % 5
    items = events[["shop", "item"]].drop_duplicates().assign(price=lambda each: each["item"] * 1.5)
    links = {"source": "users", "shop+item": "items"}
    data = {
        "tables": {
            "users": {"id": "user"},
            "items": {"file": items, "id": ["shop", "item"]},
            "views": {"file": events[["source", "shop", "item", "time"]], "time": "time", "links": links},
        },
        "task": {
            "file": events,
            "table": ["users", "items"],
            "id": ["source", ["shop", "item"]],
            "time": "time",
            "links": True,
        },
    }
    run = inl_scale.train(data, tmp_path, method="trees", quiet=True)
    assert (
        run.scores["test"] > 0.8
        and run.model.predict(data).target[0] == f"{events.shop[0][:-1]}\\||{events['item'][0]}"
    )
    assert set(run.model.predict(data, recommend=1).target) <= set(run.model.predict(data).target)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"id": "source"}, "two of each"),
        ({"label": "label"}, "no label"),
        ({"id": ["source", "to"]}, "no column 'to'"),
        ({"table": ["people", "things"]}, "'things', which is no table"),
        ({"file": stream().assign(target=1)}, "one target"),
    ],
)
def test_bad_descriptions(tmp_path, change, words):
    data = described(stream())
    data["task"] |= change
    with pytest.raises(inl_scale.InputError, match=words):
        inl_scale.train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_recommend_needs_links(cli, train, toy, tmp_path):
    train("--epochs", 1).ok()
    cli("predict", tmp_path / "run", toy.path, "--recommend", 3, "--out", tmp_path / "r.csv").refused("links: true")


@pytest.mark.slow
def test_the_generated_stream(cli, tmp_path):
    for _ in range(2):
        cli("generate", "events", "--events", 4000, "--out", tmp_path).ok()
    assert "mrr" in cli("train", tmp_path / "links.yaml", "--method", "linear", "--out", tmp_path / "links").ok().out
    assert inl_scale.train(tmp_path / "scams.yaml", tmp_path / "scams", method="linear").scores["test"] > 0.7
