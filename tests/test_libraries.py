"""What the code assumes of its libraries and of the machine."""

import sys
from types import SimpleNamespace

import pytest
import torch

import inl_scale
from harness.processes import run
from inl_scale.apps.auto import trials
from inl_scale.apps.auto.tabular_models import lightgbm_threads
from inl_scale.config.run import Config
from inl_scale.engines.job import usable_gpus
from inl_scale.ops.cuda_settings import repeatable
from inl_scale.ops.memory import limited_threads
from inl_scale.utils import machine, tensor_file
from tests.graphs import assert_same_run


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


def test_a_slurm_jobs_nested_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CONTROL_GROUP", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text("0::/slurm/job_7/step_0/task_0\n")
    (tmp_path / "slurm/job_7/step_0/task_0").mkdir(parents=True)
    (tmp_path / "slurm/job_7/memory.max").write_text("1000000\n")
    (tmp_path / "slurm/job_7/step_0/task_0/memory.max").write_text("max\n")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1e6)


@pytest.mark.parametrize(("capability", "count"), [((7, 0), 0), ((7, 5), 1), ((8, 9), 1), ((11, 0), 0), ((13, 0), 1)])
def test_a_gpu_that_torch_has_no_code_for_is_not_taken(monkeypatch, capability, count):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_100", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert usable_gpus() == count


def test_a_store_beyond_memory_gives_the_same_run(toy, tmp_path, monkeypatch):
    settings = {"method": "inl", "epochs": 2, "eval_fanout": (3, 3), "quiet": True}
    inl_scale.train(toy, tmp_path / "plain", **settings)
    monkeypatch.setattr("inl_scale.ops.paging.usable_memory", lambda: 0)
    inl_scale.train(toy.path, tmp_path / "paged", **settings)
    assert_same_run(tmp_path / "plain", tmp_path / "paged")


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


@pytest.mark.slow
def test_training_goes_with_torchs_newer_tf32_setting(toy, tmp_path):
    program = (
        "import sys, torch, inl_scale; torch.backends.cuda.matmul.fp32_precision = 'ieee'\n"
        "for each in ('full', 'tf32'): inl_scale.train(sys.argv[1], sys.argv[2] + each, epochs=1, precision=each)\n"
        "print('still', torch.backends.cuda.matmul.fp32_precision)"
    )
    assert "still ieee" in run(sys.executable, "-c", program, toy.path, tmp_path / "run")


def test_deterministic_sums_are_asked_for_and_then_given_up():
    with repeatable(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
