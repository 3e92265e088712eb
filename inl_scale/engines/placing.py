"""Whether each host of a cluster holds all of a store's features, or a share of them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inl_scale.config.resources import Resources
from inl_scale.graph.manifest import MANIFEST, Manifest
from inl_scale.graph.remote import local_copy
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import under_torchrun, usable_memory
from inl_scale.utils.uris import fetch_from, is_uri

SHARE_OF_MEMORY = 0.7  # that a whole store may take


@contextmanager
def placed(data: Any, resources: Resources | None) -> Iterator[Any]:
    """Give `data` as it is, or its store with the features sharded for as long as the block runs."""
    asked = resources.share_features if resources else False
    is_possible = is_uri(data) and bool(os.environ.get("RAY_ADDRESS")) and not under_torchrun()
    if asked and not is_possible:
        raise InputError("--share-features needs a Ray cluster, and a store's URI such as s3:// or file://: drop it")
    if not resources or not is_possible or asked is False:
        yield data
        return

    fetch = fetch_from(data)
    manifest = Manifest.from_bytes(b"".join(fetch(MANIFEST)), data)
    fits = sum(file.size for file in manifest.files.values()) < SHARE_OF_MEMORY * usable_memory()
    if asked and "x" not in manifest.arrays:
        raise InputError(f"--share-features needs dense features, and {data} has none: drop it")
    if not asked and (fits or "x" not in manifest.arrays):
        yield data
        return

    from inl_scale.engines.ray_cluster import connected

    with connected(resources):
        from inl_scale.engines.ray_features import sharded

        with sharded(data, manifest) as rows:
            store = local_copy(fetch, data, manifest.fingerprint, rows)
            store.uri = store.name = data
            yield store
