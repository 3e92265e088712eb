"""The one rule for every `--out`: never replace an input, and inside a folder replace only what we wrote.

A folder's `.inl-scale-files` lists those files. One without that list, from an earlier release, is known by a marker.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from inl_scale.utils.errors import InputError
from inl_scale.utils.files import write_whole

LIST_FILE = ".inl-scale-files"


def check_not_an_input(out: Path, inputs: Iterable[Path], flag: str = "--out") -> None:
    """`inputs` are files, or folders all of whose files are read as the parts of a table."""
    for source in filter(Path.exists, inputs):
        if out.exists() and out.samefile(source):
            raise InputError(f"{out} would overwrite an input table, store or model: choose another {flag}")
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{out} would become a part of the input table {source}: choose another {flag}")


def listed_files(folder: Path) -> set[str]:
    file = folder / LIST_FILE
    return set(file.read_text(errors="replace").split()) if file.is_file() else set()


def list_files(folder: Path, names: Iterable[str]) -> None:
    """Record files as ours before they are written, so that a killed command leaves none unlisted."""
    write_whole(folder / LIST_FILE, "".join(f"{name}\n" for name in sorted({*listed_files(folder), *names})))


def holds(file: Path, mark: bytes) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return mark in stream.read(4096)


def check_replaceable(
    folder: Path, names: Iterable[str], has_marker: Callable[[Path], bool], flag: str = "--out"
) -> None:
    """`names` are the files that a command may write in `folder`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a folder is needed: choose another {flag}")
    ours = listed_files(folder) or (set(names) if has_marker(folder) else set())
    for name in names:
        file = folder / name
        if file.exists() and not (file.is_file() and name in ours):
            raise InputError(
                f"{file} would be overwritten, and it is not this command's earlier output: "
                f"move it, or choose another {flag}"
            )
