"""Formats that we do not read, refused by name. `docs/data.md` says how to convert each."""

import re
from pathlib import Path

from inl_scale.utils.errors import InputError

_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines"),
    ".json": "JSON",
    ".npz": "a SciPy sparse matrix",
    ".graphml": "a GraphML file",
    ".gexf": "a GEXF file",
    ".gml": "a GML file",
    ".orc": "an ORC file",
}
_BY_FIRST_BYTES = {
    b"SQLite format 3\0": "a SQLite database",
    b".{8}DUCK": "a DuckDB database",
    b"\x93NUMPY": "a NumPy array",
    b"PK\x03\x04": "a zip archive",
    b"%%MatrixMarket": "a Matrix Market file",
    rb"\W*(\?xml.*)?graphml": "a GraphML file",
    rb"\W*(\?xml.*)?gexf": "a GEXF file",
    rb"\s*graph\s*\[": "a GML file",
    rb"(?i)\*(vertices|network)\b": "a Pajek file",
    rb'\s*\[?\s*\{\s*"[^"]*"\s*:': "JSON",
    b"\x80[\x02-\x05]": "a pickle",
    b"\x1f\x8b": "gzipped, under a name that does not end in .gz",
}
HOW_TO_CONVERT = "see 'Other formats' in docs/data.md"


def refusal(path: Path, what: str) -> InputError:
    unless = " outside a YAML file of linked tables" * what.endswith(("database", "spreadsheet"))
    return InputError(
        f"{path} is {what}, which inl-scale does not read{unless}: convert it to CSV or Parquet ({HOW_TO_CONVERT})"
    )


def refuse_unread_file(file: Path, head: bytes) -> None:
    """`head` is the start of the file, once decompressed."""
    if what := _BY_SUFFIX.get(file.suffix.lower()):
        raise refusal(file, what)
    for signature, what in _BY_FIRST_BYTES.items():
        if re.match(signature, head, re.DOTALL):
            raise refusal(file, what)


def refuse_unread_folder(folder: Path) -> None:
    """Their Parquet files also hold the rows that were deleted."""
    if (folder / "_delta_log").is_dir():
        raise refusal(folder, "a Delta Lake table")
    if any(folder.glob("metadata/*.metadata.json")):
        raise refusal(folder, "an Iceberg table")
