import pytest
import torch
from safetensors.torch import load_file

from tests.graphs import NETWORK_METHODS, assert_same_run, history, last_checkpoint
from tests.interruptions import interrupt, stop_at


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_last_good_model(train, cli, toy, tmp_path, monkeypatch):
    stop_at(monkeypatch, 5, lambda trainer: next(trainer.model.parameters()).data.fill_(torch.nan))
    outcome = train("--epochs", 9)
    assert outcome.status == 1 and "stopped being finite in epoch 3" in outcome.err and "--lr" in outcome.err
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / "model.safetensors").values())
    assert len(history(tmp_path / "run")) == 2
    cli("evaluate", tmp_path / "run", toy.path).ok()


@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_ctrl_c_in_mid_epoch_then_resume(train, tmp_path, monkeypatch, method):
    monkeypatch.setattr("inl_scale.training.fit.STEPS_BETWEEN_CHECKS", 1)
    flags = ("--method", method, "--epochs", 3, "--batch-size", 18, "--checkpoint-seconds", 0, "--environments", 2)
    train(*flags, out="calm").ok()
    stop_at(monkeypatch, 6, interrupt)
    assert train(*flags).status == 130
    assert last_checkpoint(tmp_path / "run").name == "step-000000005.safetensors"
    (tmp_path / "run" / "checkpoints" / ".step-000000006.safetensors.partial").write_bytes(b"half a checkpoint")
    train(*flags, "--resume").ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)
    assert [line["loss"] for line in history(tmp_path / "run")] == [line["loss"] for line in history(tmp_path / "calm")]
