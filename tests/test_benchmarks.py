"""The benchmarks run, at a size too small to measure anything."""

import pytest

from benchmarks import cluster, common, first_gpu, papers, shortcuts, steps, studies, thresholds


@pytest.fixture
def bench(shared, tmp_path, monkeypatch):
    for module in (common, studies):
        monkeypatch.setattr(module, "WORK", tmp_path)
    return studies.Bench("smoke", shared, write=False)


def test_steps_and_workers(toy):
    small = {"backbone": "sage", "batch_size": 10, "environments": 1}
    assert set(steps.measure(toy, small, {"K = 2": {"environments": 2}}, rounds=1)) == {
        "erm",
        "inl",
        "PyG erm",
        "PyG inl",
        "K = 2",
    }
    assert cluster.measure(toy.path, 1, steps=2, **small)[0]["batch_size"] == 10


@pytest.mark.slow
def test_the_first_gpus_program_runs(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["first_gpu", "--device", "cpu", "--scale", "0.002"])
    monkeypatch.setattr(first_gpu, "BACKBONES", ("edge-gated",))
    with pytest.raises(SystemExit, match="False"):
        first_gpu.main()
    assert "PyG inl" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sensitivity", "epoch-time", "other-generators", "eerm-photo", "reliance", "mask-recovery"]
)
def test_experiments(bench, capsys, name):
    papers.EXPERIMENTS[name](bench)
    assert capsys.readouterr().out.count("\n|") >= 3


def test_shortcuts(bench, capsys, monkeypatch):
    monkeypatch.setattr(shortcuts, "GAPS", dict(list(shortcuts.GAPS.items())[:1]))
    shortcuts.gaps(bench)
    assert "| cora, r = 0.7 |" in capsys.readouterr().out


def test_thresholds(bench, capsys, monkeypatch):
    never_gating = thresholds._of_a_shortcut(least_association=2, least_if_far_apart=2)
    monkeypatch.setattr(thresholds, "GENERATED", {"cora": {"base": "cora", "ratio": 0.9}})
    monkeypatch.setattr(thresholds, "REAL", ())
    monkeypatch.setattr(thresholds, "WITHOUT", {"Gating": never_gating, "Nothing": thresholds._of_a_shortcut()})
    thresholds.thresholds(bench)
    table = capsys.readouterr().out
    assert "| Gating | 2 |" in table and "| Nothing | 0 |" in table


def test_one_experiment(bench, capsys):
    papers.nmi_by_epoch(bench)
    assert float(capsys.readouterr().out.split("|")[-2]) > 0.2
