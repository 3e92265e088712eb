"""A plugin that holds every worker before one step, so that a drill's fault meets the run there on any machine."""

import os
import time
from pathlib import Path

from harness.processes import wait_until
from inl_scale.training.loop import Trainer

PLUGIN = ("--plugins", __name__)
VARIABLE = "INL_SCALE_TEST_PAUSE"  # names the folder through which a test and its workers signal


class Pause:
    def __init__(self, folder, step):
        self.folder = folder
        self.sign = folder / f"step-{step}"
        folder.mkdir(exist_ok=True)
        self.sign.touch()

    def held(self, command, workers):
        """The workers' process ids, once all of them wait."""
        wait_until(lambda: command.process.poll() is not None or len(list(self.folder.glob("worker-*"))) == workers)
        assert command.process.poll() is None, command.finish()
        return [int(file.name.removeprefix("worker-")) for file in self.folder.glob("worker-*")]

    def release(self):
        self.sign.unlink()


def _hold_workers(folder):
    take_step = Trainer.take_step

    def take_step_once_released(trainer, batches, number=0):
        sign = folder / f"step-{number}"
        if sign.exists():
            (folder / f"worker-{os.getpid()}").touch()
        while sign.exists():
            time.sleep(0.05)
        return take_step(trainer, batches, number)

    Trainer.take_step = take_step_once_released


if VARIABLE in os.environ:
    _hold_workers(Path(os.environ[VARIABLE]))
