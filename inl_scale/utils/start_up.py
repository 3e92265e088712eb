"""Starting and ending a process quickly.

Importing torch makes a million lasting objects and no garbage. Looking for garbage among them, during the import and
again at exit, would add two thirds to its time.
"""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Around heavy imports."""
    was_collecting = gc.isenabled()
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before and not gc.get_freeze_count():
            gc.freeze()  # this and the next move every object to the oldest generation, without visiting any
            gc.unfreeze()
        if was_collecting:
            gc.enable()


def skip_collection_at_exit() -> None:
    """Skip garbage collection at exit. Only a process of our own, whose files are all closed by then, may do so."""
    atexit.register(gc.freeze)
