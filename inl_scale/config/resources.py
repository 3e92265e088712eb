"""Settings of where a job runs."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import model_validator

from inl_scale.config.base import Names, PathOrUri, Settings, setting


class UserCode(Settings):
    title = "Where it runs"
    model: str | None = setting(None, "your own network, as package.module:function")
    plugins: Names = setting((), "modules to import first, which register backbones or methods")


class Resources(UserCode):
    """Where a job runs. None of this changes the result, so a resumed run may change it."""

    title = "Where it runs"
    workers: int = setting(1, "DDP workers; 1 runs in-process unless RAY_ADDRESS is set", ge=1)
    min_workers: int | None = setting(None, "go on with as few as this many workers when nodes are lost", ge=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to compute")
    cpus_per_worker: int | None = setting(None, "threads of a worker (default: its share of the machine)", ge=1)
    gpus_per_worker: float = setting(1, "GPUs that Ray reserves for a CUDA worker", gt=0, le=1)
    resident: bool | None = setting(None, "keep the graph on the GPU (default: when it fits)")
    deterministic: bool = setting(False, "on a GPU, repeat a run to the last bit, which is slower")
    share_features: bool | None = setting(
        None, "shard a URI's features over a Ray cluster's hosts (default: when they do not fit one)"
    )
    max_failures: int = setting(3, "times that Ray restarts the workers after a loss", ge=0)
    wait_for_workers: float = setting(0, "seconds to wait for a cluster that autoscales", ge=0)
    storage: PathOrUri | None = setting(
        None, "shared path or URI that keeps a copy of the run, to resume or predict from"
    )
    quiet: bool = setting(False, "show no progress")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"--min-workers {self.min_workers} exceeds --workers {self.workers}: lower it")
        return self
