"""Finished work is never made worse, and each prediction is written once."""

import json
import shutil
import time
from pathlib import Path

import pyarrow.parquet
import pytest

import inl_scale
from inl_scale.apps.auto import auto as auto_search
from inl_scale.apps.auto import trials
from inl_scale.apps.commands import applying, run_folder
from inl_scale.inference import parts, predictions
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Checkpoint
from tests.graphs import last_checkpoint


def kept(run):
    return [(run / name).read_bytes() for name in ("model.safetensors", "result.json")]


@pytest.fixture
def slow_clock(monkeypatch):
    """Each run of `auto` takes ten seconds, and nothing else takes any time."""
    now = [time.time()]
    train = trials.run_training

    def timed(*arguments, **keywords):
        run = train(*arguments, **keywords)
        now[0] += 10
        return run

    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(trials, "run_training", timed)


@pytest.mark.slow
def test_a_hurried_auto_retrains_its_choice_and_only_a_fuller_search_replaces_it(
    toy, tmp_path, slow_clock, monkeypatch
):
    hurried = inl_scale.auto(toy, tmp_path, minutes=0.9, quiet=True)
    assert len(hurried.candidates) == 3 and any(line["retrained"] for line in hurried.candidates)
    before = kept(tmp_path)

    shutil.rmtree(tmp_path / "candidates")
    assert inl_scale.auto(toy, tmp_path, resume=True, minutes=0.01, quiet=True).scores == hurried.scores
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(auto_search, "attach", lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt))
        inl_scale.auto(toy, tmp_path, resume=True, quiet=True)
    assert kept(tmp_path) == before

    shutil.rmtree(tmp_path / "candidates")
    assert len(inl_scale.auto(toy, tmp_path, resume=True, quiet=True).candidates) > 3
    (tmp_path / "auto.json").write_text((tmp_path / "auto.json").read_text()[:-9])
    with pytest.raises(inl_scale.InputError, match="auto.json is truncated"):
        inl_scale.auto(toy, tmp_path, resume=True)


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_resumed_run_that_is_stopped_leaves_the_earlier_model(train, tmp_path, monkeypatch, is_finished):
    train("--epochs", 8, "--keep-checkpoints", 8).ok()
    run = tmp_path / "run"
    assert json.loads((run / "result.json").read_text())["best_epoch"] > 2
    for _ in range(7):
        last_checkpoint(run).unlink()
    if not is_finished:
        (run / "result.json").unlink()
    before = {file: file.read_bytes() for file in run.glob("*.*") if file.name != "config.yaml"}
    handle = run_folder.RunFolder.handle

    def until_a_checkpoint(folder, event):
        if isinstance(event, Checkpoint):
            raise KeyboardInterrupt
        handle(folder, event)

    monkeypatch.setattr(run_folder.RunFolder, "handle", until_a_checkpoint)
    assert train("--resume", "--epochs", 12).status == 130
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("out", ["all.parquet", "parts/"])
def test_workers_that_start_again_write_each_row_once(train, toy, tmp_path, monkeypatch, out):
    train("--epochs", 1).ok()
    launch = applying.launch

    class HalfOfTwo(Group):
        def relayed(self, items):
            return items

        share_object = any = staticmethod(lambda value: value)

    class Link:
        def __init__(self, handle):
            self.send = handle

    def preempted(job, store, resources, handle, folder):
        job(store, HalfOfTwo(rank=len(out) % 2 == 0, size=2), Link(handle))
        return launch(job, store, resources, handle, folder)

    monkeypatch.setattr(applying, "launch", preempted)
    monkeypatch.setattr(predictions, "_ROWS_AT_ONCE", 20)
    monkeypatch.setattr(parts, "MOST_BYTES", 1000)
    inl_scale.predict(tmp_path / "run", toy, f"{tmp_path}/{out}")
    assert pyarrow.parquet.read_table(tmp_path / out)["id"].to_pylist() == [f"n{each}" for each in range(90)]
    assert (
        out != "parts/" or len(list(Path(tmp_path / out).glob("part-*"))) > 1 and not list((tmp_path / out).glob(".*"))
    )
