"""What the commands say, and how they end."""

import json
import shlex
import sys

import numpy as np
import pytest
import torch

import inl_scale
from harness.processes import INL_SCALE, run
from inl_scale.config.resources import Resources
from inl_scale.engines.job import local_device
from tests.tables import separable, write_tables

QUICK = ("--method", "erm", "--epochs", 10)


def test_train_gives_the_warnings_of_info_each_time(cli, tmp_path):
    tables = write_tables(
        tmp_path / "tables", **separable(), verdict=np.array(["ok", "bad"])[np.arange(300) % 2], split=None
    )
    warnings = inl_scale.info(tables)["warnings"]
    assert len(warnings) > 1 and "gives away" in warnings[-1]
    for out in ("first", "second"):
        said = cli("train", tables, "--out", tmp_path / out, "--epochs", 1).ok().err
        assert [said.count(warning) for warning in warnings] == [1] * len(warnings)


@pytest.mark.parametrize("useless", [False, True])
def test_a_model_no_better_than_a_constant_answer_says_so(cli, tmp_path, useless):
    columns = separable()
    if useless:
        columns["label"] = np.random.default_rng(1).integers(2, size=300)
    outcome = cli("train", write_tables(tmp_path / "tables", **columns), "--out", tmp_path / "run", *QUICK).ok()
    assert ("no better than a constant answer" in outcome.err) == useless


def test_evaluate_takes_a_metric_and_explains_labels_that_do_not_fit(cli, tmp_path):
    tables, columns = write_tables(tmp_path / "tables", **separable()), separable()
    cli("train", tables, "--out", tmp_path / "run", *QUICK).ok()
    found = json.loads(cli("evaluate", tmp_path / "run", tables, "--metric", "accuracy", "--json").ok().out)
    assert found["metric"] == "accuracy" and found["chance"]["test"] == 0.5 and found["scores"]["test"] > 0.8
    words = write_tables(tmp_path / "words", **columns | {"label": np.array(["ham", "spam"])[columns["label"]]})
    cli("evaluate", tmp_path / "run", words).refused("'ham', 'spam'", "'0', '1'")


def test_info_reads_next_months_tables_as_a_run_does(cli, tmp_path):
    tables = write_tables(tmp_path / "tables", **separable())
    (tables / "nodes.csv").write_text((tables / "nodes.csv").read_text().replace('"id"', "account"))
    files = {"nodes": tables / "nodes.csv", "edges": tables / "edges.csv"}
    inl_scale.train(
        inl_scale.import_graph("tables", tmp_path / "store", **files, id="account"), tmp_path / "run", epochs=1
    )
    cli("info", tables).refused("import tables", "--run RUN")
    assert "300 nodes" in cli("info", tables, "--run", tmp_path / "run").ok().out


def test_a_model_too_large_for_memory_is_refused(cli, toy, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--hidden", 1_000_000).refused("--hidden", "GiB")


def test_an_interrupt_advises_only_flags_that_the_command_has(cli, toy, tmp_path, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    for command in ("train", "compare"):
        monkeypatch.setattr(inl_scale.api, command, interrupt)
        assert ("--resume" in cli(command, toy.path, "--out", tmp_path).err) == (command == "train")


@pytest.mark.slow
def test_an_ascii_terminal_a_closed_pipe_and_a_read_only_machine(tmp_path):
    tables = write_tables(tmp_path / "tables", label=["é", "b"] * 5, x=np.arange(10) / 2)
    command = shlex.join([*INL_SCALE, "info", str(tables)])
    plain = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    assert r"\xe9" in run("bash", "-c", command, **plain, INL_SCALE_CACHE="/proc/nowhere")
    assert run("bash", "-c", f"set -o pipefail; {command} | true") == ""
    no_cache = (
        "import numba.core.caching as c; c.CacheImpl._locator_classes = []; import inl_scale.graph.derived as d; "
    )
    assert run(sys.executable, "-c", no_cache + "print(d.prefix_sums.stats.cache_path)").strip() == "None"


@pytest.mark.parametrize(("usable", "workers", "kind"), [(True, 1, "cuda"), (True, 2, "cpu"), (False, 1, "cpu")])
def test_auto_takes_gpus_only_if_each_worker_gets_one(monkeypatch, usable, workers, kind):
    answers = {"is_available": usable, "device_count": 1, "set_device": None, "get_device_capability": (8, 0)}
    for name, value in (answers | {"get_arch_list": ["sm_80"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert local_device(Resources(), 0, workers).type == kind
