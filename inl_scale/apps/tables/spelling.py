"""How a table spells its values. A model keeps this, since a few later rows may prove nothing by themselves."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from inl_scale.apps.tables.sheet import Sheet, is_text
from inl_scale.tasks.truth import NO_AND_YES, TRUTH


class Spelling(BaseModel):
    decimal: str | None = None  # the mark
    no_and_yes: dict[str, tuple[str, str]] = {}  # by column


def truth_values(text: pa.Array) -> pa.Array:
    """0 or 1 for any word for no or yes, and null for anything else."""
    return pa.array(list(TRUTH.values())).take(pc.index_in(pc.utf8_lower(text), pa.array(list(TRUTH))))


def _no_and_yes_of(sheet: Sheet, name: str) -> tuple[str, str] | None:
    """The two words of a column that holds just those; or how it spells true and false among other categories."""
    kind = sheet.table[name].type
    if pa.types.is_boolean(kind):
        return "false", "true"
    if not is_text(kind) or len(sheet.table[name][:100].unique()) > 8:
        return None
    words = {word.lower(): word for word in sheet.values(name).drop_null().unique().to_pylist()}
    answers = words.keys() & TRUTH.keys()
    if answers and answers <= {"false", "true"}:  # later rows may hold only these, and so arrive as booleans
        return words.get("false", "false"), words.get("true", "true")
    return next(((words[no], words[yes]) for no, yes in NO_AND_YES if no.isalpha() and set(words) == {no, yes}), None)


def no_and_yes_by_column(sheet: Sheet, names: Iterable[str]) -> dict[str, tuple[str, str]]:
    return {name: words for name in names if (words := _no_and_yes_of(sheet, name))}


def near_twins(words: list[str]) -> tuple[str, str] | None:
    """Return the first two words that differ only in letter case, width or a final full stop."""
    first_spelling: dict[str, str] = {}
    for word in words:
        first = first_spelling.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        if first != word:
            return first, word
    return None
