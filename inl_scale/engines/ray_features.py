"""Features sharded over a cluster's hosts. An actor on each serves the rows that it owns.

A worker asks the owners itself, so workers need not keep step, and any code that reads features works unchanged.
Rows go over a connection of their own: Ray's object store would copy each answer several times.
"""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inl_scale.graph.manifest import Manifest
from inl_scale.graph.shards import Share
from inl_scale.graph.stored_features import ShardedRows
from inl_scale.utils.errors import InputError

_BYTES_AT_ONCE = 16 << 20  # of one answer

_PATIENCE = 60  # seconds; a host that has vanished closes nothing

Address = tuple[tuple[str, int], bytes]  # and the key that a worker must prove to have


class _Server:
    def __init__(self, uri: str, manifest: Manifest, number: int, hosts: int) -> None:
        self.arguments = (uri, manifest, number, hosts)

    @cached_property
    def _share(self) -> Share:
        """Fetch this host's shard. The constructor does not, since Ray would hide its errors."""
        return Share.fetched(*self.arguments)

    @cached_property
    def _mapped(self) -> tuple[np.ndarray, np.ndarray]:
        return self._share.mapped()

    def share(self) -> tuple[str, Share]:
        return ray.get_runtime_context().get_node_id(), self._share

    def address(self) -> Address:
        return self._address

    @cached_property
    def _address(self) -> Address:
        _ = self._mapped
        key = secrets.token_bytes(32)
        listener = Listener((ray.util.get_node_ip_address(), 0), backlog=128, authkey=key)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        return listener.address, key  # type: ignore[return-value]

    def _accept(self, listener: Listener) -> None:
        while True:
            with suppress(AuthenticationError, EOFError, OSError):
                threading.Thread(target=self._answer, args=[_as_socket(listener.accept())], daemon=True).start()

    def _answer(self, link: socket.socket) -> None:
        place, rows = self._mapped
        with link, suppress(OSError):
            while True:
                (count,) = _received(link, np.empty(1, np.int32))
                link.sendall(rows.take(place[_received(link, np.empty(count, np.int32))], axis=0).data)


def _as_socket(connection: Any) -> socket.socket:
    """A `Connection` proves the key, but reads through copies."""
    with connection:
        link = socket.socket(fileno=os.dup(connection.fileno()))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return link


def _received(link: socket.socket, array: np.ndarray) -> np.ndarray:
    rest = array.reshape(-1).view(np.uint8).data
    while rest:
        if not (count := link.recv_into(rest)):
            raise ConnectionResetError("the server of some features closed its connection")
        rest = rest[count:]
    return array


class FetchedRows(ShardedRows):
    def __init__(self, servers: list[Any], shares: dict[str, Share]) -> None:
        self.servers = servers
        self.shares = shares  # by the Ray node that each began on
        self.row_type = next(iter(shares.values())).row_type
        self.bytes_fetched = 0
        self.links: list[dict[int, socket.socket]] = []  # idle sets of connections; a call has one to itself

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle it without what this host has mapped."""
        return FetchedRows, (self.servers, self.shares)

    @cached_property
    def _local(self) -> tuple[np.ndarray, np.ndarray] | None:
        share = self.shares.get(ray.get_runtime_context().get_node_id())
        return share.mapped() if share else None

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        place = self._local[0][nodes] if self._local else np.full(len(nodes), -1)
        owner = np.where(place < 0, nodes % len(self.servers), -1)
        rows = self._local[1].take(place.clip(min=0), axis=0) if self._local else np.empty(len(nodes), self.row_type)
        step = max(1, _BYTES_AT_ONCE // self.row_type.itemsize)
        for start in range(0, len(nodes), step):
            piece = slice(start, start + step)
            try:
                self._fill(rows[piece], nodes[piece], owner[piece])
            except (OSError, EOFError):  # a host was lost, and Ray says where its server has started again
                self.links.clear()
                self._fill(rows[piece], nodes[piece], owner[piece])
        return rows

    def _fill(self, rows: np.ndarray, nodes: np.ndarray, owner: np.ndarray) -> None:
        try:
            links = self.links.pop()
        except IndexError:
            links = {}
        wanted = {number: own for number in range(len(self.servers)) if len(own := np.flatnonzero(owner == number))}
        for number, positions in wanted.items():
            if number not in links:
                address, key = ray.get(self.servers[number].address.remote())
                links[number] = _as_socket(Client(address, authkey=key))
                links[number].settimeout(_PATIENCE)
            links[number].sendall(np.r_[len(positions), nodes[positions]].astype(np.int32).data)
        whole = np.dtype((np.void, self.row_type.itemsize))  # NumPy then moves a row at a time
        for number, positions in wanted.items():
            answer = _received(links[number], np.empty(len(positions), whole))
            rows.view(whole)[positions, 0] = answer
            self.bytes_fetched += answer.nbytes
        self.links.append(links)


@contextmanager
def sharded(uri: str, manifest: Manifest) -> Iterator[FetchedRows]:
    """Shard the features over the hosts. If a host is lost, Ray starts its server on another."""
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
