"""This process's place: its rank under torchrun, and the cores and memory that it may use, in a container too."""

from __future__ import annotations

import math
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

CONTROL_GROUP = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")


def _groups(controller: str) -> list[Path]:
    """Return this process's control group and those above it. Slurm sets a job's limits in a nested one."""
    lines = OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []
    groups = [CONTROL_GROUP, CONTROL_GROUP / controller]
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            top = CONTROL_GROUP / controller if controllers else CONTROL_GROUP
            own = Path(path.lstrip("/"))
            groups += [top / each for each in (own, *own.parents)]
    return groups


def _limits(group: Path, *files: str) -> list[float]:
    """The numbers in some files of a group. No limit is written as `max` or -1."""
    with suppress(OSError, ValueError):
        numbers = [float(word) for file in files for word in (group / file).read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        _limits(each, "cpu.max") or _limits(each, "cpu.cfs_quota_us", "cpu.cfs_period_us") for each in _groups("cpu")
    ]
    allotted = int(os.environ.get("SLURM_CPUS_ON_NODE") or cores)  # not every site binds a job to its cores
    return min(cores, allotted, *(math.ceil(quota / period) for quota, period in filter(None, quotas)))


def share_of_the_cores(workers: int) -> int:
    """Return the cores of each of so many workers on this host."""
    return max(1, usable_cores() // workers)


def usable_memory() -> float:
    """Return the memory that this process may use, in bytes."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = [limit for group in _groups("memory") for file in files for limit in _limits(group, file)]
    return min([psutil.virtual_memory().total, *limits])


def processor_name() -> str:
    """Python gives no more than the architecture on Linux."""
    file = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", file.read_text()) if file.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return under_torchrun() and os.environ["RANK"] != "0"
