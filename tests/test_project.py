"""The project itself: its layers, its manual, its examples and launch files, and how it installs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from docs.settings import KEYWORDS, PAGE, keywords_module, settings_page
from harness.processes import ROOT, run
from inl_scale.cli import build_parser

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_and_the_keywords_are_current():
    assert (PAGE.read_text(), KEYWORDS.read_text()) == (settings_page(), keywords_module()), "python -m docs.settings"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    for command in re.findall(r"(?m)^inl-scale (?![a-z]+s\b|is\b)(.*)", text.replace("\\\n", "")):
        assert build_parser().parse_args(shlex.split(command, comments=True)).command


@pytest.mark.slow
def test_the_examples_run(tmp_path):
    assert "Wrote" in run(sys.executable, "examples/tables.py", tmp_path / "tables")
    assert len((tmp_path / "tables" / "predictions.csv").read_text().splitlines()) == 401
    found = re.search(r"test accuracy (\S+),", run(sys.executable, "examples/python_api.py", tmp_path / "api"))
    assert float(found[1]) > 0.8
    assert "edge mask cannot reach it" in run(sys.executable, "examples/pyg_layers.py", tmp_path / "layers")
    assert found[1] in run(sys.executable, "examples/demo_scores.py", tmp_path / "api")


@pytest.mark.slow
def test_a_ray_tune_sweep():
    assert "'hidden':" in run(sys.executable, "examples/ray_tune.py")


def test_the_launch_files():
    kubernetes = pytest.importorskip("kubernetes_validate")
    job = yaml.safe_load((ROOT / "launch" / "rayjob.yaml").read_text())["spec"]
    for group in (job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]):
        kubernetes.validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.33", strict=True)
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert build_parser().parse_args(shlex.split(job["entrypoint"])[1:]).device == "cuda"
    for script in [*(ROOT / "launch").glob("*.sh"), ROOT / "launch" / "slurm.sbatch"]:
        subprocess.run(["bash", "-n", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_outside_the_checkout(tmp_path, source):
    """The new environment borrows this one's dependencies, and installs only inl-scale."""
    python, pip = tmp_path / "env" / "bin" / "python", (sys.executable, "-m", "pip")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    dependencies = Path(yaml.__file__).parent.parent
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(dependencies))
    wanted, outside = f"git+{ROOT.as_uri()}", {"cwd": tmp_path, "PYTHONPATH": ""}
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT)
        (wanted,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", wanted, **outside)
    assert str(tmp_path) in run(python, "-c", "import inl_scale; print(inl_scale.__file__)", **outside)
    command = python.with_name("inl-scale")
    run(command, "generate", "shift", "--out", "graph", **outside)
    assert "Kept epoch" in run(
        command, "train", "graph", "--out", "run", "--method", "inl", "--workers", 2, "--epochs", 2, **outside
    )
    assert "edge mask ROC-AUC" in run(command, "explain", "run", "graph", "--out", "explained", **outside)
