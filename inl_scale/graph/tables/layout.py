"""Where a text table's header is, what it names, and what separates its cells."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from inl_scale.errors import InputError
from inl_scale.graph.tables.options import TableOptions
from inl_scale.graph.tables.sheet import column_key

DELIMITERS = "\t;,| "  # in order of preference, when a header holds several
_HEAD_LINES = 200


@dataclass
class Layout:
    skip: int  # lines before the first row of data
    delimiter: str
    names: list[str]  # column numbers from "1", for a file with no header
    headerless: bool


def tidy_names(file: Path, names: list[str]) -> list[str]:
    names = [unicodedata.normalize("NFC", name).strip() or f"(unnamed {i + 1})" for i, name in enumerate(names)]
    keys = [column_key(name) for name in names]
    if len(set(keys)) < len(keys):
        twice = next(name for name, key in zip(names, keys) if keys.count(key) > 1)
        raise InputError(f"{file} has two columns named '{twice}': rename or remove one")
    return names


def _cells(line: str, delimiter: str | None) -> tuple[str, list[str]]:
    """The delimiter and the cells of one line."""
    line, sniffer = line.strip(" "), csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    if delimiter is None and set(line) & set(DELIMITERS):
        delimiter = sniffer.sniff(re.sub("[\"']", "", line), DELIMITERS).delimiter
    if delimiter == " ":
        return delimiter, line.split()
    return delimiter or ",", next(csv.reader([line], delimiter=delimiter or ",", skipinitialspace=True))


def layout_of(file: Path, key: str, options: TableOptions, skip_rows: int) -> Layout:
    with io.TextIOWrapper(pa.input_stream(file), options.encoding) as text:
        lines = ((number, line.strip("\ufeff\n")) for number, line in enumerate(text))
        filled = (each for each in lines if each[0] >= skip_rows and each[1].strip(DELIMITERS)[:1] not in ("", "#"))
        head = list(islice(filled, _HEAD_LINES))
    if not head:
        raise InputError(f"{file} has no rows: export it again")
    for index, (number, line) in enumerate([] if key.isdigit() else head):
        if column_key(key) in column_key(line):
            delimiter, names = _cells(line, options.delimiter)
            # A title may hold the word too, but the rows below it are not laid out like it.
            alike = [delimiter in below or len(names) == 1 for _, below in head[index:]]
            if column_key(key) in map(column_key, names) and 2 * sum(alike) > len(alike):
                return Layout(number + 1, delimiter, tidy_names(file, names), False)
    delimiter, first = _cells(head[0][1], options.delimiter)
    return Layout(head[0][0], delimiter, [str(index + 1) for index in range(len(first))], True)
