"""The user's own optimiser, scheduler and loss; and threads, which change no result."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.optim.lr_scheduler import LambdaLR, MultiStepLR, ReduceLROnPlateau

import inl_scale
from tests.graphs import assert_same_run, history, toy_store

SMALL = {"dtype": "float64", "batch_size": 30, "micro_batch": 8, "fanout": (3, 2), "hidden": 8, "cluster_steps": 2}
SMALL |= {"lr": 0.01, "quiet": True, "device": "cpu"}
RECIPE = {
    "optimizer": lambda groups: torch.optim.SGD(groups, momentum=0.9),
    "scheduler": lambda optimizer: MultiStepLR(optimizer, [1, 3], 0.5),
    "loss": lambda logits, y: cross_entropy(logits, y, reduction="none", label_smoothing=0.1),
}


@pytest.mark.parametrize("multilabel", [False, True])
def test_our_own_recipe_spelt_out_gives_the_same_run(tmp_path, multilabel):
    store = toy_store(tmp_path / "store", multilabel=multilabel)
    loss = binary_cross_entropy_with_logits if multilabel else cross_entropy
    recipe = {"optimizer": torch.optim.Adam, "loss": lambda logits, y: loss(logits, y, reduction="none")}
    runs = [
        inl_scale.train(store, tmp_path / str(len(each)), method="inl", epochs=2, **SMALL, **each)
        for each in ({}, recipe)
    ]
    assert [line["loss"] for line in history(runs[1].path)] == pytest.approx(
        [line["loss"] for line in history(runs[0].path)], abs=1e-7
    )


@pytest.mark.parametrize("method", ["erm", "irm", "vrex", "groupdro", "eerm", "gil", "inl", "inl-plus"])
def test_it_resumes_with_every_method(toy, tmp_path, method):
    whole = inl_scale.train(toy, tmp_path / "whole", method=method, epochs=4, **SMALL, **RECIPE).path
    assert [line["lr"] for line in history(whole)] == [0.01, 0.005, 0.005, 0.0025]
    inl_scale.train(toy, tmp_path / "cut", method=method, epochs=2, **SMALL, **RECIPE)
    with pytest.raises(inl_scale.InputError, match="pass optimizer= again"):
        inl_scale.train(toy, tmp_path / "cut", epochs=4, resume=True)
    inl_scale.train(toy, tmp_path / "cut", epochs=4, resume=True, **RECIPE)
    assert_same_run(whole, tmp_path / "cut")


@pytest.mark.slow
def test_it_resumes_on_ray(toy, tmp_path):
    whole = inl_scale.train(toy, tmp_path / "whole", method="inl", epochs=4, **SMALL, **RECIPE).path
    inl_scale.train(toy, tmp_path / "cut", method="inl", epochs=2, **SMALL, **RECIPE)
    inl_scale.train(toy, tmp_path / "cut", epochs=4, resume=True, workers=2, **RECIPE)
    assert [line["lr"] for line in history(tmp_path / "cut")] == [0.01, 0.005, 0.005, 0.0025]
    assert_same_run(whole, tmp_path / "cut")


@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_plateau_gets_validations_score_in_the_direction_of_its_mode(toy, tmp_path, mode):
    seen = []

    class Plateau(ReduceLROnPlateau):
        def step(self, score):
            seen.append(score)

    run = inl_scale.train(toy, tmp_path, method="erm", epochs=3, scheduler=lambda each: Plateau(each, mode), **SMALL)
    assert seen == [line["valid"] if mode == "max" else 1 - line["valid"] for line in history(run.path)]


def test_a_schedule_that_uses_numpy_resumes(toy, tmp_path):
    settings = SMALL | {"scheduler": lambda optimizer: LambdaLR(optimizer, lambda epoch: np.cos(epoch / 4))}
    inl_scale.train(toy, tmp_path / "whole", epochs=3, **settings)
    for epochs in (1, 3):
        inl_scale.train(toy, tmp_path / "cut", epochs=epochs, resume=True, **settings)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ({"optimizer": lambda groups: torch.optim.AdamW(groups, lr=1e-5)}, "--lr 1e-05"),
        ({"optimizer": lambda groups: torch.optim.SGD(groups, weight_decay=0.3)}, "--weight-decay 0.3"),
        ({"optimizer": torch.optim.LBFGS}, "closure"),
        ({"loss": lambda logits, y: (logits - y).square().mean(dim=1)}, "labels are missing"),
    ],
)
def test_a_recipe_that_would_not_do_what_it_says_is_refused(tmp_path, recipe, words):
    with pytest.raises(inl_scale.InputError, match=words):
        inl_scale.train(toy_store(tmp_path / "store", multilabel=True), tmp_path / "run", **SMALL, **recipe)


def test_a_loss_that_draws_random_numbers_is_repeatable_on_threads(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.training.threaded.FEWEST_EDGES", 1)

    def noisy(logits, y):
        return cross_entropy(logits + torch.randn_like(logits), y, reduction="none")

    for count in (1, 3):
        inl_scale.train(toy, tmp_path / str(count), loss=noisy, epochs=2, cpus_per_worker=count, **SMALL)
    assert_same_run(tmp_path / "1", tmp_path / "3")


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)


def test_on_the_command_line(train, tmp_path):
    flags = ("--epochs", 3, "--lr", 0.02, "--scheduler", f"{__name__}:halving")
    train(*flags, out="adam").ok()
    train(*flags, "--optimizer", "torch.optim:SGD", out="sgd").ok()
    adam, sgd = (history(tmp_path / name) for name in ("adam", "sgd"))
    assert [line["lr"] for line in sgd] == [0.02, 0.01, 0.005]
    assert abs(adam[-1]["loss"] - sgd[-1]["loss"]) > 1e-3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--optimizer", "torch.optim:Adamm"), "--optimizer"),
        (("--optimizer", "builtins:list"), "torch optimiser"),
        (("--loss", "torch.nn.functional:cross_entropy"), "reduction='none'"),
        (("--optimizer", "torch.optim:AdamW", "--method", "trees"), "trains none"),
    ],
)
def test_mistakes_are_named(train, flags, words):
    train(*flags).refused(words)


@pytest.mark.parametrize("method", ["erm", "irm", "eerm", "inl"])
def test_threads_change_no_result(toy, tmp_path, monkeypatch, method):
    monkeypatch.setattr("inl_scale.training.threaded.FEWEST_EDGES", 1)
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_NODES", 8)
    monkeypatch.setattr("inl_scale.invariance.edge_draws.WHOLE_GRAPH_ENTRIES", 0)
    before = torch.get_num_threads()
    for count in (1, 3):
        settings = SMALL | {"backbone": "sage", "hidden": 32, "dropout": 0.3, "penalty_every": 2}
        inl_scale.train(toy, tmp_path / str(count), method=method, epochs=2, cpus_per_worker=count, **settings)
    assert_same_run(tmp_path / "1", tmp_path / "3")
    assert torch.get_num_threads() == before
