"""Every verb takes a URI or refuses it, and `--storage` holds the whole run."""

import errno
import shutil

import pandas as pd
import pytest

import inl_scale
from inl_scale.apps.commands.mirror import Mirror
from tests.graphs import assert_same_run, history, last_checkpoint

LINEAR = ("--method", "linear")


@pytest.fixture
def storage(tmp_path):
    return "--storage", (tmp_path / "bucket").as_uri()


@pytest.mark.parametrize("verb", ["train", "auto", "compare", "benchmark", "check", "explain", "generate"])
def test_a_uri_as_out_is_refused_before_any_work(cli, toy, tmp_path, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)
    arguments = {"check": ("run", toy.path), "explain": ("run", toy.path), "generate": ("shift",)}.get(
        verb, (toy.path,)
    )
    cli(verb, *arguments, "--out", "s3://bucket/run").refused("s3://bucket/run", "URI")
    assert not list(tmp_path.iterdir())


def test_every_verb_that_reads_a_run_takes_its_uri(cli, train, toy, tmp_path, storage):
    train("--epochs", 2, *storage).ok()
    uri = f"{storage[1]}/run"
    assert inl_scale.predict(uri, toy.path) == inl_scale.predict(tmp_path / "run", toy.path)
    assert inl_scale.load_model(f"{uri}/model.safetensors").classes == ["c0", "c1", "c2"]
    cli("evaluate", uri, toy.path).ok()
    cli("info", toy.path, "--run", uri).ok()
    for verb in ("check", "explain"):
        cli(verb, uri, toy.path, "--out", tmp_path / verb).ok()
    train("--epochs", 1, "--start-from", uri, out="next").ok()
    cli("evaluate", f"{uri}-2", toy.path).refused("no model at", "run-2")


@pytest.mark.parametrize("verb", ["auto", "compare"])
def test_a_search_is_copied_whole_and_resumes_from_there(cli, toy, tmp_path, storage, verb):
    flags = ("--resume",) if verb == "auto" else ("--trials", 1, "--seeds", 1, "--epochs", 1)
    command = (verb, toy.path, "--out", tmp_path / "run", *flags, *storage)
    cli(*command).ok()
    results = {
        file.relative_to(tmp_path / "run"): file.read_bytes() for file in (tmp_path / "run").rglob("result.json")
    }
    shutil.rmtree(tmp_path / "run")
    cli(*command).ok()
    assert len(results) > 1 and results == {name: (tmp_path / "run" / name).read_bytes() for name in results}


def test_a_retry_on_another_machine_keeps_the_settings(train, cli, toy, tmp_path, storage):
    train("--epochs", 3, *storage).ok()
    shutil.rmtree(tmp_path / "run")
    cli("train", toy.path, "--out", tmp_path / "run", "--resume", *storage).ok()
    assert len(history(tmp_path / "run")) == 3


def test_another_run_of_the_same_name_never_replaces_it(cli, toy, tmp_path, storage):
    cli("train", toy.path, "--out", tmp_path / "march" / "run", *LINEAR, *storage).ok()
    april = ("train", toy.path, "--out", tmp_path / "april" / "run", "--method", "erm", "--epochs", 1)
    cli(*april, *storage).refused("already holds")
    cli(*april).ok()
    cli(*april, "--resume", *storage).refused("another run")
    stored, first = (tmp_path / each / "run" / "model.safetensors" for each in ("bucket", "march"))
    assert stored.read_bytes() == first.read_bytes()


@pytest.mark.parametrize("kept_bytes", [0, 500])
def test_an_interrupted_upload_does_not_block_resume(train, tmp_path, storage, kept_bytes):
    train("--epochs", 4, out="calm").ok()
    train("--epochs", 3, *storage).ok()
    shutil.rmtree(tmp_path / "run")
    newest = last_checkpoint(tmp_path / "bucket" / "run")
    newest.write_bytes(newest.read_bytes()[:kept_bytes])
    (tmp_path / "bucket" / "run" / "model.safetensors").write_bytes(b"")
    train("--epochs", 4, "--resume", *storage).ok()
    assert_same_run(tmp_path / "bucket" / "run", tmp_path / "calm", tolerance=0)


def test_storage_that_fails_does_not_end_training(train, tmp_path, storage, monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, "SlowDown")

    with monkeypatch.context() as patch:
        patch.setattr("inl_scale.apps.commands.mirror.SECONDS_BETWEEN_COPIES", 0.01)
        patch.setattr(Mirror, "_upload", failing)
        outcome = train("--epochs", 5, *storage)
    assert outcome.status == 1 and "will try again" in outcome.err and "is complete" in outcome.err
    train("--resume", *storage).ok()
    assert len(history(tmp_path / "bucket" / "run")) == 5


def test_embeddings_go_to_parts_too(cli, train, toy, tmp_path, monkeypatch):
    train("--epochs", 1).ok()
    predict = ("predict", tmp_path / "run", toy.path)
    cli(*predict, "--out", tmp_path / "p.parquet", "--embeddings", tmp_path / "e.parquet").ok()
    monkeypatch.setattr("inl_scale.inference.parts.MOST_BYTES", 1)
    monkeypatch.setattr("inl_scale.inference.predictions._ROWS_AT_ONCE", 40)
    cli(*predict, "--out", f"{tmp_path}/p/", "--embeddings", (tmp_path / "e").as_uri()).ok()
    for name in "pe":
        assert len(list((tmp_path / name).glob("part-*"))) == 3
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), pd.read_parquet(tmp_path / f"{name}.parquet"))
    cli(*predict, "--out", tmp_path / "p.parquet", "--embeddings", f"{tmp_path}/e/").refused("folder of parts")
