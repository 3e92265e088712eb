"""Files at a URI such as s3://, through PyArrow's file systems."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, whole_file, whole_folder

PIECE_BYTES = 32 << 20
ATTEMPTS = 10  # of a request to S3. With the SDK's back-off, they outlast about a minute of errors
Fetch = Callable[[str], Iterator[bytes]]  # a file of the store, in pieces


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def local_path(location: str | PathLike[str], flag: str = "--out", instead: str = "and upload it afterwards") -> Path:
    """Refuse a URI, which as a path would name a local folder such as `s3:`."""
    if is_uri(location) or Path(location).parts[:1] in (("s3:",), ("gs:",), ("file:",)):
        raise InputError(f"{flag} {location} is a URI, and this is written locally: give a local path, {instead}")
    return Path(location)


@contextmanager
def reaching(location: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot reach {location}: {error}: check the address and the credentials") from None


def file_system(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return a file system that retries transient errors, and the path in it."""
    with reaching(location):
        system, root = pyarrow.fs.FileSystem.from_uri(location if is_uri(location) else str(Path(location).absolute()))
    if system.type_name == "s3":  # `from_uri` takes no strategy, and its own gives up after six seconds
        options = system.__reduce__()[1][0] | {"retry_strategy": pyarrow.fs.AwsStandardS3RetryStrategy(ATTEMPTS)}
        system = pyarrow.fs.S3FileSystem(**options)
    return system, root.rstrip("/")


def check_answers(location: str) -> None:
    """Refuse a wrong address at once, where retries would take a minute to. A server that is only busy passes."""
    with reaching(location):
        try:
            if is_uri(location):
                system, root = pyarrow.fs.FileSystem.from_uri(location)
                system.get_file_info(root)
        except OSError as error:
            if "NETWORK_CONNECTION" in str(error):
                raise


def fetch_from(uri: str) -> Fetch:
    system, root = file_system(uri)

    def fetch(name: str) -> Iterator[bytes]:
        with reaching(f"{name} at {uri}"), system.open_input_stream(f"{root}/{name}", compression=None) as stream:
            yield from iter(lambda: stream.read(PIECE_BYTES), b"")

    return fetch


def download(uri: str, name: str, path: Path) -> None:
    with whole_file(path) as aside, aside.open("wb") as file:
        file.writelines(fetch_from(uri)(name))


def local_run(run: str | PathLike[str]) -> Path:
    """Return a run's folder. For a URI, that is a copy in the cache of its model, settings and results."""
    if not isinstance(run, str) or not is_uri(run):
        return Path(run)
    check_answers(run)
    system, root = file_system(run)
    with reaching(run):
        itself = system.get_file_info(root)
        listed = [itself] if itself.is_file else system.get_file_info(pyarrow.fs.FileSelector(root, True))
    files = [each for each in listed if each.is_file and each.extension in ("safetensors", "json", "jsonl", "yaml")]
    if not any(each.extension == "safetensors" for each in files):
        raise InputError(f"no model at {run}: give the folder of a run under --storage")
    version = repr([run, *((each.path, each.size, each.mtime_ns) for each in files)])
    path = cache_folder("runs", hashlib.sha256(version.encode()).hexdigest()[:24], Path(root).name)
    if not path.exists():
        with whole_folder(path) as folder:
            for each in files:
                with reaching(run), system.open_input_stream(each.path, compression=None) as stream:
                    (folder / each.base_name).write_bytes(stream.read())
    return path / itself.base_name if itself.is_file else path
