import json

import pytest

SMALL = ("--steps", 4, "--batch-size", 12, "--fanout", "3,2", "--cluster-steps", 1, "--quiet")


@pytest.mark.slow
def test_it_times_each_count_of_workers(cli, toy, tmp_path):
    flags = ("--workers", "2,1", "--model", "tests.user_models:sage", "--storage", tmp_path / "shared")
    assert "efficiency" in cli("benchmark", toy.path, "--out", tmp_path / "out", *SMALL, *flags).ok().out
    result = json.loads((tmp_path / "out" / "benchmark.json").read_text())
    two, one = result["rows"]
    assert [(row["workers"], row["batch_size"]) for row in (two, one)] == [(2, 24), (1, 12)]
    assert two["bytes_per_step"] > one["bytes_per_step"] == one["waiting_ms"] == 0
    assert two["sampling_ms"] + two["compute_ms"] + two["waiting_ms"] == pytest.approx(two["step_ms"])
    assert one["efficiency"] == pytest.approx(2 * one["nodes_per_second"] / two["nodes_per_second"])
    assert result["settings"]["method"] == "inl" and "torch" in result["versions"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "tests.user_models:sage" in page and page == (tmp_path / "shared" / "out" / "report.html").read_text()


def test_bad_input_loses_nothing(cli, toy, tmp_path):
    cli("benchmark", toy.path, "--out", tmp_path, "--workers", "0,1").refused("--workers")
    cli("benchmark", toy.path, "--out", tmp_path, "--method", "trees").refused("--method")
    for _ in range(2):
        cli("benchmark", toy.path, "--out", tmp_path, "--workers", 1, "--fixed-batch", *SMALL).ok()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "benchmark.json").write_text("mine")
    cli("benchmark", toy.path, "--out", tmp_path / "mine").refused("benchmark.json")
