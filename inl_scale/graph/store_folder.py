"""Replacing a store's files all at once, and leaving whatever else the user keeps in its folder.

A new store is written in a draft folder inside the old one. Renaming the draft to `incoming` commits it:
readers prefer the files there, which are then moved into place one by one.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from inl_scale.graph.manifest import IDS, MANIFEST, Manifest
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import exclusive

_DRAFT = ".inl-scale-draft"
_INCOMING = ".inl-scale-incoming"
_ARRAY_FILE = (
    r"(ind(ptr|ices)|degree|weight|edge_\w+|strength|row|split|domain|y|x|x_\w+|truth_\w+|entity\w*|time)\.bin"
    r"|(table|link)\d+_\w+\.(bin|arrow)"
)


def current_file(folder: Path, name: str) -> Path:
    incoming = folder / _INCOMING / name
    return incoming if incoming.exists() else folder / name


def store_folder(path: Path) -> Path:
    """`path`, or where a format-1 import left the earlier store if it was killed between its two renames."""
    earlier = path.parent / f".{path.name}.earlier"
    return earlier if not path.exists() and earlier.exists() else path


def is_store(path: Path) -> bool:
    """Return whether a folder is a store, even a damaged one. Another program's `store.json` does not count."""
    folder = store_folder(path)
    manifest = current_file(folder, MANIFEST)
    if not manifest.is_file():
        return _holds_our_arrays(folder)
    with manifest.open("rb") as file:
        return b'"tier_sizes":' in file.read(512) or _holds_our_arrays(folder)


def _holds_our_arrays(folder: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        ids = pa.ipc.open_file(pa.memory_map(str(folder / IDS))).read_all()
        return ids.column_names[:1] == ["id"] and (folder / "indptr.bin").stat().st_size == 8 * (len(ids) + 1)
    return False


def own_files(folder: Path) -> set[str]:
    """The names of the files in `folder` that belong to its store."""
    if not is_store(folder):
        return set()
    try:
        listed = set(Manifest.from_bytes((folder / MANIFEST).read_bytes(), folder).files)
    except (InputError, OSError):  # the record is lost, and importing again is the cure that we advise
        listed = {file.name for file in folder.iterdir() if re.fullmatch(_ARRAY_FILE, file.name)}
    return listed | {IDS, MANIFEST}


def check_destination(out: Path) -> None:
    if not out.exists() or is_store(out):
        return
    if out.is_file() or any(entry.name != _DRAFT for entry in out.iterdir()):
        raise InputError(f"{out} exists and is not a graph store: choose another --out")


@contextmanager
def new_store(out: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. If the block ends well, its files become the store at `out`."""
    out = out.resolve()
    with exclusive(out.with_name(f".{out.name}.lock"), f"{out} is being written: wait for that command"):
        check_destination(out)
        existed = out.exists()
        _move_into_place(out)
        draft = out / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            _check_names_are_free(draft, out)
            draft.rename(out / _INCOMING)
        except BaseException as error:
            shutil.rmtree(draft, ignore_errors=True)
            if not existed:
                with suppress(OSError):
                    out.rmdir()
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = str(out)
            raise
        _move_into_place(out)


def _check_names_are_free(draft: Path, out: Path) -> None:
    ours = own_files(out)
    for file in draft.iterdir():
        if file.name not in ours and (out / file.name).exists():
            raise InputError(f"{out / file.name} is no part of the store, and would be overwritten: move it")


def _move_into_place(out: Path) -> None:
    """Safe to repeat after a kill: the manifest goes last, and until then lists what is still to go."""
    incoming = out / _INCOMING
    if (incoming / MANIFEST).exists():
        manifest = Manifest.from_bytes((incoming / MANIFEST).read_bytes(), incoming)
        if (out / MANIFEST).exists():
            for name in own_files(out) - {MANIFEST, *manifest.files}:
                (out / name).unlink(missing_ok=True)
        for name in [*manifest.files, MANIFEST]:
            if (incoming / name).exists():
                (incoming / name).replace(out / name)
    shutil.rmtree(incoming, ignore_errors=True)
