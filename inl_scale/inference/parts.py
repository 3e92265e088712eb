"""A folder or URI of Parquet parts, one for each worker. It is complete once it holds `_SUCCESS`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from pyarrow.fs import FileInfo, FileSelector, FileType

from inl_scale.errors import InputError
from inl_scale.uris import file_system, is_uri

_DONE = "_SUCCESS"
_PART = re.compile(r"part-\d{5}\.parquet")
_DRAFT = re.compile(r"\.inl-scale-part-\d{5}")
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
        system, root = file_system(self.location)
        for file in self._files():
            if not self._is_ours(file):
                raise InputError(
                    f"{self.location} holds {file.base_name}, which is no earlier prediction: choose another --out"
                )
            if _DRAFT.fullmatch(file.base_name):
                system.delete_file(file.path)
        system.create_dir(root)

    def write(self, worker: int, chunks: Iterable[pa.Table]) -> None:
        system, root = file_system(self.location)
        if system.get_file_info(root).type != FileType.Directory:
            raise InputError(f"worker {worker} cannot see {self.location}: give --out a shared path or a URI")
        with ExitStack() as stack:
            writer = None
            for chunk in chunks:
                if writer is None:
                    path = f"{root}/.inl-scale-part-{worker:05d}"
                    schema = chunk.schema.with_metadata(_MARK)
                    writer = stack.enter_context(pyarrow.parquet.ParquetWriter(path, schema, filesystem=system))
                writer.write_table(chunk)

    def commit(self) -> None:
        system, root = file_system(self.location)
        files = sorted(self._files(), key=lambda file: file.base_name != _DONE)
        for file in files:
            if not _DRAFT.fullmatch(file.base_name) and self._is_ours(file):
                system.delete_file(file.path)
        for file in files:
            if _DRAFT.fullmatch(file.base_name):
                system.move(file.path, f"{root}/{file.base_name.removeprefix('.inl-scale-')}.parquet")
        system.open_output_stream(f"{root}/{_DONE}").close()
