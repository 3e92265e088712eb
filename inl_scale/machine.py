"""The cores and memory that this process may use. In a container, those are less than the host's."""

from __future__ import annotations

import math
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

CONTROL_GROUP = Path("/sys/fs/cgroup")


def _limits(*files: str) -> list[float]:
    """The numbers in some files of the control group. No limit is written as `max` or -1."""
    with suppress(OSError, ValueError):
        numbers = [float(word) for file in files for word in (CONTROL_GROUP / file).read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us") or (cores, 1)
    return min(cores, math.ceil(quota / period))


def usable_memory() -> float:
    """In bytes."""
    return min([psutil.virtual_memory().total, *_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")])


def processor_name() -> str:
    """Python gives no more than the architecture on Linux."""
    file = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", file.read_text()) if file.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
