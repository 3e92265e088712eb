"""The benchmarks run, at a size too small to measure anything."""

import pytest

from benchmarks import baselines, cluster, common, first_gpu, own_loop, papers, peers, runs, shortcuts, steps, studies
from tests.graphs import toy_store


@pytest.fixture
def bench(shared, tmp_path, monkeypatch):
    for module in (common, studies):
        monkeypatch.setattr(module, "WORK", tmp_path)
    return studies.Bench("smoke", shared, write=False)


def test_a_table_replaces_the_one_between_its_markers_and_needs_them(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "DOCS", tmp_path)
    (tmp_path / "page.md").write_text("Before\n<!-- a -->\nold\n<!-- /a -->\nAfter")
    common.publish("page.md", "a", "new")
    assert (tmp_path / "page.md").read_text() == "Before\n<!-- a -->\nnew\n<!-- /a -->\nAfter"
    with pytest.raises(SystemExit, match="add <!-- b -->"):
        common.publish("page.md", "b", "new")


def test_steps_and_workers(toy):
    small = {"backbone": "sage", "batch_size": 10, "environments": 1}
    seconds = steps.measure(toy, small, {"K = 2": {"environments": 2}}, rounds=1)
    assert set(seconds) == {"erm", "inl", "PyG erm", "PyG inl", "K = 2"}
    assert cluster.measure(toy.path, 1, steps=2, **small)[0]["batch_size"] == 10


@pytest.mark.parametrize("scores_of", [baselines.lightgbm_scores, baselines.sage_scores])
def test_the_baselines_learn(tmp_path, scores_of):
    store = toy_store(tmp_path / "store", count=600)
    assert min(scores_of(store, "accuracy", seed=0).values()) > 0.5


@pytest.mark.slow
def test_the_first_gpus_program_runs(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["first_gpu", "--device", "cpu", "--scale", "0.002"])
    monkeypatch.setattr(first_gpu, "BACKBONES", ("edge-gated",))
    with pytest.raises(SystemExit, match="False"):
        first_gpu.main()
    assert "PyG inl" in capsys.readouterr().out


@pytest.mark.slow
def test_shortcuts_and_the_own_loop(bench, capsys, monkeypatch):
    monkeypatch.setattr(shortcuts, "KINDS", {"reversed": shortcuts.KINDS["reversed"]})
    shortcuts.kinds(bench)
    own_loop.loops(bench)
    tables = capsys.readouterr().out
    assert "| reversed |" in tables and "| GAT | breaks |" in tables


@pytest.mark.slow
def test_the_papers_comparison(bench, capsys, monkeypatch, toy):
    monkeypatch.setattr(studies.Bench, "store", lambda *_, **__: toy)
    papers.comparison(bench)
    assert all(f"| {name} |" in table for table in [capsys.readouterr().out] for name in papers.NAMES)


@pytest.mark.slow
def test_our_side_of_the_speed_benchmarks(bench):
    store = common.store_of("papers-like", nodes=5000)
    settings = {"hidden": 8, "batch_size": 8, "fanout": (3, 2)}
    for layer in (None, "gat"):
        assert set(peers.ours(store.path, settings, layer)) == {"step", "inference"}
    assert set(runs.epoch_ratios(store)) == {"over erm", "two threads"}
    assert len(runs.scoring_seconds(store)) == 2
