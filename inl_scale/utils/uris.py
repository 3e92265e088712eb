"""Files at a URI such as s3://, through PyArrow's file systems."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from inl_scale.utils.errors import InputError

PIECE_BYTES = 32 << 20

Fetch = Callable[[str], Iterator[bytes]]  # a file of the store, in pieces


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def file_system(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    try:
        return pyarrow.fs.FileSystem.from_uri(location if is_uri(location) else str(Path(location).absolute()))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot reach {location}: {error}: check the address and the credentials") from None


def fetch_from(uri: str) -> Fetch:
    system, root = file_system(uri)

    def fetch(name: str) -> Iterator[bytes]:
        try:
            with system.open_input_stream(f"{root}/{name}", compression=None) as stream:
                yield from iter(lambda: stream.read(PIECE_BYTES), b"")
        except OSError as error:
            raise InputError(
                f"cannot read {name} of the store at {uri}: {error}: check the address and the credentials"
            ) from None

    return fetch
