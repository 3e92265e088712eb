import numpy as np
import pytest

import inl_scale
from inl_scale.graph import features
from inl_scale.graph.sweeps import swept_rows
from tests.graphs import assert_same_run, toy_store


@pytest.mark.parametrize("share", [0.002, 0.5, 1])
def test_a_sweep_gives_the_rows_of_the_table(tmp_path, monkeypatch, share):
    monkeypatch.setattr("inl_scale.graph.sweeps.BLOCK_BYTES", 10_000)
    random = np.random.default_rng(0)
    random.normal(size=(5003, 7)).astype(np.float16).tofile(tmp_path / "x.bin")
    table = np.memmap(tmp_path / "x.bin", np.float16, "r", shape=(5003, 7))
    nodes = np.flatnonzero(random.random(5003) < share)
    np.testing.assert_array_equal(swept_rows(table, tmp_path / "x.bin", nodes), table[nodes])


def test_a_store_past_memory_is_read_by_windows_and_trains_to_the_same_weights(tmp_path, monkeypatch):
    store = toy_store(tmp_path / "store", count=600).path
    settings = {"epochs": 2, "fanout": (3, 2), "batch_size": 40, "quiet": True}
    inl_scale.train(store, tmp_path / "in memory", **settings)
    windows = []
    monkeypatch.setattr("inl_scale.graph.store.exceeds_memory", lambda size: True)
    monkeypatch.setattr(features.FeatureReader, "window_rows", 500)
    monkeypatch.setattr(features, "swept_rows", lambda *arguments: windows.append(None) or swept_rows(*arguments))
    inl_scale.train(store, tmp_path / "paged", **settings)
    assert 4 <= len(windows) < 18
    assert_same_run(tmp_path / "in memory", tmp_path / "paged", tolerance=0)
