"""Stores that a machine cannot map in place: copied once into its cache, and verified."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inl_scale.graph.manifest import MANIFEST, Manifest, describe_file
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import ShardedRows
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, cached, whole_folder
from inl_scale.utils.uris import Fetch, fetch_from


def _matching(path: Path, fingerprint: str, sharded: ShardedRows | None) -> Store | None:
    with suppress(InputError, OSError):
        store = Store(path, sharded)
        return store if store.fingerprint == fingerprint else None
    return None


def local_copy(fetch: Fetch, where: str, fingerprint: str | None = None, sharded: ShardedRows | None = None) -> Store:
    text = b"".join(fetch(MANIFEST))
    manifest = Manifest.from_bytes(text, where)
    found = manifest.fingerprint
    if fingerprint not in (None, found):
        raise InputError(f"the store at {where} changed while the job was starting: start it again")
    path = cache_folder("stores", hashlib.sha256(text).hexdigest()[:24] + ("-edges" if sharded else ""))

    def build() -> Store:
        with whole_folder(path) as folder:
            for name, expected in (manifest.without_dense_features() if sharded else manifest).files.items():
                copy = folder / Path(name).name
                with copy.open("wb") as file:
                    file.writelines(fetch(name))
                if describe_file(copy) != expected:
                    raise InputError(f"{name} of the store at {where} fails its checksum: upload or import it again")
            (folder / MANIFEST).write_bytes(text)
        return Store(path, sharded)

    return cached(path, lambda: _matching(path, found, sharded), build)


@dataclass
class StoreAddress:
    """How a worker finds the driver's store. Only this is sent: pickling a mapped array would copy it."""

    path: Path
    fingerprint: str
    uri: str | None
    sharded: ShardedRows | None

    @classmethod
    def of(cls, store: Store) -> StoreAddress:
        dense = store.features.dense
        return cls(store.path, store.fingerprint, store.uri, dense if isinstance(dense, ShardedRows) else None)

    def open(self, from_driver: Fetch | None = None) -> Store:
        if store := _matching(self.path, self.fingerprint, self.sharded):
            return store
        fetch = fetch_from(self.uri) if self.uri else from_driver
        if fetch is None:
            raise InputError(
                f"this machine cannot see the store at {self.path}: use a shared path, or a URI such as s3://"
            )
        return local_copy(fetch, self.uri or str(self.path), self.fingerprint, self.sharded)
