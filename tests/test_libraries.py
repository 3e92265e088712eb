"""What the code assumes of its libraries and of the machine."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import inl_scale
from inl_scale import machine
from inl_scale.config import Config
from inl_scale.inference import tensor_file
from inl_scale.models.tabular import lightgbm_threads
from inl_scale.ops.cuda_settings import repeatable
from inl_scale.ops.memory import limited_threads
from inl_scale.search import trials
from inl_scale.search.communities import some_communities
from tests.processes import run


def test_a_long_record_goes_into_a_tensor(train, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_file, "LONGEST_IN_HEADER", 200)
    train("--epochs", 1).ok()
    train("--resume", "--epochs", 2).ok()
    assert b"scaling" not in (payload := (tmp_path / "run" / "model.safetensors").read_bytes())[: payload.index(b"}}")]
    assert len(inl_scale.predict(tmp_path / "run", toy)) == 90


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
        },
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, train, files):
    monkeypatch.setattr(machine, "CONTROL_GROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max")
    assert machine.usable_memory() > 1e8
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1e6)
    train("--hidden", 512).refused("more than this machine has")


def test_trials_use_only_the_gpus_that_they_reserved(monkeypatch):
    sent = []
    monkeypatch.setitem(
        sys.modules, "inl_scale.engines.ray_tasks", SimpleNamespace(spread=lambda tasks, *_: sent.extend(tasks) or [])
    )
    for gpus in (0, 1):
        list(trials.outcomes([trials.Trial(None, Config())], None, SimpleNamespace(cpus=1, gpus=gpus)))
    assert [task.args[0].device for task in sent] == ["cpu", "cuda"]


def test_lightgbm_starts_no_threads_on_macos(monkeypatch):
    with limited_threads(2):
        assert lightgbm_threads() == 2
        monkeypatch.setattr(sys, "platform", "darwin")
        assert lightgbm_threads() == 1


def test_training_goes_with_torchs_newer_tf32_setting(toy, tmp_path):
    program = (
        "import sys, torch, inl_scale; torch.backends.cuda.matmul.fp32_precision = 'ieee'\n"
        "for each in ('full', 'tf32'): inl_scale.train(sys.argv[1], sys.argv[2] + each, epochs=1, precision=each)\n"
        "print('still', torch.backends.cuda.matmul.fp32_precision)"
    )
    assert "still ieee" in run(sys.executable, "-c", program, toy.path, tmp_path / "run")


def test_cuda_jobs_ask_for_deterministic_sums():
    with repeatable(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_held_out_communities_cut_few_edges():
    random = np.random.default_rng(0)
    source = random.integers(2000, size=12_000)
    target = source // 50 * 50 + random.integers(50, size=12_000)
    target[:600] = random.integers(2000, size=600)
    held_out = some_communities(sp.csr_matrix((np.ones(12_000), (source, target))), 0)
    assert 0.25 < held_out.mean() < 0.36 and (held_out[source] != held_out[target]).mean() < 0.06
