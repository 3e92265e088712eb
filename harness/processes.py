"""Commands in processes of their own, each marked so that whatever it leaves behind can be found."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
INL_SCALE = (sys.executable, "-m", "inl_scale")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=900, complaint=lambda: "gave up waiting"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.05)
    return value


def flags(settings):
    words = []
    for name, value in settings.items():
        shown = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        words += [f"--{name.replace('_', '-')}", *[shown] * (value is not True)]
    return words


class Command:
    def __init__(self, *arguments, cwd=ROOT, **variables):
        self.mark = uuid.uuid4().hex
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": "1",
            "SPT_NOENV": "1",  # or Ray's process titles overwrite the mark
            "RAY_worker_niceness": "0",  # or the other tests starve its workers
            "INL_SCALE_TEST_MARK": self.mark,
        }
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=cwd,
            env=environment | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("INL_SCALE_TEST_MARK") == self.mark)
        return found

    def values_of(self, variable):
        """Those that it has in any of the command's processes."""
        found = set()
        for process in self.family():
            with suppress(psutil.Error, KeyError):
                found.add(process.environ()[variable])
        return found

    def kill_session(self, session):
        """Returns the ids of the command's processes that were in it."""
        killed = set()
        for process in self.family():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getsid(process.pid) == session:
                    process.kill()
                    killed.add(process.pid)
        return killed

    def finish(self, status=0):
        """Its output, once it and every process that it started have ended."""
        output = self.process.communicate(timeout=1800)[0]
        assert self.process.returncode == status, output
        # After a SIGKILL of the driver, some of Ray's processes take a minute to give up.
        wait_until(lambda: not self.family(), 300, lambda: f"left behind: {self.family()}")
        return output


def run(*arguments, status=0, **options):
    with Command(*arguments, **options) as command:
        return command.finish(status)
