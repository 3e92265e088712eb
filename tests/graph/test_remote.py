"""Stores and runs on a real S3 server: MinIO, named by $MINIO or found on PATH."""

import json
import os
import shutil
import socket

import pyarrow.fs
import pytest

import inl_scale
from harness.processes import INL_SCALE, Command, flags, free_port, run, wait_until
from tests.engines.test_ray import SETTINGS
from tests.graphs import assert_same_run


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    minio = os.environ.get("MINIO") or shutil.which("minio")
    if not minio:
        pytest.skip("needs minio, from the conda-forge package minio-server")
    port, folder, secret = free_port(), tmp_path_factory.mktemp("minio"), "only-for-tests"
    (folder / "data" / "bucket").mkdir(parents=True)
    arguments = (
        "server",
        folder / "data",
        "--quiet",
        "--address",
        f"127.0.0.1:{port}",
        "--certs-dir",
        folder / "certs",
    )
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with (
        Command(minio, *arguments, MINIO_ROOT_USER=secret, MINIO_ROOT_PASSWORD=secret, **quiet),
        pytest.MonkeyPatch.context() as patch,
    ):
        variables = {"ACCESS_KEY_ID": secret, "SECRET_ACCESS_KEY": secret, "EC2_METADATA_DISABLED": "true"}
        for name, value in (variables | {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "REGION": "us-east-1"}).items():
            patch.setenv(f"AWS_{name}", value)

        def answers():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        wait_until(answers)
        system = pyarrow.fs.FileSystem.from_uri("s3://bucket")[0]
        system.create_dir("bucket/ready")
        yield system


def upload(s3, store, name):
    pyarrow.fs.copy_files(str(store.path), f"bucket/{name}", destination_filesystem=s3)
    return f"s3://bucket/{name}"


@pytest.mark.slow
def test_ray_trains_from_a_uri_and_keeps_the_run_in_storage(s3, toy, tmp_path):
    uri, alone = upload(s3, toy, "graph"), inl_scale.train(toy.path, tmp_path / "alone", **SETTINGS).path
    more = ("--workers", 2, "--storage", "s3://bucket/runs")
    run(
        *INL_SCALE, "train", uri, "--out", tmp_path / "run", *flags(SETTINGS), *more, INL_SCALE_CACHE=tmp_path / "cache"
    )
    assert len(list(tmp_path.glob("cache/stores/*/store.json"))) == 1
    (tmp_path / "back").mkdir()
    pyarrow.fs.copy_files("bucket/runs/run", str(tmp_path / "back"), source_filesystem=s3)
    assert_same_run(tmp_path / "back", alone)
    ours, theirs = (
        json.loads((run / "result.json").read_text()) | {"seconds": 0} for run in (tmp_path / "back", alone)
    )
    assert ours == theirs


def test_a_copy_is_verified_and_made_once(s3, toy, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("INL_SCALE_CACHE", str(tmp_path))
    uri = upload(s3, toy, "damaged")
    with s3.open_output_stream("bucket/damaged/y.bin") as file:
        file.write(bytes((toy.path / "y.bin").stat().st_size))
    cli("info", uri).refused("y.bin", "checksum")
    cli("info", upload(s3, toy, "damaged")).ok()
    s3.delete_file("bucket/damaged/y.bin")
    cli("info", uri).ok()
    cli("info", "s3://bucket/absent").refused("s3://bucket/absent")
