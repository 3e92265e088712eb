"""Ray Train's trainer, set up for one job. Ray's controller loads this module, so it must not import torch."""

from __future__ import annotations

import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig

from inl_scale.engines.ray_host import Order
from inl_scale.utils.start_up import importing

# Workers wait while another copies the store or writes predictions. Ray's health checks notice one that is lost.
_SECONDS_FOR_A_COLLECTIVE = 24 * 3600


def _join_through_file(path: str, backend: str, rank: int, size: int) -> None:
    with importing():
        import torch.distributed as dist

    dist.init_process_group(backend, f"file://{path}", timedelta(seconds=_SECONDS_FOR_A_COLLECTIVE), size, rank)


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, workers: Any, config: _LoopbackConfig) -> None:
        path = str(config.folder / f"rendezvous-{uuid.uuid4().hex}")
        size = len(workers)
        join = workers.execute_single_async
        ray.get([join(rank, _join_through_file, path, config.backend, rank, size) for rank in range(size)])


@dataclass
class _LoopbackConfig(BackendConfig):
    """Workers meet through a file, because torch's TCP rendezvous listens on every interface."""

    backend: str
    folder: Path

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


def _work(order: Order, host: Any) -> Any:
    with importing():
        from inl_scale.engines.ray_worker import work

    return work(order, host)


def fit(order: Order, host: Any) -> Any:
    """Returns the first worker's result."""
    with importing():
        from ray.train.torch import TorchConfig, TorchTrainer

    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = str(order.seconds_between_checks)
    # Each of these starts an actor, which takes seconds. An embedded cluster ends with the command, and none of its
    # nodes is preempted.
    unneeded = {"DatasetsCallback"}
    if order.home:
        unneeded.add("PlacementGroupCleanerCallback")
        os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
        os.environ["RAY_TRAIN_METRICS_ENABLED"] = "0"

    class LeanTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [each for each in super()._create_default_callbacks() if type(each).__name__ not in unneeded]

    resources = order.resources
    # Each such wait for a lost host's replacement counts as one failure of the controller.
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(max(60, resources.wait_for_workers))
    elastic = resources.min_workers not in (None, resources.workers)
    trainer = LeanTrainer(
        lambda: _work(order, host),
        torch_config=_LoopbackConfig(order.backend, order.home)
        if order.home
        else TorchConfig(order.backend, timeout_s=_SECONDS_FOR_A_COLLECTIVE),
        scaling_config=ScalingConfig(
            num_workers=(resources.min_workers, resources.workers) if elastic else resources.workers,
            use_gpu=order.gpus > 0,
            resources_per_worker={"CPU": order.cpus} | ({"GPU": order.gpus} if order.gpus else {}),
        ),
        run_config=RunConfig(
            name=Path(order.folder).name,
            storage_path=order.folder,
            worker_runtime_env={"env_vars": order.variables} if order.variables and not order.home else None,
            failure_config=FailureConfig(
                max_failures=resources.max_failures, controller_failure_limit=10 * (1 + resources.max_failures)
            ),
        ),
    )
    return trainer.fit().return_value
