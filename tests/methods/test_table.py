import pytest
import yaml
from safetensors.torch import load_file

from tests.graphs import NETWORK_METHODS, history
from tests.oracle import BACKBONES


@pytest.mark.parametrize("backbone", list(BACKBONES))
@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_every_method_learns_with_every_backbone(train, tmp_path, method, backbone):
    train(
        "--method",
        method,
        "--backbone",
        backbone,
        "--epochs",
        10,
        "--flips",
        1,
        "--lr",
        0.03,
        "--hidden",
        16,
        "--dropout",
        0,
    ).ok()
    losses = [line["loss"] for line in history(tmp_path / "run")]
    assert min(losses) < 0.95 * losses[0]


def test_ablations_remove_their_mask(train, tmp_path):
    for flag, gone, kept in (("--no-edge-mask", "edge", "feature"), ("--no-feature-mask", "feature", "edge")):
        train("--epochs", 1, flag, out=gone).ok()
        parts = {name.split(".")[0] for name in load_file(tmp_path / gone / "model.safetensors")}
        assert f"{kept}_mask" in parts and f"{gone}_mask" not in parts


def test_a_runs_config_does_not_carry_its_methods_parts_over_to_another(train, cli, toy, tmp_path):
    train("--epochs", 1).ok()
    config = ("--config", tmp_path / "run" / "config.yaml")
    train(*config, "--method", "erm", "--backbone", "gpr", out="other").ok()
    cli(
        "compare", toy.path, *config, "--methods", "vrex", "--trials", 1, "--seeds", 1, "--out", tmp_path / "study"
    ).ok()
    other, compared = (
        yaml.safe_load((tmp_path / run / "config.yaml").read_text())
        for run in ("other", "study/runs/vrex/trial-0-seed-0")
    )
    assert (other["objective"], other["environment_source"], other["layers"]) == ("mean-risk", "single", 10)
    assert (compared["objective"], compared["environment_source"]) == ("vrex", "known")
