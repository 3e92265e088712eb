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
_VERSIONED = {
    ".hoodie": "a Hudi table",
    "snapshot/snapshot-*": "a Paimon table",
    "_versions/*.manifest": "a Lance table",
    "delta_[0-9]*_[0-9]*": "a transactional Hive table",
    "_spark_metadata": "the output of a Spark stream, whose log says which files count",
}
_JOB_MARKS = ("_started_", "_committed_")  # as Databricks writes them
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
    for pattern, what in _VERSIONED.items():
        if any(folder.glob(pattern)):
            raise refusal(folder, what)


def refuse_unfinished_export(folder: Path, hidden: list[str]) -> None:
    """`hidden` names the entries of one of a table's folders that are no parts."""
    is_open = any(name == "_temporary" or name.startswith((".spark-staging", ".hive-staging")) for name in hidden)
    started, committed = ({name.removeprefix(mark) for name in hidden if name.startswith(mark)} for mark in _JOB_MARKS)
    if started - committed or (is_open and "_SUCCESS" not in hidden):
        raise InputError(
            f"{folder} holds an export that did not finish, with _temporary or _started files and no _SUCCESS: "
            "export it again"
        )
