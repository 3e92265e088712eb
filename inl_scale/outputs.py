"""The one rule for every `--out`: never replace an input, and inside a folder replace only what we wrote.

A file's contents show whether it is ours. Its name does not.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from inl_scale.errors import InputError

Recogniser = Callable[[Path], bool]
_HEAD_BYTES = 4096


def starts_like(pattern: bytes) -> Recogniser:
    """Recognises a file whose first bytes match a regular expression."""

    def recognise(file: Path) -> bool:
        with file.open("rb") as stream:
            return re.match(pattern, stream.read(_HEAD_BYTES), re.DOTALL) is not None

    return recognise


def check_not_an_input(out: Path, inputs: Iterable[Path], flag: str = "--out") -> None:
    """`inputs` are files, or folders all of whose files are read as the parts of a table."""
    for source in filter(Path.exists, inputs):
        if out.exists() and out.samefile(source):
            raise InputError(f"{out} would overwrite an input table, store or model: choose another {flag}")
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{out} would become a part of the input table {source}: choose another {flag}")


def check_replaceable(folder: Path, files: Mapping[str, Recogniser], flag: str = "--out") -> None:
    """`files` are those that a command may write in `folder`, each with the way to recognise its own."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a folder is needed: choose another {flag}")
    for name, is_ours in files.items():
        file = folder / name
        if file.exists() and not (file.is_file() and (file.stat().st_size == 0 or is_ours(file))):
            raise InputError(
                f"{file} would be overwritten, and it is not this command's earlier output: "
                f"move it, or choose another {flag}"
            )
