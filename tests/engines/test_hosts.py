"""Jobs across three hosts that share nothing but a network and S3. The tests run in order: the last loses a host."""

import numpy as np
import pyarrow.parquet
import pytest

import inl_scale
from harness.hosts import can_make_hosts, three_hosts
from harness.pause import PLUGIN, Pause
from harness.processes import INL_SCALE, flags
from tests.engines.test_ray import SETTINGS
from tests.graphs import assert_same_run, toy_store

pytestmark = pytest.mark.slow
ACROSS = ("--workers", 3, "--storage", "s3://bucket/runs")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("hosts") / "store", count=150, features=40)


@pytest.fixture(scope="module")
def hosts(store):
    if not can_make_hosts():
        pytest.skip("needs the right to make namespaces, iproute2 and minio")
    with three_hosts() as hosts:
        hosts.upload(store.path, "graph")
        yield hosts


def test_a_submitted_job_with_features_shared_out_gives_the_weights_of_one_process(hosts, store, tmp_path):
    train = ("train", "s3://bucket/graph", "--out", hosts.disk / "shared-out", *flags(SETTINGS), "--share-features")
    hosts.run(2, "env", "-u", "RAY_ADDRESS", "ray", "job", "submit", "--", *INL_SCALE, *train, *ACROSS)
    alone = inl_scale.train(store, tmp_path / "alone", **SETTINGS).path
    assert_same_run(hosts.download("runs/shared-out", tmp_path / "back"), alone)
    for host in range(3):
        (kept,) = hosts.disk_of(host).rglob("x.bin")
        assert 1 / 3 <= kept.stat().st_size / (store.path / "x.bin").stat().st_size < 0.5


def test_each_host_writes_its_part_of_the_predictions(hosts, store, tmp_path):
    hosts.run(
        0, *INL_SCALE, "predict", hosts.disk / "shared-out", "s3://bucket/graph", "--out", "s3://bucket/p", *ACROSS
    )
    parts = hosts.download("p", tmp_path / "parts")
    assert sorted(file.name for file in parts.iterdir()) == ["_SUCCESS", *(f"part-0000{n}.parquet" for n in range(3))]
    found = pyarrow.parquet.read_table(parts)
    expected = inl_scale.predict(hosts.disk_of(0) / "shared-out", store)
    assert found["id"] == expected["id"]
    np.testing.assert_allclose(found["p_c0"], expected["p_c0"], atol=1e-9)


def test_a_comparison_is_spread_over_the_hosts(hosts, store, tmp_path):
    settings = {"methods": "erm,vrex", "trials": 1, "seeds": 2, "epochs": 2}
    # The hosts share a table of processes, in which Ray would take a driver on any host for one on the head.
    hosts.run(0, *INL_SCALE, "compare", "s3://bucket/graph", "--out", hosts.disk / "study", *flags(settings))
    inl_scale.compare(store, tmp_path, **settings)
    assert (hosts.disk_of(0) / "study" / "results.csv").read_text() == (tmp_path / "results.csv").read_text()


def test_a_link_cut_in_mid_epoch_ends_in_the_undisturbed_weights(hosts, store, tmp_path):
    settings = SETTINGS | {"batch_size": 6, "micro_batch": 2, "epochs": 4, "checkpoint_seconds": 0}
    train = ("train", "s3://bucket/graph", "--out", hosts.disk / "cut", *flags(settings), "--share-features")
    pause = Pause(hosts.folder / "pause", step=25)
    job = hosts.start(0, *INL_SCALE, *train, *PLUGIN, *ACROSS, "--min-workers", 2)
    run = hosts.disk_of(0) / "cut"
    pause.held(job, workers=3)
    hosts.set_link(2, "down")
    pause.release()
    assert "from its last checkpoint, on 2 workers" in job.finish()
    assert_same_run(run, inl_scale.train(store, tmp_path / "calm", **settings).path)
