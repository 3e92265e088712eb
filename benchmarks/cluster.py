"""The rows of `inl-scale benchmark`, for the benchmark of separate hosts."""

import tempfile
from pathlib import Path

import inl_scale
from benchmarks.common import PROTEINS

SETTINGS = PROTEINS | {"environment_source": "random", "cpus_per_worker": 1, "quiet": True, "steps": 96}


def measure(path, workers, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return inl_scale.benchmark(path, Path(folder), workers=workers, fixed_batch=True, **SETTINGS | settings)["rows"]
