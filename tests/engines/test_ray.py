"""Embedded Ray, and a real two-node cluster."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import inl_scale
from harness.processes import INL_SCALE, ROOT, Command, flags, free_port, run
from tests.graphs import assert_same_run, toy_store

SETTINGS = {"method": "inl", "dtype": "float64", "epochs": 3, "batch_size": 30, "micro_batch": 6, "fanout": (3, 2)}
SETTINGS |= {"hidden": 8, "cluster_steps": 2, "patience": 0}
CLUSTER = ROOT / "launch" / "local-cluster.sh"


@pytest.fixture(scope="module")
def alone(toy, tmp_path_factory):
    return inl_scale.train(toy.path, tmp_path_factory.mktemp("alone"), **SETTINGS).path


@pytest.fixture
def temporary():
    with tempfile.TemporaryDirectory() as folder:  # short, for Ray's sockets
        yield Path(folder)


def test_embedded_ray_gives_the_same_run_stays_on_loopback_and_leaves_nothing(toy, alone, tmp_path, temporary):
    (tmp_path / "home").mkdir()
    listening, most = set(), 0
    arguments = ("train", toy.path, "--out", tmp_path / "run", "--workers", 2, *flags(SETTINGS))
    with Command(*INL_SCALE, *arguments, HOME=tmp_path / "home", TMPDIR=temporary) as command:
        while command.process.poll() is None:
            family = command.family()
            most = max(most, len(family))
            for process in family:
                with suppress(psutil.Error):
                    listening |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
            with suppress(subprocess.TimeoutExpired):
                command.process.wait(0.5)
        output = command.finish()
    assert most > 5 and listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert len(output.splitlines()) < 15, output
    assert "Starting 2 workers under Ray" in output and "nodes/s" in output
    assert not (tmp_path / "home" / ".ray").exists() and not (tmp_path / "run" / ".inl-scale-ray").exists()
    assert (temporary / "ray").exists() and not list(temporary.glob("inl-scale*"))
    assert_same_run(tmp_path / "run", alone)


@pytest.mark.slow
def test_a_workers_exception_reaches_the_caller_as_itself(toy, tmp_path):
    script = f"""
import inl_scale, tests.plugins
try:
    inl_scale.train({str(toy.path)!r}, {str(tmp_path)!r}, backbone="faulty", method="erm", workers=2, micro_batch=9)
except ZeroDivisionError as error:
    print("caught:", error, *error.__notes__)
"""
    output = run(sys.executable, "-c", script)
    assert "caught: only on the second worker" in output and "plugins.py" in output


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [(), (CLUSTER,)], ids=["embedded", "two nodes"])
def test_a_worker_that_hangs_as_it_exits_does_not_outlive_its_cluster(tmp_path, cluster):
    if cluster and sys.platform != "linux":
        pytest.skip("needs the addresses 127.0.0.2 and 127.0.0.3")
    script = f"""
import atexit, pathlib, subprocess, time
from inl_scale.engines.ray_cluster import connected
from inl_scale.config.resources import Resources

exiting = pathlib.Path({str(tmp_path / "exiting")!r})

class Hanging:
    async def start(self):
        atexit.register(lambda: (exiting.touch(), time.sleep(600)))

with connected(Resources()):
    import ray

    actor = ray.remote(Hanging).remote()
    ray.get(actor.start.remote())
    del actor
    while not exiting.exists():
        time.sleep(0.01)
    own = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
print("the user's own process runs:", own.poll() is None)
"""
    assert "the user's own process runs: True" in run(*cluster, sys.executable, "-c", script)


def test_impossible_clusters_are_refused_at_once(cli, toy, tmp_path, monkeypatch):
    train = ("train", toy.path, "--out", tmp_path / "run")
    cli(*train, "--workers", 10_000).refused("--workers 10000", "RAY_ADDRESS")
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    cli(*train).refused("no Ray cluster answers")


def hiding(folder, tmp_path):
    """A wrapper under which `folder` looks empty, or None where mounts are not allowed."""
    wrapper = tmp_path / "hide.sh"
    wrapper.write_text(f'#!/bin/sh\nexec unshare --mount sh -c \'mount -t tmpfs none {folder} && exec "$@"\' - "$@"\n')
    wrapper.chmod(0o755)
    return (
        wrapper
        if shutil.which("unshare") and not subprocess.run([wrapper, "true"], capture_output=True).returncode
        else None
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs the addresses 127.0.0.2 and 127.0.0.3")
@pytest.mark.slow
def test_a_submitted_job_trains_on_two_nodes_and_gives_the_in_process_model(alone, tmp_path):
    store = toy_store(tmp_path / "private" / "store").path
    wrapper = hiding(store.parent, tmp_path)
    train = " ".join(map(str, ["train", store, *flags(SETTINGS)]))
    script = f"""
set -e
launch/submit.sh {train} --out {tmp_path / "run"} --workers 2
inl-scale {train} --out {tmp_path / "many"} --workers 3 || echo "status $?"
inl-scale {train} --out {store.parent / "run"} --epochs 1
inl-scale compare {store} --out {tmp_path / "study"} --methods erm,vrex --trials 1 --seeds 2 --epochs 2
inl-scale auto {store} --out {tmp_path / "auto"} --workers 2
"""
    variables = {"INL_SCALE_CACHE": tmp_path / "cache"} | ({"SECOND_NODE_WRAPPER": wrapper} if wrapper else {})
    output = run(CLUSTER, "bash", "-c", script, **variables)
    assert_same_run(tmp_path / "run", alone)
    assert "3 workers of 1 CPU do not fit the Ray cluster, which has 2 CPU" in output and "status 2" in output
    assert (store.parent / "run" / "result.json").exists()  # though the second node cannot see that folder
    # Each node has one CPU. The second could not see the store, so it holds the only copy.
    assert [copy.parts[-4] for copy in tmp_path.glob("cache/*/stores/*/store.json")] == ["second"] * bool(wrapper)

    here = inl_scale.compare(store, tmp_path / "here", methods="erm,vrex", trials=1, seeds=2, epochs=2)
    assert here["failures"] == []
    assert (tmp_path / "study" / "results.csv").read_text() == (tmp_path / "here" / "results.csv").read_text()
    spread = json.loads((tmp_path / "auto" / "result.json").read_text())
    assert (
        spread["scores"] == inl_scale.auto(store, tmp_path / "auto here", quiet=True).scores and not spread["left_out"]
    )
