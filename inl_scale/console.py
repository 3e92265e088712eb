"""Notices and progress, on standard error so that results on standard output stay clean."""

from __future__ import annotations

import logging

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
notice = logging.getLogger("inl_scale").warning
