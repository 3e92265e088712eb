"""pyg-lib and torch-sparse. Most of these run in the environment of launch/environment.yml."""

import importlib.util

import pytest
import torch

from harness.trainers import trainer_for
from inl_scale.loader.extensions import ExtensionSampler
from tests.graphs import assert_same_run, history, toy_store
from tests.loader.test_samplers import check_sample


@pytest.fixture(params=["pyg-lib", "torch-sparse"])
def sampler(request):
    pytest.importorskip(request.param.replace("-", "_"))
    return request.param


def test_samples_are_valid_and_keyed(sampler, toy):
    view = trainer_for(toy, method="erm").context.view
    draw = ExtensionSampler(sampler, view, (3, 2))
    for seeds in map(torch.tensor, ([0], [1], [5, 1, 0, 30])):
        check_sample(view, draw(seeds, 1), seeds, (3, 2))
    assert torch.equal(draw(seeds, 1).entries, draw(seeds, 1).entries)
    assert not torch.equal(draw(seeds, 1).entries, draw(seeds, 2).entries)
    assert len(draw(torch.arange(0), 1).nodes) == 0


def test_training_learns_and_with_all_neighbours_equals_our_sampler(sampler, cli, tmp_path):
    store = toy_store(tmp_path / "store", weighted=True).path
    common = ("train", store, "--method", "inl", "--dtype", "float64", "--dropout", 0)
    for name in ("compiled", sampler):
        cli(*common, "--epochs", 3, "--fanout", "-1,-1", "--sampler", name, "--out", tmp_path / name).ok()
    assert_same_run(tmp_path / sampler, tmp_path / "compiled")
    cli(*common, "--epochs", 20, "--fanout", "3,3", "--sampler", sampler, "--out", tmp_path / "sampled").ok()
    assert max(line["valid"] for line in history(tmp_path / "sampled")) > 0.6


@pytest.mark.skipif(importlib.util.find_spec("pyg_lib") is not None, reason="pyg-lib is installed")
def test_a_missing_sampler_says_how_to_get_it(cli, toy, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--sampler", "pyg-lib").refused("conda-forge", "pyg-lib")
