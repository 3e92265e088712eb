"""A folder or URI of Parquet parts, one or more for each worker. It is complete once it holds `_SUCCESS`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from pyarrow.fs import FileInfo, FileSelector, FileType

from inl_scale.utils.errors import InputError
from inl_scale.utils.uris import check_answers, file_system, is_uri

_DONE = "_SUCCESS"
_PART = re.compile(r"part-\d{5}\.parquet")
_DRAFT = re.compile(r"\.inl-scale-part-[\w-]+")
MOST_BYTES = 1 << 30  # of a part, about. S3 cannot move an object of over 5 GB
_MARK = {b"written by": b"inl-scale predict"}


def names_parts(out: str | Path) -> bool:
    return is_uri(out) or str(out).endswith("/")


class Parts:
    """Workers write drafts, which take the place of the earlier parts only when all are whole."""

    def __init__(self, location: str) -> None:
        self.location = location if is_uri(location) else str(Path(location).absolute())

    def _files(self) -> list[FileInfo]:
        system, root = file_system(self.location)
        return system.get_file_info(FileSelector(root, allow_not_found=True))

    def _is_ours(self, file: FileInfo) -> bool:
        if _DRAFT.fullmatch(file.base_name) or (file.base_name == _DONE and not file.size):
            return True
        with suppress(OSError, pa.ArrowException):
            schema = pyarrow.parquet.read_schema(file.path, filesystem=file_system(self.location)[0])
            return bool(_PART.fullmatch(file.base_name)) and schema.metadata == _MARK
        return False

    def prepare(self) -> None:
        check_answers(self.location)
        system, root = file_system(self.location)
        for file in self._files():
            if not self._is_ours(file):
                raise InputError(
                    f"{self.location} holds {file.base_name}, which is no earlier prediction: choose another --out"
                )
            if _DRAFT.fullmatch(file.base_name):
                system.delete_file(file.path)
        system.create_dir(root)

    @contextmanager
    def writer(self, attempt: str, worker: int) -> Iterator[Callable[[pa.Table], None]]:
        """Yield a function that adds rows to this worker's drafts."""
        system, root = file_system(self.location)
        if system.get_file_info(root).type != FileType.Directory:
            raise InputError(f"worker {worker} cannot see {self.location}: give --out a shared path or a URI")
        drafts: list[pyarrow.parquet.ParquetWriter] = []
        size = MOST_BYTES

        def write(rows: pa.Table) -> None:
            nonlocal size
            if size >= MOST_BYTES:
                open_draft.close()
                path = f"{root}/.inl-scale-part-{attempt}-{worker:05d}-{len(drafts):05d}"
                draft = pyarrow.parquet.ParquetWriter(path, rows.schema.with_metadata(_MARK), filesystem=system)
                drafts.append(open_draft.enter_context(draft))
                size = 0
            drafts[-1].write_table(rows)
            size += rows.nbytes

        with ExitStack() as open_draft:
            yield write

    def commit(self, attempt: str) -> None:
        """Drafts of any other attempt are from workers that were lost."""
        system, root = file_system(self.location)
        names = {file.base_name for file in self._files() if self._is_ours(file)}
        drafts = sorted(name for name in names if name.startswith(f".inl-scale-part-{attempt}-"))
        parts = [f"part-{number:05d}.parquet" for number in range(len(drafts))]
        if _DONE in names:
            system.delete_file(f"{root}/{_DONE}")
        for draft, part in zip(drafts, parts):
            system.move(f"{root}/{draft}", f"{root}/{part}")
        for name in names - {_DONE, *drafts, *parts}:
            system.delete_file(f"{root}/{name}")
        system.open_output_stream(f"{root}/{_DONE}").close()
