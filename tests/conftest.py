import contextlib
import io
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from inl_scale.cli import main
from inl_scale.graph.store import Store
from tests.graphs import toy_store
from tests.tables import EDGES, NODES

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Real data and servers are for `make test-slow`. The longest files start first."""
    for item in items:
        if {"shared", "postgresql"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.parent.name != "engines")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    torch.set_num_threads(1)
    os.environ["INL_SCALE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real graphs in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("toy") / "store")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Bad input: status 2, and a last line that holds each of `words`."""
        assert self.status == 2, self
        assert "Traceback" not in self.err
        line = self.err.strip().splitlines()[-1]
        assert line.startswith("inl-scale: ")
        assert [word for word in words if str(word) not in line] == [], line

    def ok(self):
        assert self.status == 0, self.err
        return self


def run_cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    handler, logger = logging.StreamHandler(err), logging.getLogger("inl_scale")
    logger.addHandler(handler)
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main([str(argument) for argument in arguments])
    finally:
        logger.removeHandler(handler)
    return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def cli():
    """The command line, in this process."""
    return run_cli


@pytest.fixture
def load(cli, tmp_path):
    def load(nodes=NODES, edges=EDGES, *flags, names=("nodes.csv", "edges.csv")):
        for name, content in zip(names, (nodes, edges)):
            if content is not None:
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        outcome = cli(
            "import",
            "tables",
            "--nodes",
            tmp_path / names[0],
            "--edges",
            tmp_path / names[1],
            "--out",
            tmp_path / "store",
            *flags,
        )
        outcome.store = Store(tmp_path / "store") if outcome.status == 0 else None
        return outcome

    return load


SMALL = ("--hidden", 8, "--cluster-steps", 2, "--fanout", "3,2", "--batch-size", 30)


@pytest.fixture
def train(cli, toy, tmp_path):
    return lambda *more, out="run", data=toy.path: cli(
        "train", data, "--out", tmp_path / out, "--method", "inl", *SMALL, *more
    )
