"""The core stands alone: the applications build on it, and it runs without them."""

import re
import shutil
import sys

import pytest

from harness.processes import ROOT, run
from harness.trainers import trainer_for

PACKAGE = ROOT / "inl_scale"
CORE = [file for file in PACKAGE.glob("*/**/*.py") if "apps" not in file.parts]

WITHOUT_THE_APPLICATIONS = """
import importlib, json, pathlib, sys, tempfile
import numpy as np
import inl_scale
assert pathlib.Path(inl_scale.__file__).parent.parent == pathlib.Path.cwd()
for name in sys.argv[1:]:
    importlib.import_module(name)

from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import with_choices
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from tests import curves

with tempfile.TemporaryDirectory() as folder:
    curves.write_stores(pathlib.Path(folder))
    for name, recorded in json.loads(curves.RECORD.read_text()).items():
        np.testing.assert_allclose(curves.curve(pathlib.Path(folder), name), recorded, atol=1e-6, err_msg=name)
for run in sorted(curves.RECORD.parent.glob("format-*/run-*")):
    saved = SavedModel.load(run)
    evaluator = Evaluator.of(saved, Store(run.parent / "store"), Group())
    scores = evaluator.results(with_choices(saved.model, evaluator)[0])["scores"]
    recorded = json.loads((run / "result.json").read_text())["scores"]
    np.testing.assert_allclose([scores[name] for name in recorded], list(recorded.values()), atol=1e-6)
    print("opened", run.parent.name)
"""


@pytest.fixture
def copied(tmp_path):
    for name in ("inl_scale", "tests", "harness", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_the_top_level_has_four_modules():
    assert {file.stem for file in PACKAGE.glob("*.py")} == {"__init__", "__main__", "api", "cli"}


def test_the_core_names_no_application_beyond_its_table():
    naming = [file.name for file in CORE if re.search(r"(?i)\bapps\b|linked|blend|tabular|lightgbm", file.read_text())]
    assert naming == ["applications.py"]


def test_the_trainer_names_no_method():
    for file in (PACKAGE / "training").glob("*.py"):
        assert re.findall(r"(?i)\b(erm|irm|vrex|groupdro|eerm|gil|inl)\b", file.read_text()) == [], file


@pytest.mark.parametrize("settings", [{"method": "erm"}, {"method": "inl", "penalty_every": 1}])
def test_a_step_with_its_sampling_enters_few_files(toy, settings):
    trainer = trainer_for(toy, **settings)
    trainer.refresh(1)
    steps = trainer.plan(1)[:1]
    list(trainer.train(steps, 0))  # which compiles the kernels
    entered = set()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_filename))
    try:
        list(trainer.train(steps, 0))
    finally:
        sys.setprofile(None)
    ours = sorted(name.removeprefix(str(PACKAGE)) for name in entered if name.startswith(str(PACKAGE)))
    assert 10 < len(ours) <= 25, " ".join(ours)


@pytest.mark.slow
@pytest.mark.parametrize(
    "planted", [None, "import inl_scale.apps.commands.train", "from inl_scale.models import predictor"]
)
def test_the_import_linter_notices_an_import_from_above(copied, planted):
    if planted:
        with (copied / "inl_scale" / "graph" / "ids.py").open("a") as file:
            file.write(f"\n\ndef late():\n    {planted}\n")
    program = "from importlinter.cli import lint_imports; print('status', lint_imports(no_cache=True))"
    assert f"status {int(bool(planted))}" in run(sys.executable, "-c", program, cwd=copied, PYTHONPATH=str(copied))


@pytest.mark.slow
def test_the_core_trains_and_opens_every_format_without_the_applications(copied):
    shutil.rmtree(copied / "inl_scale" / "apps")
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in CORE]
    there = {"cwd": copied, "PYTHONPATH": str(copied)}
    printed = run(sys.executable, "-c", WITHOUT_THE_APPLICATIONS, *modules, **there)
    assert all(f"opened format-{number}" in printed for number in range(1, 6))
    assert "accuracy" in run(sys.executable, "examples/own_loop.py", **there)
