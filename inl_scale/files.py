"""Files and folders that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from inl_scale.errors import InputError


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, and move it to `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.partial")
    try:
        yield aside
        with aside.open("rb") as written:
            os.fsync(written.fileno())
        aside.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        aside.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with whole_file(path) as aside:
        aside.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[None]:
    """Hold `lock`, or fail at once. The system frees it when a process dies, so it is never stale."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None
    with held:
        yield


def displaced(path: Path) -> Path:
    """Where `whole_folder` keeps the earlier folder during the instant of the swap."""
    return path.with_name(f".{path.name}.earlier")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, and swap it for `path` once the block ends well."""
    aside, earlier = path.with_name(f".{path.name}.partial"), displaced(path)
    with exclusive(path.with_name(f".{path.name}.lock"), f"{path} is being written: wait for that command"):
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        try:
            yield aside
            if path.exists():
                shutil.rmtree(earlier, ignore_errors=True)
                path.rename(earlier)
            aside.rename(path)
            shutil.rmtree(earlier, ignore_errors=True)
        except OSError as error:
            error.filename = error.filename or str(path)
            raise
        finally:
            shutil.rmtree(aside, ignore_errors=True)


def cache_folder(*parts: str) -> Path:
    """Where downloads, imported table folders and copies of remote stores are kept."""
    return Path(os.environ.get("INL_SCALE_CACHE") or Path.home() / ".cache" / "inl_scale").absolute().joinpath(*parts)
