import sys

import inl_scale
from harness.processes import INL_SCALE, run
from tests.graphs import assert_same_run


def test_resume_keeps_the_settings_that_are_not_given_again(train, cli, toy, tmp_path):
    train("--epochs", 3, out="calm").ok()
    train("--epochs", 2).ok()
    cli("train", toy.path, "--out", tmp_path / "run", "--resume", "--epochs", 3).ok()
    assert_same_run(tmp_path / "run", tmp_path / "calm", tolerance=0)


def test_help_loads_no_heavy_library_and_a_second_run_compiles_nothing(toy, tmp_path):
    script = "import sys, inl_scale.cli; inl_scale.cli.build_parser(); "
    script += "print({'torch', 'numba', 'numpy', 'ray'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).strip() == "set()"
    inl_scale.train(toy.path, tmp_path / "first", epochs=1, quiet=True)
    output = run(
        *INL_SCALE[:1],
        "-X",
        "importtime",
        *INL_SCALE[1:],
        "train",
        toy.path,
        "--out",
        tmp_path / "second",
        "--epochs",
        1,
        NUMBA_DEBUG_CACHE=1,
    )
    assert "data loaded" in output and "data saved" not in output
    assert not {"ray", "ogb"} & {line.split("|")[-1].strip() for line in output.splitlines()}
