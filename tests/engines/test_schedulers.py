"""Jobs under Slurm, torchrun and Ray Tune, and on the disks and in the processes that those give."""

import errno
import os
import sys
from unittest import mock

import pytest

from harness.processes import INL_SCALE, free_port, run
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import exclusive


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_disk_without_flock_still_keeps_a_second_run_out_and_frees_a_dead_ones_lock(tmp_path, code):
    with mock.patch("fcntl.flock", side_effect=OSError(code, os.strerror(code))):
        with exclusive(tmp_path / ".lock", "busy"):
            left = (tmp_path / ".lock").read_text()
            with pytest.raises(InputError, match="busy"), exclusive(tmp_path / ".lock", "busy"):
                pass
        dead = run(sys.executable, "-c", "import os; print(os.getpid())").strip()
        (tmp_path / ".lock").write_text(left.replace(str(os.getpid()), dead, 1))
        with exclusive(tmp_path / ".lock", "busy"):
            pass


FORKING = """
import multiprocessing, torch, inl_scale
from torch_geometric.data import Data
torch.set_num_threads(2)
data = Data(x=torch.randn(90, 4), edge_index=torch.randint(90, (2, 300)), env=torch.arange(90) % 3)
def epoch():
    list(inl_scale.NeighborLoader(data, [3], batch_size=30).by_environment())
epoch()
child = multiprocessing.get_context("fork").Process(target=epoch, daemon=True)
child.start()
child.join(60)
print("status", child.exitcode)
"""
ON_EVERY_RANK = """
import os, sys, time, inl_scale
os.fsync = lambda file: time.sleep(0.05)
folder = sys.argv[1]
store = inl_scale.generate("shift", f"{folder}/store")
# Hosts with other numbers of cores must still take the same way through a step.
run = inl_scale.train(store, f"{folder}/run", method="erm", epochs=1, cpus_per_worker=1 + int(os.environ["RANK"]))
assert run.model.classes and inl_scale.predict(run.path, store, f"{folder}/p.csv").exists()
"""
TRIAL = """
import os, sys, ray, inl_scale
from inl_scale.config.resources import Resources
from inl_scale.engines.launch import wants_ray
from inl_scale.engines.ray_cluster import connected
with connected(Resources(workers=1)):
    @ray.remote
    def trial():
        os.environ["RAY_ADDRESS"] = "auto"
        return wants_ray(Resources()), wants_ray(Resources(workers=2))
    print(ray.get(trial.remote()))
"""


def test_a_loader_works_after_a_fork():
    assert "status 0" in run(sys.executable, "-c", FORKING)


@pytest.mark.slow
def test_under_torchrun_no_rank_returns_before_the_files_are_whole(tmp_path):
    (tmp_path / "script.py").write_text(ON_EVERY_RANK)
    place = ("--master-addr", "127.0.0.1", "--master-port", free_port(), "--nproc-per-node", 2)
    run(sys.executable, "-m", "torch.distributed.run", *place, tmp_path / "script.py", tmp_path)
    assert (tmp_path / "p.csv").exists()


@pytest.mark.slow
def test_one_worker_inside_a_ray_task_stays_there_and_ray_starts_under_a_long_tmpdir(tmp_path):
    scratch = tmp_path / ("long" * 12)
    scratch.mkdir()
    assert "(False, True)" in run(sys.executable, "-c", TRIAL, TMPDIR=scratch)


def test_notices_have_no_prefix_once_pyg_has_set_up_logging(toy, tmp_path):
    said = run(*INL_SCALE, "train", toy.path, "--out", tmp_path, "--epochs", 1, "--lr", 1e-9, "--members", "linear")
    assert "no better than a constant answer" in said and "WARNING" not in said
