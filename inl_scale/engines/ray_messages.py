"""What passes between the driver's side and the workers of a Ray job."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import ray

from inl_scale.engines.settings import Resources
from inl_scale.errors import InputError, TrainingError
from inl_scale.uris import PIECE_BYTES


@dataclass
class Order:
    payload: bytes  # the job, opened only by workers, so that Ray's own actors need not import it
    resources: Resources
    cpus: int
    gpus: float
    home: Path | None  # of an embedded cluster
    storage: str
    name: str
    seconds_between_checks: float  # each takes time from every worker, and each checkpoint may wait for one

    @property
    def backend(self) -> str:
        """NCCL refuses two workers on one GPU, and gloo does not."""
        return "nccl" if self.gpus == 1 else "gloo"


class Failure:
    """A worker's exception, on its way to be raised in the driver as itself."""

    def __init__(self, error: BaseException, rank: int) -> None:
        self.trace = f"On worker {rank}:\n" + "".join(traceback.format_exception(error))
        self.pickled = b""
        with suppress(Exception):
            self.pickled = ray.cloudpickle.dumps(error)

    def rebuilt(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(self.trace)
        if not isinstance(error, InputError | TrainingError):
            error.add_note(self.trace)
        return error


def fetch_through(host: Any, name: str) -> Iterator[bytes]:
    """A file of the driver's store, in pieces."""
    pieces = (ray.get(host.read.remote(name, offset)) for offset in count(0, PIECE_BYTES))
    return iter(pieces.__next__, b"")
