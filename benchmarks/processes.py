"""Peak memory of a measurement, taken in a process of its own."""

import multiprocessing
import re
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def gibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def _watched(function, arguments):
    peak = [0.0]

    def watch():
        while True:
            peak[0] = max(peak[0], gibibytes("RssAnon"))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    return function(*arguments) | {"own_gib": peak[0], "resident_gib": gibibytes("VmHWM")}


def in_new_process(function, *arguments):
    """The function's figures, with the peak of the process's own memory, and of that plus mapped files. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, function, arguments).result()
