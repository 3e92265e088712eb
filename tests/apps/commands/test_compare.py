import csv
import json

import pytest
import yaml
from scipy import stats

import inl_scale
from inl_scale.apps.auto.statistics import summarise, verdict
from inl_scale.training.loop import Trainer
from tests.graphs import history, shifted_store
from tests.interruptions import interrupt, stop_at


@pytest.fixture
def compare(cli, toy, tmp_path):
    flags = (
        "--methods",
        "vrex,inl",
        "--seeds",
        2,
        "--trials",
        3,
        "--epochs",
        3,
        "--cluster-steps",
        1,
        "--backbone",
        "gcn",
    )
    return lambda *more, out="study": cli("compare", toy.path, "--out", tmp_path / out, *flags, *more)


def read(folder, name):
    return yaml.safe_load((folder / name).read_text())


def test_equal_budgets_selection_on_validation_and_fresh_seeds(compare, tmp_path):
    assert "plain training" in compare("--weight-decay", 0.02).ok().out
    study, searched = tmp_path / "study", {}
    summary, rows = (
        json.loads((study / "summary.json").read_text()),
        list(csv.DictReader((study / "results.csv").read_text().splitlines())),
    )
    assert list(rows[0]) == ["method", "seed", "split", "score"] and len(rows) == 3 * 2 * 3
    for method, own in summary["methods"].items():
        trials = sorted((study / "runs" / method).glob("trial-?"))
        configs = [read(trial, "config.yaml") for trial in trials]
        searched[method] = [config["lr"] for config in configs]
        assert {config["weight_decay"] for config in configs} == {0.02}
        best = read(max(trials, key=lambda trial: read(trial, "result.json")["scores"]["valid"]), "config.yaml")
        for seed, run in enumerate(own["runs"]):
            assert read(study / run, "config.yaml") == best | {"seed": seed} and seed not in {
                each["seed"] for each in configs
            }
        assert own["seconds_per_epoch"] > 0
    assert searched["erm"] == searched["vrex"] == searched["inl"] and len(set(searched["erm"])) == 3


def test_it_resumes_where_it_stopped(compare, tmp_path, monkeypatch):
    compare(out="calm").ok()
    stop_at(monkeypatch, 14, interrupt)
    assert compare().status == 130
    done = {file: file.stat().st_mtime_ns for file in (tmp_path / "study").rglob("result.json")}
    compare().ok()
    assert len(done) == 4 and done == {file: file.stat().st_mtime_ns for file in done}
    assert (tmp_path / "study" / "results.csv").read_text() == (tmp_path / "calm" / "results.csv").read_text()
    compare("--hidden", 8).refused("--hidden 32")
    compare("--epochs", 9).refused("--epochs")


def test_a_part_that_the_user_changes_reaches_every_method_but_erm(compare, tmp_path):
    compare("--objective", "mean-risk", "--environment-source", "random", "--trials", 1, "--seeds", 1).ok()
    erm, inl = (read(tmp_path / "study" / "runs" / name / "trial-0-seed-0", "config.yaml") for name in ("erm", "inl"))
    assert (inl["objective"], inl["environment_source"], erm["environment_source"]) == ("mean-risk", "random", "single")


def test_it_survives_failed_trials(compare, tmp_path, monkeypatch):
    original = Trainer.refresh

    def refresh(self, epoch):
        config = self.context.config
        if config.method == "inl" or (config.method == "vrex" and config.seed == 1_000_001):
            raise MemoryError("too large")
        return original(self, epoch)

    monkeypatch.setattr(Trainer, "refresh", refresh)
    assert "inl: no comparison" in compare().ok().out
    summary = json.loads((tmp_path / "study" / "summary.json").read_text())
    assert len(summary["failures"]) == 4 and summary["methods"]["vrex"]["against_erm"]["seeds"] == 2


def test_intervals_are_paired_and_the_verdict_follows_them():
    erm = [0.50, 0.70, 0.60, 0.80]
    gains = {
        "erm": [0] * 4,
        "steady": [0.01, 0.012, 0.011, 0.009],
        "noisy": [0.1, -0.05, 0.1, -0.02],
        "bad": [-0.1, -0.11, -0.1, -0.09],
    }
    scores = {
        name: {seed: {"a": erm[seed] + gain, "b": erm[seed] + gain - 0.2, "c": None} for seed, gain in enumerate(own)}
        for name, own in gains.items()
    }
    summary = summarise(scores, ["a", "b", "c"], "accuracy")
    expected = stats.ttest_rel([a + b for a, b in zip(erm, gains["steady"])], erm).confidence_interval()
    assert [summary["steady"]["against_erm"][end] for end in ("low", "high")] == pytest.approx(list(expected))
    assert summary["steady"]["worst_test_set"] == "b"
    assert [line.split(" plain")[0] for line in verdict(summary, "accuracy")[:3]] == [
        "steady: better than",
        "noisy: no detectable difference from",
        "bad: worse than",
    ]


def test_a_runs_config_does_not_give_every_method_its_penalty_of_0(cli, compare, toy, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--epochs", 1).ok()
    compare("--config", tmp_path / "run" / "config.yaml", "--trials", 1, "--seeds", 1).ok()
    for method in ("vrex", "inl"):
        assert history(tmp_path / "study" / "runs" / method / "trial-0-seed-0")[0]["penalty"] > 0
        assert read(tmp_path / "study" / "runs" / method / "trial-0-seed-0", "config.yaml")["penalty"] != 0


def test_trials_of_inl_plus_are_picked_by_its_reweighted_validation(tmp_path):
    store = shifted_store(tmp_path / "store", 900)
    summary = inl_scale.compare(store, tmp_path / "study", methods="inl-plus", trials=4, seeds=1, epochs=3, quiet=True)
    results = [read(tmp_path / "study" / "runs" / "inl-plus" / f"trial-{n}", "result.json") for n in range(4)]
    assert all(each["selection"]["reweighted"] for each in results)
    assert all(each["selection"]["score"] != each["scores"]["valid"] for each in results)
    best = max(range(4), key=lambda number: results[number]["selection"]["score"])
    assert summary["methods"]["inl-plus"]["runs"] == [f"runs/inl-plus/trial-{best}-seed-0"]
