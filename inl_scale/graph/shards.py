"""One host's share of a store's dense features: every H-th row, and a copy of the rows that are sampled most."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inl_scale.graph.manifest import Manifest
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, cached, whole_folder
from inl_scale.utils.uris import fetch_from

HOT_SHARE = 0.1  # of the rows, by their degree in training


def _verified_rows(uri: str, manifest: Manifest, name: str) -> Iterator[np.ndarray]:
    """The rows of an array, some at a time. It raises after the last if the file fails its checksum."""
    info = manifest.arrays[name]
    row_type = np.dtype((info.dtype, info.shape[1:]))
    checksum = hashlib.sha256()
    rest = b""
    for piece in fetch_from(uri)(f"{name}.bin"):
        checksum.update(piece)
        rest += piece
        count = len(rest) // row_type.itemsize
        yield np.frombuffer(rest, row_type, count)
        rest = rest[count * row_type.itemsize :]
    if checksum.hexdigest() != manifest.files[f"{name}.bin"].sha256:
        raise InputError(f"{name}.bin of the store at {uri} fails its checksum: upload or import it again")


def _hot_nodes(uri: str, manifest: Manifest) -> np.ndarray:
    degree = np.concatenate(list(_verified_rows(uri, manifest, "degree")))[0]
    return np.sort(np.argsort(-degree, kind="stable")[: int(HOT_SHARE * len(degree))])


@dataclass
class Share:
    """Host `number` of `hosts` owns the nodes that leave it as their remainder."""

    folder: Path
    number: int
    hosts: int
    row_type: np.dtype

    @classmethod
    def fetched(cls, uri: str, manifest: Manifest, number: int, hosts: int) -> Share:
        """Fetch a host's shard, once. The whole file is streamed, since its checksum covers the whole."""
        info = manifest.arrays["x"]
        folder = cache_folder("shares", f"{manifest.fingerprint[:24]}-{number}-of-{hosts}")
        share = cls(folder, number, hosts, np.dtype((info.dtype, info.shape[1:])))

        def build() -> Share:
            with whole_folder(folder) as draft:
                cls._keep_rows(uri, manifest, number, hosts, draft)
            return share

        return cached(folder, lambda: share if folder.exists() else None, build)

    @staticmethod
    def _keep_rows(uri: str, manifest: Manifest, number: int, hosts: int, folder: Path) -> None:
        hot = _hot_nodes(uri, manifest)
        is_kept = np.zeros(manifest.tier_sizes[-1], bool)
        is_kept[hot] = True
        is_kept[number::hosts] = True
        np.where(is_kept, is_kept.cumsum(dtype=np.int32) - 1, -1).tofile(folder / "place.bin")
        done = 0
        with (folder / "x.bin").open("wb") as file:
            for rows in _verified_rows(uri, manifest, "x"):
                file.write(rows[is_kept[done : done + len(rows)]].data)
                done += len(rows)

    def mapped(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's position among the kept rows, or -1, and those rows."""
        place = np.memmap(self.folder / "place.bin", np.int32, "r")
        return np.asarray(place), np.asarray(np.memmap(self.folder / "x.bin", self.row_type, "r"))
