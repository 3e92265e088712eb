"""Notices to the user, through `logging`, so that the library needs no terminal package."""

from __future__ import annotations

import logging

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


def harmless(text: object) -> str:
    """Spell out a terminal's control codes, since the text may be from a user's table."""
    return str(text).translate(_CONTROLS)


_LOGGER = logging.getLogger("inl_scale")


def print_notices_plainly() -> None:
    """Print notices with no prefix. PyG sets up the root logger when a loader is made, and its format has one."""
    if not _LOGGER.handlers:
        _LOGGER.addHandler(logging.lastResort or logging.StreamHandler())
    _LOGGER.propagate = False


def notice(text: str) -> None:
    _LOGGER.warning(harmless(text))
