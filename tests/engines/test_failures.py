"""Failure drills under Ray. Each must end in the weights of an undisturbed run."""

import os
import signal
import sys

import pandas as pd
import pytest

import inl_scale
from harness.pause import PLUGIN, VARIABLE, Pause
from harness.processes import INL_SCALE, Command, flags, run, wait_until
from tests.engines.test_ray import CLUSTER, SETTINGS
from tests.graphs import assert_same_run, history

pytestmark = pytest.mark.slow

LONG = SETTINGS | {"epochs": 8}  # of two steps each


@pytest.fixture(scope="module")
def calm(toy, tmp_path_factory):
    return inl_scale.train(toy.path, tmp_path_factory.mktemp("calm"), **LONG).path


@pytest.fixture
def train(toy, tmp_path):
    return (*INL_SCALE, "train", toy.path, "--out", tmp_path / "run", *flags(LONG))


@pytest.fixture
def pause(tmp_path, monkeypatch):
    """In the middle of the fifth epoch."""
    monkeypatch.setenv(VARIABLE, str(tmp_path / "pause"))
    return Pause(tmp_path / "pause", step=9)


def test_sigkill_of_a_worker(train, calm, pause, tmp_path):
    with Command(*train, *PLUGIN, "--workers", 2) as command:
        os.kill(pause.held(command, workers=2)[0], signal.SIGKILL)
        pause.release()
        assert "restarted the run from its last checkpoint, on 2 workers" in command.finish()
    assert_same_run(tmp_path / "run", calm)


def test_loss_of_a_node(train, calm, pause, tmp_path):
    with Command(CLUSTER, *train, *PLUGIN, "--workers", 2, "--min-workers", 1) as command:
        workers = pause.held(command, workers=2)
        (node,) = command.values_of("SECOND_NODE_GROUP")
        # Its whole session: a worker has a process group of its own, and would train on for seconds without its node.
        lost = command.kill_session(int(node))
        assert len(set(workers) & lost) == 1
        pause.release()
        assert "restarted the run from its last checkpoint, on 1 workers" in command.finish()
    assert_same_run(tmp_path / "run", calm)


@pytest.mark.parametrize(("sent", "status", "workers"), [(signal.SIGKILL, -9, 1), (signal.SIGINT, 130, 3)])
def test_the_driver_ends_and_the_run_resumes_on_other_workers(train, calm, pause, tmp_path, sent, status, workers):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, as would its child
    with Command(*train, *PLUGIN, "--workers", 2) as command:
        pause.held(command, workers=2)
        wait_until(lambda: (tmp_path / "run" / "metrics.jsonl").exists() and len(history(tmp_path / "run")) == 4)
        (os.killpg if sent == signal.SIGINT else os.kill)(command.process.pid, sent)  # Ctrl-C reaches the whole group
        assert "Traceback" not in command.finish(status)
    assert len(history(tmp_path / "run")) == 4
    pause.release()
    run(*train, "--workers", workers, "--resume")
    assert_same_run(tmp_path / "run", calm)


def test_a_kill_during_a_checkpoint_write(train, calm, tmp_path):
    script = """
import os, pathlib, sys
from inl_scale.cli import main
write = pathlib.Path.write_bytes
def die_half_way(path, content):
    if "step-000000010" in path.name:
        write(path, content[: len(content) // 2])
        os.kill(os.getpid(), 9)
    return write(path, content)
pathlib.Path.write_bytes = die_half_way
main(sys.argv[1:])
"""
    run(sys.executable, "-c", script, *train[len(INL_SCALE) :], "--workers", 2, status=-9)
    assert list((tmp_path / "run" / "checkpoints").glob(".*partial"))
    run(*train, "--resume")
    assert_same_run(tmp_path / "run", calm)


def test_more_gpus_than_there_are(train):
    assert "1 GPU do not fit" in run(*train, "--workers", 4, "--device", "cuda", status=2, CUDA_VISIBLE_DEVICES="")


def test_prediction_shared_among_ray_workers(calm, toy, tmp_path):
    run(*INL_SCALE, "predict", calm, toy.path, "--out", tmp_path / "shared.csv", "--workers", 2)
    alone = inl_scale.predict(calm, toy.path, tmp_path / "alone.csv")
    # A matrix product's last bit depends on how its rows are divided.
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "shared.csv"), pd.read_csv(alone), rtol=0, atol=1e-14)
