"""How often INL's penalty is taken, and how its weight is found."""

import numpy as np
import pytest
import torch

import inl_scale
from tests.graphs import assert_same_run, history, toy_store
from tests.training.test_mathematics import Case, close

SMALL = {"backbone": "gcn", "fanout": (3, 2), "batch_size": 20, "cluster_steps": 2, "quiet": True, "patience": 0}


def test_a_cycle_of_steps_has_the_exact_gradient_and_share(tmp_path):
    def cycle(every, penalty):
        case = Case(tmp_path, method="inl", environment_source="known", penalty=penalty, penalty_every=every)
        (step,) = case.trainer.plan(1)
        parts = next(case.trainer.loader.by_environment([step]))
        found = []
        for number in range(every):
            case.model.zero_grad()
            found.append((case.trainer.backward(parts, number), case.gradient()))
        return [torch.stack(each) for each in zip(*found)]

    (_, risk), (exact_figures, exact), (figures, gradients) = cycle(1, 0), cycle(1, 2), cycle(3, 2)
    close(gradients.mean(dim=0), exact[0])
    close(gradients[1:], risk.expand(2, -1))
    close(figures[0, 2], (exact - risk).norm() / risk.norm())
    close(figures[0, 1:], exact_figures[0, 1:])


@pytest.mark.parametrize("graph", [{}, {"multilabel": True, "classes": 12}])
def test_lambda_finds_its_share_whatever_the_labels_and_a_given_one_stays(tmp_path, graph):
    store = toy_store(tmp_path / "store", **graph)
    lines = history(inl_scale.train(store, tmp_path / "found", penalty_share=0.3, epochs=30, **SMALL).path)
    assert lines[0]["penalty_share"] < 0.1 and 0.2 < np.median([line["penalty_share"] for line in lines[-10:]]) < 0.45
    (line,) = history(inl_scale.train(store, tmp_path / "given", penalty=0.5, epochs=1, **SMALL).path)
    assert "lambda" not in line and line["penalty_share"] > 0


def test_a_resumed_run_keeps_the_rhythm_and_the_weight(toy, tmp_path):
    inl_scale.train(toy, tmp_path / "whole", epochs=4, penalty_every=2, **SMALL)
    inl_scale.train(toy, tmp_path / "parts", epochs=1, penalty_every=2, **SMALL)
    inl_scale.train(toy, tmp_path / "parts", epochs=4, resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "parts", 0)
