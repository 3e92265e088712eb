"""Stores and runs on a real S3 server: MinIO, named by $MINIO or found on PATH."""

import json
import os
import shutil
import socket
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pyarrow.fs
import pytest

import inl_scale
from harness.pause import PLUGIN, VARIABLE, Pause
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


@contextmanager
def troubled(port, is_down):
    """Yield the address of a proxy to the S3 server, which answers 503 SlowDown whenever `is_down()`."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def body(self):
            """The SDK uploads in chunks, which are passed on as they are."""
            if "Transfer-Encoding" not in self.headers:
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            chunks, size = b"", None
            while size != 0:
                line = self.rfile.readline()
                size = int(line, 16)
                chunks += line + self.rfile.read(size + 2)
            return chunks

        def answer(self):
            body = self.body()
            status, headers, content = 503, {}, b"<Error><Code>SlowDown</Code></Error>"
            if not is_down():
                with closing(HTTPConnection("127.0.0.1", port)) as server:
                    server.request(self.command, self.path, body, dict(self.headers))
                    response = server.getresponse()
                    status, headers, content = response.status, dict(response.headers), response.read()
            headers.pop("Transfer-Encoding", None)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.slow
def test_a_job_outlasts_errors_from_s3_and_a_kill(s3, toy, tmp_path, monkeypatch):
    settings = SETTINGS | {"epochs": 8}
    train = (
        *INL_SCALE,
        "train",
        upload(s3, toy, "drill"),
        "--out",
        tmp_path / "drilled",
        "--storage",
        "s3://bucket/runs",
    )
    requests = count(1)
    outage = []

    def is_down():
        """Ten seconds from the fourth request on, and later one request in fifteen."""
        number = next(requests)
        outage[:] = [time.monotonic() + 10] if number == 4 else outage
        return number % 15 == 0 or bool(outage and time.monotonic() < outage[0])

    monkeypatch.setenv(VARIABLE, str(tmp_path / "pause"))
    pause = Pause(tmp_path / "pause", step=9)
    with troubled(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]), is_down) as address:
        variables = {"AWS_ENDPOINT_URL": address, "INL_SCALE_CACHE": tmp_path / "cache"}
        with Command(*train, *flags(settings), *PLUGIN, **variables) as command:
            pause.held(command, workers=1)
            wait_until(lambda: s3.get_file_info("bucket/runs/drilled/checkpoints/step-000000008.safetensors").is_file)
            command.process.kill()
        pause.release()
        s3.open_output_stream("bucket/runs/drilled/checkpoints/step-000000010.safetensors").close()
        shutil.rmtree(tmp_path / "drilled")
        run(*train, "--resume", **variables)
    calm = inl_scale.train(toy.path, tmp_path / "calm", **settings).path
    assert_same_run(tmp_path / "drilled", calm)
    assert inl_scale.predict("s3://bucket/runs/drilled", toy.path) == inl_scale.predict(tmp_path / "drilled", toy.path)
