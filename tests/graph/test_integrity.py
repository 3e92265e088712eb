"""Damage is noticed, and named."""

import json
import shutil

import numpy as np
import pytest

import inl_scale
from inl_scale.graph import integrity
from inl_scale.graph.manifest import describe_file
from inl_scale.graph.store import Store
from inl_scale.training.checkpoint import Snapshot
from tests.graphs import assert_same_run, last_checkpoint, toy_store
from tests.tables import separable, write_tables
from tests.test_compatibility import FIXTURES


def flips(file, count):
    """Yields with one bit of the file flipped, each time another."""
    whole, random = file.read_bytes(), np.random.default_rng(0)
    for bit in random.integers(8 * len(whole), size=count):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        yield
    file.write_bytes(whole)


@pytest.mark.parametrize("options", [{"weighted": True}, {"sparse": True, "features": 200}])
def test_any_flipped_bit_of_a_store(tmp_path, options):
    path = toy_store(tmp_path / "store", **options).path
    for file in path.iterdir():
        for _ in flips(file, 150 if file.name == "store.json" else 3):
            with pytest.raises(inl_scale.InputError, match="damaged"):
                Store(path)


def test_any_flipped_bit_of_a_model_or_a_checkpoint(toy, tmp_path):
    run = inl_scale.train(toy.path, tmp_path / "run", method="erm", hidden=2, epochs=1, quiet=True).path
    for _ in flips(run / "model.safetensors", 300):
        with pytest.raises(inl_scale.InputError, match="damaged"):
            inl_scale.load_model(run)
    for _ in flips(checkpoint := last_checkpoint(run), 20):
        with pytest.raises(inl_scale.InputError, match="damaged"):
            Snapshot.from_bytes(checkpoint.read_bytes())


def test_a_run_resumes_from_before_a_damaged_checkpoint(train, tmp_path):
    train("--epochs", 4, out="calm").ok()
    train("--epochs", 3).ok()
    newest = last_checkpoint(tmp_path / "run")
    newest.write_bytes(newest.read_bytes()[:-9])
    assert "damaged" in train("--epochs", 4, "--resume").ok().err
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


@pytest.mark.parametrize(
    ("array", "dtype", "value"),
    [
        ("indices", "<i4", 150),
        ("indices", "<i4", 149),
        ("indices", "<i4", -1),
        ("indptr", "<i8", 10**9),
        ("degree", "<i4", 99),
    ],
)
def test_an_index_out_of_range_is_refused_though_its_checksum_agrees(tmp_path, cli, array, dtype, value):
    path = shutil.copytree(FIXTURES / "format-1" / "store", tmp_path / "store")
    values = np.fromfile(path / f"{array}.bin", dtype)
    values[1] = value
    values.tofile(path / f"{array}.bin")
    manifest = json.loads((path / "store.json").read_text())
    manifest["files"][f"{array}.bin"] = describe_file(path / f"{array}.bin").model_dump()
    (path / "store.json").write_text(json.dumps(manifest))
    cli("train", path, "--out", tmp_path / "run").refused("damaged")


def test_a_large_store_is_checked_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(integrity, "ALWAYS_CHECKED_BYTES", 0)
    path, read = toy_store(tmp_path / "store").path, []
    monkeypatch.setattr(integrity, "describe_file", lambda file: read.append(file) or describe_file(file))
    Store(path)
    assert read == []
    for _ in flips(path / "x.bin", 1):
        with pytest.raises(inl_scale.InputError, match="x.bin is damaged"):
            Store(path)


def test_a_damaged_copy_of_a_folder_of_tables_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("INL_SCALE_CACHE", str(tmp_path / "cache"))
    tables = write_tables(tmp_path / "tables", **separable(40))
    before = inl_scale.info(tables)
    next((tmp_path / "cache").rglob("indices.bin")).write_bytes(b"")
    assert inl_scale.info(tables) == before
