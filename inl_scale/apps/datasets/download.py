"""A data set's files: found under `--from`, or downloaded into the cache."""

from __future__ import annotations

import errno
import http.client
import pickle
import shutil
import urllib.error
import urllib.parse
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn
from scipy.io.matlab import MatReadError

from inl_scale.apps.datasets.catalog import Origin
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, whole_file, whole_folder
from inl_scale.utils.terminal import console

_SECONDS_TO_ANSWER = 60


class Absent(InputError):
    """The folder or the server has no such file."""


def download(url: str, path: Path) -> None:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    try:
        with (
            urllib.request.urlopen(url, timeout=_SECONDS_TO_ANSWER) as response,
            whole_file(path) as aside,
            aside.open("wb") as file,
            Progress(*columns, console=console) as progress,
        ):
            size = int(response.headers.get("Content-Length", 0))
            shutil.copyfileobj(progress.wrap_file(response, size, description=path.name), file)
            if file.tell() < size:
                raise http.client.IncompleteRead(b"", size - file.tell())
    except (urllib.error.URLError, http.client.HTTPException, TimeoutError, ConnectionError) as error:
        kind = Absent if getattr(error, "code", None) == 404 else InputError
        raise kind(f"cannot download {url} ({error}): try again, or pass --from with a folder that holds it") from None


class Files:
    def __init__(self, name: str, url: str, origin: Origin) -> None:
        self.url = (origin.mirror or url).rstrip("/")
        self.folder = origin.from_dir
        self.cache = cache_folder("downloads", name)
        if self.folder is not None and not self.folder.is_dir():
            raise InputError(f"--from {self.folder} is not a folder: check the path, or drop it to download")

    def get(self, remote: str, *patterns: str) -> Path:
        """The file at `remote` under the publisher's address. A folder is searched by name, or by `patterns`."""
        if self.folder is not None:
            return find(self.folder, *patterns, Path(remote).name)
        path = self.cache / remote
        if not path.exists():
            download(f"{self.url}/{urllib.parse.quote(remote)}", path)
        return path

    def unpacked(self, archive: str) -> Path:
        """The folder that holds what `archive` does."""
        if self.folder is not None:
            return self.folder
        path = self.cache / f"{archive}.unpacked"
        if not path.exists():
            file = self.get(archive)
            try:
                with reading(file), zipfile.ZipFile(file) as packed, whole_folder(path) as folder:
                    packed.extractall(folder)
            except InputError:  # so that it is fetched again; after any other trouble it may be sound
                file.unlink()
                raise
            file.unlink()
        return path


def find(folder: Path, *patterns: str) -> Path:
    for pattern in patterns:
        found = sorted(folder.rglob(pattern))
        if len(found) > 1:
            raise InputError(f"{folder} holds both {found[0]} and {found[1]}: give --from the one data set's folder")
        if found:
            return found[0]
    raise Absent(f"{folder} holds no {patterns[-1]}: give --from the folder of the publisher's files")


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turn whatever a parser makes of a damaged file into a message that names it."""
    try:
        yield path
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        EOFError,
        OSError,
        TypeError,
        zlib.error,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        pa.ArrowException,
        MatReadError,
    ) as error:
        if getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
            errno.EROFS,
            errno.EACCES,
            errno.EIO,
        ):
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(f"{path} is damaged, or is not in the publisher's format ({cause}): get it again") from None
