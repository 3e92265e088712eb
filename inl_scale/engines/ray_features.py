"""Features shared out among a cluster's hosts. An actor on each serves the rows that it owns.

A worker asks the owners itself, so workers need not keep step, and any code that reads features works unchanged.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inl_scale.errors import InputError
from inl_scale.graph.manifest import Manifest
from inl_scale.graph.shares import Share
from inl_scale.graph.stored_features import SharedOutRows

_BYTES_AT_ONCE = 16 << 20  # of one answer, which passes through Ray's object store


class _Server:
    def __init__(self, uri: str, manifest: Manifest, number: int, hosts: int) -> None:
        self.arguments = (uri, manifest, number, hosts)

    @cached_property
    def _share(self) -> Share:
        """Not in the constructor, whose errors Ray would hide."""
        return Share.fetched(*self.arguments)

    @cached_property
    def _mapped(self) -> tuple[np.ndarray, np.ndarray]:
        return self._share.mapped()

    def share(self) -> tuple[str, Share]:
        return ray.get_runtime_context().get_node_id(), self._share

    def rows(self, nodes: np.ndarray) -> np.ndarray:
        place, rows = self._mapped
        return rows.take(place[nodes], axis=0)


class FetchedRows(SharedOutRows):
    def __init__(self, servers: list[Any], shares: dict[str, Share]) -> None:
        self.servers = servers
        self.shares = shares  # by the Ray node that each began on
        self.row_type = next(iter(shares.values())).row_type
        self.bytes_fetched = 0

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without what this host has mapped."""
        return FetchedRows, (self.servers, self.shares)

    @cached_property
    def _local(self) -> tuple[np.ndarray, np.ndarray] | None:
        share = self.shares.get(ray.get_runtime_context().get_node_id())
        return share.mapped() if share else None

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        place = self._local[0][nodes] if self._local else np.full(len(nodes), -1)
        owner = np.where(place < 0, nodes % len(self.servers), -1)
        step = max(1, _BYTES_AT_ONCE // self.row_type.itemsize)
        requests = []
        for number, server in enumerate(self.servers):
            own = np.flatnonzero(owner == number)
            for start in range(0, len(own), step):
                positions = own[start : start + step]
                requests.append((positions, server.rows.remote(nodes[positions].astype(np.int32))))

        rows = self._local[1].take(place.clip(min=0), axis=0) if self._local else np.empty(len(nodes), self.row_type)
        while requests:
            positions, answer = requests.pop(0)
            rows[positions] = ray.get(answer)
            self.bytes_fetched += len(positions) * self.row_type.itemsize
        return rows


@contextmanager
def shared_out(uri: str, manifest: Manifest) -> Iterator[FetchedRows]:
    """If a host is lost, Ray starts its server on another, which fetches that share too."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    nodes.sort(key=lambda node: node["NodeManagerAddress"])  # so that a host keeps its share from job to job
    # Ray would place an actor that asks for nothing at random.
    server = ray.remote(num_cpus=0, memory=1 << 20, max_restarts=-1, max_task_retries=-1)(_Server)
    servers = []
    for number, node in enumerate(nodes):
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        servers.append(server.options(scheduling_strategy=strategy).remote(uri, manifest, number, len(nodes)))
    try:
        try:
            shares = dict(ray.get([each.share.remote() for each in servers]))
        except (InputError, OSError) as error:
            raise getattr(error, "cause", error) from None
        yield FetchedRows(servers, shares)
    finally:
        for each in servers:
            ray.kill(each)
