"""Files written by earlier releases must open, whole. Never write these fixtures again."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import inl_scale
from inl_scale.apps.tables.opening import opened
from inl_scale.apps.tables.recipe import Reading
from inl_scale.graph.manifest import describe_file
from inl_scale.graph.store import Store
from inl_scale.inference.saved import SavedModel
from inl_scale.training.checkpoint import check_same_data
from tests.graphs import history

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = sorted(FIXTURES.glob("format-*"))
RUNS = [run for folder in FORMATS for run in sorted(folder.glob("run-*"))]


LINKED_BY_THE_DAY = FIXTURES / "format-2" / "auto-linked"  # its tables have ties, and events on the days asked about


def probabilities(path):
    return {row[0]: float(row[2]) for row in list(csv.reader(path.read_text().splitlines()))[1:]}


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_the_store(folder):
    files = Store(folder / "store").manifest.files
    assert files == {name: describe_file(folder / "store" / name) for name in files}
    expected, found = json.loads((folder / "info.json").read_text()), inl_scale.info(folder / "store")
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_the_model_predicts_as_it_did_and_the_checkpoint_resumes(run, tmp_path):
    store, expected = run.parent / "store", probabilities(run / "predictions.csv")
    for data in (store, run.parent / "tables"):
        assert probabilities(inl_scale.predict(run, data, tmp_path / "p.csv")) == pytest.approx(expected, abs=1e-5)
    copy = shutil.copytree(run, tmp_path / "run")
    inl_scale.train(store, copy, config=copy / "config.yaml", resume=True, epochs=3)
    assert history(copy)[:2] == history(run)
    expected = json.loads((run / "next-epoch.json").read_text())
    if expected.get("strength", "none") != "none":  # the recorded loss is that of a candidate that is not resumed
        assert history(copy)[2]["valid"] == pytest.approx(expected["valid"], abs=0.05)
        was_ahead = history(run)[-1]["strength"]
        assert SavedModel.load(copy).model.architecture.is_robust == (was_ahead != "none")
        return
    # Earlier formats go on with today's sampling and schedule of the penalty.
    tolerance = {"abs": 1e-4} if run.parent.name >= "format-5" else {"rel": 0.1}
    assert history(copy)[2]["loss"] == pytest.approx(expected["loss"], **tolerance)


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("format-*/auto-*")), ids=lambda run: run.name)
def test_a_blend_predicts_as_it_did_and_keeps_its_profile(run, tmp_path):
    """Among them, they have a member of every kind. Each has its own store and tables."""
    expected = pandas.read_csv(run / "predictions.csv").iloc[:, -1]
    for data in [run / "store"] + [run / "tables"] * (run != LINKED_BY_THE_DAY):
        np.testing.assert_allclose(inl_scale.predict(run, data).columns[-1], expected, atol=1e-5)
    assert inl_scale.check(run, run / "tables", tmp_path)["expected_score"]


@pytest.mark.parametrize("name", ["odd", "bare"])
def test_tables_are_read_for_a_format_1_run_as_they_were(name, tmp_path):
    """Its dates, row numbers, masks and missing words were features, and a constant column could wake up."""
    folder = FIXTURES / "tables-of-format-1" / name
    found = probabilities(inl_scale.predict(folder / "run", folder / "tables", tmp_path / "p.csv"))
    assert found == pytest.approx(probabilities(folder / "run" / "predictions.csv"), abs=1e-9)
    copy = shutil.copytree(folder / "run", tmp_path / "run")
    inl_scale.train(folder / "tables", copy, resume=True, epochs=3)
    expected = json.loads((folder / "run" / "next-epoch.json").read_text())["loss"]
    assert history(copy)[2]["loss"] == pytest.approx(expected, abs=1e-9)


def tables_with_no_leak_or_tie(folder):
    folder = shutil.copytree(LINKED_BY_THE_DAY / "tables", folder)
    asked = pandas.read_csv(folder / "task.csv").as_of
    for name, time in (("payments", "paid"), ("refunds", "asked")):
        table = pandas.read_csv(folder / f"{name}.csv", dtype=str)
        table[~table[time].isin(asked)].drop_duplicates(time).to_csv(folder / f"{name}.csv", index=False)
    for name in ("accounts", "shops"):
        table = pandas.read_csv(folder / f"{name}.csv", dtype=str)
        table["opened"] = pandas.Timestamp("2023-11-01") + pandas.to_timedelta(table.index, "D")
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def test_an_older_model_of_linked_tables_predicts_as_it_did_where_nothing_is_mended(tmp_path):
    """The expected values were written by the release of format 2."""
    expected = json.loads((FIXTURES / "linked-with-no-leak.json").read_text())
    found = inl_scale.predict(LINKED_BY_THE_DAY, tables_with_no_leak_or_tie(tmp_path / "tables"))
    np.testing.assert_allclose(found.columns[-1], expected, atol=1e-5)


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("format-*/auto-*")), ids=lambda run: run.name)
def test_a_run_goes_on_with_its_tables(run, caplog):
    """Plain tables give the very store that it was trained on. Linked ones get today's rules of time, and a notice."""
    saved = SavedModel.load(run)
    with opened(run / "tables", Reading(saved.model.schema, "resume")) as store:
        check_same_data(store, saved.trained_on, run)
        is_reread = bool(store.extension) and run.parent.name < "format-4"
        assert store.has_fingerprint(saved.trained_on) != is_reread
        assert ("earlier release" in caplog.text) == is_reread
