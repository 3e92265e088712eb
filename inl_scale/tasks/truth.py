"""The words for no and yes, which differ between exports of the same data."""

from __future__ import annotations

import unicodedata

NO_AND_YES = (("0", "1"), ("-1", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"))
TRUTH = {word: value for pair in NO_AND_YES for value, word in enumerate(pair) if word != "-1"}


def respelt(names: list[str], like: list[str]) -> list[str]:
    """Classes under the names that `like` gives them, where only letter case, spacing or the word for yes differs."""
    are_answers = all(name.lower() in TRUTH for name in (*names, *like))

    def key(name: str) -> object:
        return TRUTH[name.lower()] if are_answers else unicodedata.normalize("NFKC", name).casefold()

    known = {key(name): name for name in like}
    return [name if name in like else known.get(key(name), name) for name in names]
