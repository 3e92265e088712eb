"""Files and folders that appear whole or not at all, and checksums that notice damage."""

from __future__ import annotations

import atexit
import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from filelock import FileLock, SoftFileLock, Timeout

from inl_scale.utils.errors import InputError

T = TypeVar("T")

BLANK_CHECKSUM = "0" * 64
_PARTIAL = re.compile(r"\..+\.inl-scale-[0-9a-f]{8}\.partial")


def _aside(path: Path) -> Path:
    """A name of its own for each writer, so that two commands never share a half-written file."""
    return path.with_name(f".{path.name}.inl-scale-{secrets.token_hex(4)}.partial")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, and move it to `path` once the block ends well. A link stays a link."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = _aside(target)
    try:
        yield aside
        with aside.open("r+b") as written:  # Windows flushes only a handle that may write
            os.fsync(written.fileno())
        aside.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        aside.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with whole_file(path) as aside:
        aside.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(folder: Path) -> None:
    """Remove the files that a killed writer left. The caller must hold the folder's lock."""
    for file in folder.glob(".*.partial"):
        if _PARTIAL.fullmatch(file.name):
            file.unlink()


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which then becomes `path`. Only for the cache, where all is ours."""
    aside = _aside(path)
    aside.mkdir(parents=True)
    try:
        yield aside
        shutil.rmtree(path, ignore_errors=True)
        aside.rename(path)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _acquired(lock: Path, timeout: float) -> Any:
    """Acquire a lock. On a disk with no locks, such as some NFS mounts, it is a file that names its process."""
    try:
        return FileLock(lock).acquire(timeout)
    except OSError as error:
        if error.errno != errno.ENOLCK:
            raise
    if lock.exists() and not lock.stat().st_size:
        lock.unlink()
    return SoftFileLock(lock).acquire(timeout)


def cached(path: Path, open_: Callable[[], T | None], build: Callable[[], T]) -> T:
    """Return what `open_` finds at `path` in the cache, or else `build` it. Other processes wait for that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _acquired(path.with_suffix(".building"), timeout=-1):
        with suppress(InputError, OSError):  # a damaged copy is simply made again
            if found := open_():
                return found
        for left in path.parent.glob(f".{path.name}.*.partial"):  # by a builder that was killed
            shutil.rmtree(left, ignore_errors=True)
        return build()


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[None]:
    """Hold `lock`, or fail at once. The system frees it when a process dies, so it is never stale."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    if lock.is_file() and not re.fullmatch(
        rb"(\d+\n\S+\n.*)?", lock.read_bytes()[:500], re.DOTALL
    ):  # locking empties it
        raise InputError(f"{lock} was not written by inl-scale: move it, or choose another --out")
    try:
        held = _acquired(lock, timeout=0)
    except Timeout:
        raise InputError(busy) from None
    with held:
        yield


def sealed(payload: bytes) -> bytes:
    """`payload`, with its own SHA-256 in place of the first `BLANK_CHECKSUM` in it."""
    checksum = hashlib.sha256(payload).hexdigest()
    return payload.replace(BLANK_CHECKSUM.encode(), checksum.encode(), 1)


def is_intact(payload: bytes, checksum: object) -> bool:
    """Return whether `payload` is as `sealed` left it. `checksum` is the one that it holds."""
    blanked = payload.replace(str(checksum).encode(), BLANK_CHECKSUM.encode(), 1)
    return hashlib.sha256(blanked).hexdigest() == checksum


def cache_folder(*parts: str) -> Path:
    """Return the folder of downloads, imported table folders and copies of remote stores."""
    with suppress(OSError, RuntimeError):  # a container's home may be read-only, or absent
        root = Path(os.environ.get("INL_SCALE_CACHE") or Path.home() / ".cache" / "inl_scale").absolute()
        root.mkdir(parents=True, exist_ok=True)
        if os.access(root, os.W_OK):
            return root.joinpath(*parts)
    return _temporary_cache().joinpath(*parts)


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="inl-scale-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def read_json(path: Path, fix: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is truncated or damaged: {fix}") from None


def load_yaml(path: Path, base: Any = yaml.SafeLoader) -> Any:
    """PyYAML would let the last of two equal keys win in silence."""

    class Loader(base):
        def compose_mapping_node(self, anchor: Any) -> Any:
            node = super().compose_mapping_node(anchor)
            names = [key.value for key, _ in node.value]
            for index, (key, _) in enumerate(node.value):
                if key.value in names[:index]:
                    raise InputError(
                        f"{path}, line {key.start_mark.line + 1}: '{key.value}' is given twice: join the two"
                    )
            return node

    try:
        return yaml.load(path.read_bytes(), Loader)
    except yaml.YAMLError as error:
        for mark in filter(None, (getattr(error, name, None) for name in ("problem_mark", "context_mark"))):
            mark.buffer = None  # or the message quotes the line, which may hold a password
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
