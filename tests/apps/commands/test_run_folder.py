import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboardX.proto.event_pb2 import Event

from inl_scale.utils.compat import FORMAT
from inl_scale.utils.files import exclusive
from tests.graphs import assert_same_run, history, last_checkpoint, toy_store


def test_the_run_folder_keeps_the_best_epoch_and_its_config_repeats_it(train, cli, toy, tmp_path):
    outcome, folder = train("--epochs", 60, "--patience", 4, "--lr", 0.05, "--backbone", "gcn").ok(), tmp_path / "run"
    result, valid = json.loads((folder / "result.json").read_text()), [line["valid"] for line in history(folder)]
    assert valid[result["best_epoch"] - 1] == max(valid) and np.argmax(valid) + 1 == len(valid) - 4
    assert result["scores"]["valid"] == max(valid) > 0.6
    assert f"{result['scores']['test']:.4f}" in outcome.out and "epoch 2: loss" in outcome.err
    assert json.loads(cli("evaluate", folder, toy.path, "--json").ok().out)["scores"] == result["scores"]
    assert len(list((folder / "checkpoints").iterdir())) == 3
    assert yaml.safe_load((folder / "config.yaml").read_text())["objective"] == "gradient-variance"
    cli("train", toy.path, "--config", folder / "config.yaml", "--out", tmp_path / "again").ok()
    assert_same_run(tmp_path / "again", folder, tolerance=0)

    (board,), shown = (folder / "tensorboard").iterdir(), []
    records = board.read_bytes()
    while records:
        size = int.from_bytes(records[:8], "little")
        shown += [
            value.simple_value
            for value in Event.FromString(records[12 : 12 + size]).summary.value
            if value.tag == "valid"
        ]
        records = records[16 + size :]
    assert shown == pytest.approx(valid)


def test_a_run_is_protected(train, cli, toy, tmp_path):
    train("--epochs", 2).ok()
    folder = tmp_path / "run"

    def files():
        return {file: file.read_bytes() for file in folder.rglob("*.*") if file.is_file()}

    before = files()
    train().refused("already holds a run", "--resume")
    train("--resume", "--lr", 0.5).refused("--lr 0.005, not 0.5")
    train("--resume", data=toy_store(tmp_path / "other", seed=1).path).refused("other data")
    with exclusive(folder / ".lock", ""):
        train("--resume").refused("in progress")
    train(out="other").refused("not a run")
    assert files() == before

    for file, command in (
        (last_checkpoint(folder), lambda: train("--resume")),
        (folder / "model.safetensors", lambda: cli("evaluate", folder, toy.path)),
    ):
        file.write_bytes(before[file].replace(b'format\\": %d' % FORMAT, b'format\\": 7', 1))
        command().refused(file.name, "format 7", "upgrade")
    file.write_bytes(before[file][:-9])
    command().refused(file.name, "truncated")
    newest = last_checkpoint(folder)
    newest.write_bytes(before[newest][:-9])
    train("--resume", "--epochs", 3).ok()  # from the checkpoint before, which also brings back the model
    cli("evaluate", folder, toy.path).ok()
    assert len(history(folder)) == 3


def test_a_full_disk_loses_nothing(train, tmp_path, monkeypatch):
    train("--epochs", 4, out="calm").ok()
    write = Path.write_bytes

    def fill_up(path, content):
        if "step-000000006" in path.name:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        outcome = train("--epochs", 4)
    assert outcome.status == 1 and "step-000000006.safetensors: No space left" in outcome.err
    train("--epochs", 4, "--resume").ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


def test_storage_lets_a_run_resume_when_its_folder_is_gone(train, tmp_path):
    train("--epochs", 4, out="calm").ok()
    train("--epochs", 2, "--storage", tmp_path / "storage").ok()
    shutil.rmtree(tmp_path / "run")
    train("--epochs", 4, "--storage", tmp_path / "storage").refused("already holds", "--resume")
    train("--epochs", 4, "--storage", tmp_path / "storage", "--resume").ok()
    assert_same_run(tmp_path / "storage" / "run", tmp_path / "calm", tolerance=0)
