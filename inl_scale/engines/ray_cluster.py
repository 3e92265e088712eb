"""Joining the Ray cluster in RAY_ADDRESS, or starting an embedded one that stays on loopback."""

from __future__ import annotations

import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import psutil

from inl_scale.config.resources import Resources
from inl_scale.engines.job import usable_gpus, uses_gpus
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import usable_cores

_SECONDS_TO_SCHEDULE = 5
_LONGEST_TEMP_FOLDER = 32  # characters; Ray's sockets lie under it, and their paths may have only 107 bytes
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray keeps the first that it reads


@dataclass
class Cluster:
    home: Path | None  # of an embedded cluster: a temporary folder that ends with it
    cpus: int  # for each worker
    gpus: float

    @property
    def embedded(self) -> bool:
        return self.home is not None


@contextmanager
def connected(resources: Resources) -> Iterator[Cluster]:
    """Yields once the cluster is known to have room for the workers. Ray itself would wait for ever."""
    with ExitStack() as stack:
        home = None
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            if threading.current_thread() is threading.main_thread():  # ray.init replaces this handler
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            home = stack.enter_context(_joined() if os.environ.get("RAY_ADDRESS") else _embedded(resources))
        import ray

        embedded = home is not None
        gpus = usable_gpus() if embedded else ray.cluster_resources().get("GPU", 0)
        needed = (resources.min_workers or resources.workers) * resources.gpus_per_worker
        may_grow = gpus and resources.wait_for_workers and not embedded
        on_gpu = uses_gpus(resources, max(gpus, needed) if may_grow else gpus, needed)
        cpus = resources.cpus_per_worker or (max(1, usable_cores() // resources.workers) if embedded else 1)
        cluster = Cluster(home, cpus, resources.gpus_per_worker if on_gpu else 0)
        _check_room(resources, cluster)
        yield cluster


@contextmanager
def _joined() -> Iterator[None]:
    address = os.environ["RAY_ADDRESS"]
    if address.startswith(("http", "ray://")):
        raise InputError(
            f"RAY_ADDRESS={address} is a job server or client address: submit with `ray job submit`, "
            "or set it to the head's host:port on a node of the cluster"
        )
    _check_reachable(address)
    import ray

    try:
        ray.init(log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"cannot join the Ray cluster at RAY_ADDRESS={address} ({cause}): check it, or unset it"
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray retries a dead address for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_SCHEDULE).close()
    except OSError as error:
        raise InputError(
            f"no Ray cluster answers at RAY_ADDRESS={address} ({error}): start it, or unset the variable"
        ) from None


@contextmanager
def _embedded(resources: Resources) -> Iterator[Path]:
    cores = usable_cores()
    fewest = resources.min_workers or resources.workers
    room = max(4, 2 * cores)  # a little oversubscription is slow, but useful for trying things
    if fewest * (resources.cpus_per_worker or 1) > room:
        raise InputError(
            f"--workers {fewest} asks for more CPUs than this machine's {cores} can give: "
            "lower it or --cpus-per-worker, or set RAY_ADDRESS to a cluster"
        )
    on_loopback = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds every Ray port to 127.0.0.1
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_prestart_worker_first_driver": "0",  # they would lack the job's environment, and never be used
        "RAY_enable_worker_prestart": "0",
        # Reports that nobody reads here, and that take the workers' cores.
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
        "RAY_raylet_report_resources_period_milliseconds": "1000",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    if len(tempfile.gettempdir()) > _LONGEST_TEMP_FOLDER and "RAY_TMPDIR" not in os.environ and os.name == "posix":
        on_loopback["RAY_TMPDIR"] = "/tmp"
    for _, interface in socket.if_nameindex():  # Windows has neither, and gloo there needs no name
        if interface in ("lo", "lo0"):
            on_loopback["GLOO_SOCKET_IFNAME"] = interface
    with patch.dict(os.environ, on_loopback), tempfile.TemporaryDirectory(prefix="inl-scale-") as home:
        import ray
        from ray._private import ray_constants

        # Without this file in its home, Ray's head asks the cloud metadata addresses where it runs.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        variable = "USERPROFILE" if sys.platform == "win32" else "HOME"  # as `expanduser` reads it
        real_home = str(Path.home())
        users_own = set(psutil.Process().children())
        daemons: set[psutil.Process] = set()
        try:
            # The constant is read at import, which the user's program may have done already.
            with patch.dict(os.environ, {variable: home}), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
                ray.init(
                    address="local",
                    num_cpus=max(cores, min(room, resources.workers * (resources.cpus_per_worker or 1))),
                    object_store_memory=256 << 20,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level="ERROR",
                    runtime_env={
                        "env_vars": {variable: real_home, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
                    },
                )
            daemons = set(psutil.Process().children()) - users_own
            yield Path(home)
        finally:
            workers = _descendants(daemons)
            ray.shutdown()
            for worker in workers:  # Ray forgets a worker once it begins to exit, and it may hang there
                with suppress(psutil.NoSuchProcess):
                    worker.kill()


def _descendants(processes: set[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += process.children(recursive=True)
    return found


def _check_room(resources: Resources, cluster: Cluster) -> None:
    """Reserving the workers for a moment tests the real fit, and asks an autoscaler for nodes."""
    import ray

    count = resources.min_workers or resources.workers
    bundle = {"CPU": cluster.cpus} | ({"GPU": cluster.gpus} if cluster.gpus else {})
    group = ray.util.placement_group([bundle] * count)
    try:
        fits = group.wait(_SECONDS_TO_SCHEDULE + resources.wait_for_workers)
    finally:
        ray.util.remove_placement_group(group)
    if not fits:
        total = ray.cluster_resources()
        free = ray.available_resources()
        has = " and ".join(f"{total.get(name, 0):g} {name} ({free.get(name, 0):g} free)" for name in bundle)
        each = " and ".join(f"{amount:g} {name}" for name, amount in bundle.items())
        raise InputError(
            f"{count} workers of {each} do not fit the Ray cluster, which has {has}, after a wait of "
            f"{_SECONDS_TO_SCHEDULE + resources.wait_for_workers:g} s: "
            "lower --workers, or raise --wait-for-workers if it autoscales"
        )
