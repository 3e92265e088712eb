import json

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.apps.relational.link_scores import list_scores
from tests.test_compatibility import FIXTURES


def orders(count=1500):
    """A customer mostly buys her favourite, and now and then the next product. The last order is an impulse."""
    random = np.random.default_rng(0)
    customer = random.integers(50, size=count)
    step = random.choice([0, 1, 2], count, p=[0.6, 0.1, 0.3])
    product = np.where(step == 2, random.integers(60, size=count), customer + step)
    return pd.DataFrame({"order": np.arange(count), "customer": customer, "product": product, "time": np.arange(count)})


def shop(events, task=None, **keys):
    tables = {
        "customers": {"file": pd.DataFrame({"id": range(52)}), "id": "id"},  # two have bought nothing yet
        "products": {"id": "id"},
        "orders": {
            "file": events.drop(columns="product"),
            "id": "order",
            "time": "time",
            "links": {"customer": "customers"},
        },
        "lines": {"file": events[["order", "product"]], "links": {"order": "orders", "product": "products"}},
    }
    rows = {"file": events if task is None else task, "table": ["customers", "products"], "id": ["customer", "product"]}
    return {"tables": tables, "task": rows | {"time": "time"} | (keys or {"links": True})}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return inl_scale.train(shop(orders()), tmp_path_factory.mktemp("shop"), method="linear", quiet=True)


def test_every_source_is_served_through_a_linking_table_with_no_warning(run, caplog):
    events = orders()
    found = run.model.predict(shop(events), recommend=4)
    assert found.groupby("source").size().to_dict() == dict.fromkeys(range(52), 4) and not caplog.text
    assert (found.target == found.source)[(found["rank"] == 1) & (found.source < 50)].mean() > 0.9
    alone = run.model.predict(shop(events, events[events.customer != 7]), recommend=4, nodes=["7"])
    pd.testing.assert_frame_equal(alone, found[found.source == 7].reset_index(drop=True))
    with pytest.raises(inl_scale.InputError, match="'customers'.*no id '99'"):
        run.model.predict(shop(events), recommend=4, nodes=["99"])


def test_new_leaves_out_every_earlier_partner_and_still_fills_the_lists(run):
    events = orders()
    found = run.model.predict(shop(events), recommend=40, new=True)
    assert found.merge(events, left_on=["source", "target"], right_on=["customer", "product"]).empty
    unbought = 60 - events.groupby("customer")["product"].nunique()
    assert found.groupby("source").size()[:50].tolist() == unbought.clip(upper=40).tolist()


@pytest.mark.parametrize("new", [False, True])
def test_evaluate_scores_the_lists_that_predict_gives_at_the_tests_start(run, new):
    events = orders()
    past, later = events[:1200], events[1200:]
    lists = run.model.predict(shop(past, later[:1]), recommend=3, new=new).groupby("source").target.agg(list)
    hits, gains = [], []
    for customer, bought in later.groupby("customer")["product"]:
        wanted = set(bought) - (set(past["product"][past.customer == customer]) if new else set())
        if wanted:
            gain = sum(1 / np.log2(2 + rank) for rank, each in enumerate(lists[customer]) if each in wanted)
            gains.append(gain / sum(1 / np.log2(2 + rank) for rank in range(min(3, len(wanted)))))
            hits.append(gain > 0)
    scores = inl_scale.evaluate(run.path, shop(events), recommend=3, new=new)["recommendations"]["scores"]["test"]
    assert scores["model"] == pytest.approx({"hit_rate": np.mean(hits), "ndcg": np.mean(gains)})
    assert (
        new
        or scores["model"]["ndcg"] > scores["latest_partners"]["ndcg"] + 0.05 > scores["popular_targets"]["ndcg"] + 0.3
    )


def test_list_scores_by_hand():
    found = list_scores(np.array([0, 0, 1]), np.array([1, 2, 1]), np.array([False, True, False]), np.array([1, 5]), 2)
    assert found == pytest.approx({"hit_rate": 0.5, "ndcg": 1 / np.log2(3) / 2})


def test_an_older_model_ranks_the_lists_itself(cli, tmp_path):
    run = FIXTURES / "format-3" / "auto-pairs"
    assert "latest partners" in cli("evaluate", run, run / "tables", "--recommend", 3).ok().out
    assert json.loads(cli("evaluate", run, run / "store", "--recommend", 3, "--new", "--json").ok().out)[
        "recommendations"
    ]["new"]
    cli("predict", run, run / "tables", "--new", "--out", tmp_path / "next.csv").refused("--recommend")


def test_a_label_is_not_taken_for_links(run):
    with pytest.raises(inl_scale.InputError, match="has a label, and the model predicts links"):
        inl_scale.evaluate(run.path, shop(orders(), label="order"))


def test_ids_that_no_link_names_are_counted_once_and_na_may_be_an_id(tmp_path):
    events = orders(300)
    events["product"] = events["product"].astype(str).replace("3", "NA")
    data = shop(events, events.assign(product=events["product"].mask(events.index < 5, "gone")))
    data["tables"]["lines"]["file"].to_csv(tmp_path / "lines.csv", index=False)
    data["tables"]["lines"]["file"] = tmp_path / "lines.csv"
    (warning,) = (each for each in inl_scale.info(data)["warnings"] if "no id" in each)
    assert "'gone'" in warning and "(5)" in warning
    with pytest.raises(inl_scale.InputError, match="no id of products"):
        inl_scale.info(shop(events, events.assign(product="p" + events["product"])))
