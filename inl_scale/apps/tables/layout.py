"""Where a text table's header is, what it names, and what separates its cells.

DuckDB's sniffer does not know which column we are looking for. It takes a padded title for the header, and
a table with one ragged row for a single column, with no error. So the header is found by the id's name.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from inl_scale.apps.tables.formats import refusal
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.sheet import MISSING_WORDS, column_key
from inl_scale.utils.errors import InputError

DELIMITERS = "\t;,| "  # in order of preference, when a header holds several
COMMENT_MARKS = ("#", "%")
LONGEST_ROW = 8 << 20  # bytes
MOST_COLUMNS = 20_000
_HEAD_LINES = 200
_HEAD_CHARACTERS = 4 << 20
_HEADER_WORDS = {"id", "label", "split", "source", "target", "from", "src"}
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")


@dataclass
class TextLayout:
    skip: int  # lines before the first that may be data
    delimiter: str
    names: list[str]  # column numbers from "1", for a file with no header
    headerless: bool
    aligned: bool = False  # any run of spaces separates two cells


class _Line(NamedTuple):
    number: int
    text: str


def row_too_long(file: Path) -> InputError:
    return InputError(
        f"{file} has a row of over {LONGEST_ROW >> 20} MB, which is the limit in a text table: "
        "check its line endings and quotes, shorten the cell, or save the table as Parquet"
    )


def tidy_names(file: object, names: list[str]) -> list[str]:
    if len(names) > MOST_COLUMNS:
        raise InputError(
            f"{file} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}: "
            "give wide features as a matrix with --features"
        )
    names = [unicodedata.normalize("NFC", name).strip() or f"(unnamed {i + 1})" for i, name in enumerate(names)]
    counts = Counter(map(column_key, names))
    for name in names:
        if counts[column_key(name)] > 1:
            raise InputError(f"{file} has two columns named '{name}': rename or remove one")
    return names


def _delimiter_of(line: str, given: str | None) -> str:
    line = re.sub('"[^"]*"', "quoted", line.strip(" "))
    if given or not set(line) & set(DELIMITERS):
        return given or ","
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    return sniffer.sniff(re.sub("[\"']", "", line), DELIMITERS).delimiter


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))


def _first_lines(file: Path, encoding: str, skip_rows: int) -> list[_Line]:
    """Those that are not blank. Comments are left out, unless there is nothing else."""
    lines: list[_Line] = []
    comments: list[_Line] = []
    characters = 0
    with io.TextIOWrapper(pa.input_stream(file), encoding) as stream:
        for number, text in enumerate(iter(lambda: stream.readline(LONGEST_ROW + 1), "")):
            if len(text) > LONGEST_ROW:
                raise row_too_long(file)
            text = text.strip("\ufeff\n")
            content = text.strip(DELIMITERS)
            if number >= skip_rows and content:
                (comments if content.startswith(COMMENT_MARKS) else lines).append(_Line(number, text))
                characters += len(text)
            if len(lines) >= _HEAD_LINES or (characters > _HEAD_CHARACTERS and len(lines) != 1):
                break
    return lines or comments[-_HEAD_LINES:]


def _looks_like_a_header(first: list[str], below: list[list[str]]) -> bool:
    """Words above numbers, or a name that we know."""
    if any(_NUMBER.fullmatch(cell) for cell in first):
        return False
    if _HEADER_WORDS & set(map(column_key, first)):
        return True
    columns = zip(*(row for row in below if len(row) == len(first)))
    return any(
        name.lower() not in ("", *MISSING_WORDS) and all(map(_NUMBER.fullmatch, cells))
        for name, cells in zip(first, columns)
    )


def _layout(file: Path, lines: list[_Line], delimiter: str, has_header: bool) -> TextLayout:
    first = _cells(lines[0].text, delimiter)
    aligned = delimiter == " " and not any('"' in line.text for line in lines)
    if has_header:
        return TextLayout(lines[0].number + 1, delimiter, tidy_names(file, first), False, aligned)
    return TextLayout(0, delimiter, tidy_names(file, [str(index + 1) for index in range(len(first))]), True, aligned)


def layout_of(file: Path, key: str, options: TableOptions, skip_rows: int) -> TextLayout | None:
    """The header is the first line that names the column `key`. None if the file is empty."""
    lines = _first_lines(file, options.encoding, skip_rows)
    if not lines:
        return None
    is_column_number = key.isdigit() and int(key) > 0
    for index, line in enumerate([] if is_column_number else lines):
        if column_key(key) in column_key(line.text):
            delimiter = _delimiter_of(line.text, options.delimiter)
            names = _cells(line.text, delimiter)
            # A title may hold the word too, but the rows below it are not laid out like it.
            alike = [delimiter in below.text or len(names) == 1 for below in lines[index:]]
            if column_key(key) in map(column_key, names) and 2 * sum(alike) > len(alike):
                return _layout(file, lines[index:], delimiter, has_header=True)

    if any(re.match(r"\S+\s+\S+\s+\{['\"]", line.text) for line in lines):
        raise refusal(file, "a NetworkX edge list with dictionaries")
    has_several_cells = [bool(set(line.text.strip()) & set(options.delimiter or DELIMITERS)) for line in lines]
    titles = has_several_cells.index(True) if 2 * sum(has_several_cells) > len(lines) else 0
    start = lines[titles - 1].number + 1 if titles else skip_rows
    lines = lines[titles:]
    delimiter = _delimiter_of(lines[0].text, options.delimiter)
    first, *below = (_cells(line.text, delimiter) for line in lines[:20])
    layout = _layout(file, lines, delimiter, _looks_like_a_header(first, below))
    layout.skip = max(layout.skip, start)
    return layout
