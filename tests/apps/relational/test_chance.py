"""On random graphs and streams, in any layout, no score beats chance, and no pair sees its own event."""

import json

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.apps.relational.link_scores import POSITIVE
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.opening import opened

START = pd.Timestamp("2024-01-01")
CHANCE_MRR = np.mean(1 / np.arange(1, 22))


def since_1970(unit):
    return lambda times: (times - pd.Timestamp(0)) // pd.Timedelta(1, unit)


CLOCKS = {
    "ns": lambda times: times.astype("datetime64[ns]"),
    "ms": lambda times: times.astype("datetime64[ms]"),
    "text": lambda times: times.dt.strftime("%F %T.%f"),
    "Tokyo": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "seconds": lambda times: times.dt.floor("s"),
    "minutes": lambda times: times.dt.strftime("%F %R"),
    "hours": lambda times: times.dt.floor("h"),
    "days": lambda times: times.dt.date,
    "Unix s": since_1970("s"),
    "Unix ms": since_1970("ms"),
    "Unix ns": since_1970("ns"),
    "Unix, with decimals": lambda times: since_1970("ms")(times) / 1000,
    "steps": lambda times: since_1970("D")(times) - 19_000,
    "parts of steps": lambda times: since_1970("ms")(times) / 86_400_000 - 19_000,
}


def random_events(seed, count=3000, nodes=70):
    random = np.random.default_rng(seed)
    source = random.integers(nodes, size=count)
    target = (source + random.integers(1, nodes, count)) % nodes
    time = START + pd.to_timedelta(np.sort(random.integers(40 * 86_400_000, size=count)), "ms")
    return pd.DataFrame({"source": source, "target": target, "time": time})


def layout(events, task, shape):
    """`shape` names how the tables hold the events."""
    time = {"time": "time"} if "time" in events else {}
    ends = ["people", "people" if shape == "one table" else "things"]
    tables = {name: {"id": "id"} for name in ends}
    if shape == "orders and lines":
        events = events.assign(order=np.arange(len(events)))
        tables["orders"] = {"file": events.drop(columns="target"), "id": "order", "links": {"source": "people"}} | time
        tables["lines"] = {"file": events[["order", "target"]], "links": {"order": "orders", "target": "things"}}
    else:
        tables["events"] = {"file": events, "links": dict(zip(("source", "target"), ends))} | time
    return {"tables": tables, "task": {"file": task, "table": ends, "links": True} | time, "timezone": "UTC"}


def with_lower_id_first(events):
    return events.assign(
        source=events[["source", "target"]].min(axis=1), target=events[["source", "target"]].max(axis=1)
    )


def cases():
    shapes = ("one table", "two tables", "orders and lines")
    clocks = [
        ("ns", "ms"),
        ("seconds", "text"),
        ("days", "days"),
        ("Unix s", "Unix ms"),
        ("hours", "Tokyo"),
        ("steps", "steps"),
    ]
    for seed, (ours, theirs) in enumerate(clocks):
        events = random_events(seed)
        tables = [events.assign(time=CLOCKS[each](events.time)) for each in (ours, theirs)]
        yield pytest.param(layout(*tables, shapes[seed % 3]), id=f"{shapes[seed % 3]}, {ours} and {theirs}")
    for seed, shape in enumerate(shapes):
        edges = random_events(seed, 4000, 250).drop(columns="time").drop_duplicates()
        yield pytest.param(layout(edges, edges, shape), id=f"{shape}, no time")
    stream = with_lower_id_first(random_events(7))
    yield pytest.param(layout(stream, stream, "one table"), id="a stream with the lower id first")
    edges = with_lower_id_first(random_events(8, 8000, 300).drop(columns="time")).drop_duplicates()
    yield pytest.param(layout(edges, edges[::2], "one table"), id="a sample of a graph with the lower id first")
    both_ways = pd.concat([edges[::2], edges[::2].rename(columns={"source": "target", "target": "source"})])
    yield pytest.param(layout(both_ways, both_ways, "one table"), id="a graph written both ways")


@pytest.mark.parametrize("data", list(cases()))
def test_every_metric_is_at_chance(data, tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.apps.relational.ranking.fit_rankers", lambda *_: {})
    monkeypatch.setattr("inl_scale.apps.relational.importing.link_rows.RANKED_LINKS", 400)
    with opened(data) as store:
        run = inl_scale.train(store, tmp_path, method="trees", quiet=True)
    result = json.loads((run.path / "result.json").read_text())
    # Four standard errors. A leak gives from 0.63 to 1.
    assert result["scores"]["test"] == pytest.approx(0.5, abs=0.065)
    assert result["mrr"]["test"] == pytest.approx(CHANCE_MRR, abs=0.045)
    historical = result["historical-average-precision"]["test"]
    assert historical == pytest.approx(0.5, abs=0.12) if "time" in data["task"] else historical is None


@pytest.mark.parametrize(
    ("of_events", "of_task"),
    [(name, "ms") for name in ("ns", "text", "Tokyo", "seconds", "minutes", "hours", "days")]
    + [(name, "Unix ns") for name in ("Unix s", "Unix ms", "Unix, with decimals")]
    + [("ms", "ns"), ("ms", "seconds"), ("Unix ns", "Unix, with decimals"), ("steps", "parts of steps")],
)
def test_a_pair_sees_no_event_from_its_own_on_and_all_that_are_a_day_older(of_events, of_task):
    events = random_events(0, 300)
    data = layout(*(events.assign(time=CLOCKS[each](events.time)) for each in (of_events, of_task)), "two tables")
    with opened(data) as store:
        own = store.arrays["link_row"]
        seen = tables_of(store).tables["events"].visible(tables_of(store).node_times)
    assert (seen <= own).all()
    assert (seen >= events.time.searchsorted(events.time[own] - pd.Timedelta(days=1, seconds=1))).all()
    if of_events in ("ns", "text", "Tokyo", "Unix ms", "Unix, with decimals"):
        assert (seen == own).all()


def test_a_row_sees_its_own_nanosecond_and_not_the_next():
    events = random_events(0, 100)
    events["time"] = events.time.astype("datetime64[ns]") + pd.Timedelta(7, "ns")
    for later, expected in ((0, 1), (1, 0)):
        data = layout(events.assign(time=events.time + pd.Timedelta(later, "ns")), None, "two tables")
        data["task"] = {
            "file": events.assign(label=events.target % 2),
            "table": "people",
            "id": "source",
            "time": "time",
        }
        with opened(data) as store:
            assert (
                tables_of(store).tables["events"].visible(tables_of(store).node_times) == store.table_rows + expected
            ).all()


@pytest.mark.parametrize("shape", ["one table", "orders and lines"])
@pytest.mark.parametrize("is_timed", [True, False])
def test_no_negative_is_a_link_of_its_instant_even_one_that_the_tasks_sample_lacks(shape, is_timed):
    events = random_events(0, 2400 if is_timed else 400, 30)
    events["time"] = events.time.dt.floor("5D").dt.date
    events = events.drop(columns=[] if is_timed else "time").drop_duplicates(ignore_index=True)
    task = events[::2].reset_index(drop=True)
    with opened(layout(events, task, shape)) as store:
        is_judged = (store.arrays["negative"] != POSITIVE) & (
            is_timed | store.are_in("test", np.arange(store.num_nodes))
        )
        negatives = pd.DataFrame(
            {name: ids.to_pylist() for name, ids in store.keys_of(np.flatnonzero(is_judged)).items()}
        )
    assert len(negatives) > 20 and negatives.merge(events).empty


def test_a_forgotten_time_is_refused_by_its_table():
    events = random_events(0, 300)
    data = layout(events.drop(columns="time"), events, "two tables")
    data["task"]["time"] = "time"
    with pytest.raises(inl_scale.InputError, match="'events' has no time"):
        inl_scale.info(data)
    rounded = events.assign(time=since_1970("s")(events.time).astype("float32"))
    with pytest.raises(inl_scale.InputError, match="'time' was rounded"):
        inl_scale.info(layout(rounded, rounded, "two tables"))
