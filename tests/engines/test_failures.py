"""Failure drills under Ray. Each must end in the weights of an undisturbed run."""

import os
import signal
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import inl_scale
from tests.engines.test_ray import CLUSTER, SETTINGS
from tests.graphs import assert_same_run, history
from tests.processes import INL_SCALE, Command, flags, run, wait_until

pytestmark = pytest.mark.slow

LONG = SETTINGS | {"epochs": 14}


@pytest.fixture(scope="module")
def calm(toy, tmp_path_factory):
    return inl_scale.train(toy.path, tmp_path_factory.mktemp("calm"), **LONG).path


@pytest.fixture
def train(toy, tmp_path):
    return (*INL_SCALE, "train", toy.path, "--out", tmp_path / "run", *flags(LONG))


def under_way(command, folder):
    wait_until(
        lambda: (
            command.process.poll() is not None or ((folder / "metrics.jsonl").exists() and len(history(folder)) >= 3)
        )
    )
    assert command.process.poll() is None, command.finish()


def titled(command, title):
    found = []
    for process in command.family():
        with suppress(psutil.Error):
            found += [process] * (title in " ".join(process.cmdline()))
    return found


def test_sigkill_of_a_worker(train, calm, tmp_path):
    with Command(*train, "--workers", 2) as command:
        under_way(command, tmp_path / "run")
        titled(command, "ray::RayTrainWorker")[0].kill()
        assert "restarted the run from its last checkpoint, on 2 workers" in command.finish()
    assert_same_run(tmp_path / "run", calm)


def test_loss_of_a_node(train, calm, tmp_path):
    with Command(CLUSTER, *train, "--workers", 2, "--min-workers", 1) as command:
        under_way(command, tmp_path / "run")
        (driver,) = [each for each in titled(command, "-m inl_scale") if "SECOND_NODE_GROUP" in each.environ()]
        os.killpg(int(driver.environ()["SECOND_NODE_GROUP"]), signal.SIGKILL)
        assert "on 1 workers" in command.finish()
    assert_same_run(tmp_path / "run", calm)


@pytest.mark.parametrize(("sent", "status", "workers"), [(signal.SIGKILL, -9, 1), (signal.SIGINT, 130, 3)])
def test_the_driver_ends_and_the_run_resumes_on_other_workers(train, calm, tmp_path, sent, status, workers):
    with Command(*train, "--workers", 2) as command:
        under_way(command, tmp_path / "run")
        (os.killpg if sent == signal.SIGINT else os.kill)(command.process.pid, sent)  # Ctrl-C reaches the whole group
        assert "Traceback" not in command.finish(status)
    assert len(history(tmp_path / "run")) < LONG["epochs"]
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
