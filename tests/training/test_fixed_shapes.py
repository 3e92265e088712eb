"""The fixed-shape step, on a CPU: against the dense oracle, and against the kernels' step on the same sample."""

import pytest
import torch

from harness.trainers import trainer_for
from inl_scale.ops import layers, sparse
from inl_scale.training.fixed_shapes import FixedShapeExecutor
from tests.graphs import toy_store
from tests.training.test_mathematics import Case, close


@pytest.fixture
def stacked(monkeypatch):
    monkeypatch.setattr("inl_scale.loader.padded._ROUNDED_TO", 4)
    return lambda: monkeypatch.setattr("inl_scale.training.setup.takes_fixed_shapes", lambda *_: True)


@pytest.mark.parametrize("graph", ["plain", "weighted", "directed"])
@pytest.mark.parametrize("backbone", ["gcn", "sage", "residual"])
def test_equation_8_and_its_gradient(tmp_path, stacked, backbone, graph):
    stacked()
    case = Case(
        tmp_path, graph, method="inl", backbone=backbone, environment_source="known", penalty=0.7, fanout=(40, 40)
    )
    assert isinstance(case.trainer.executor, FixedShapeExecutor)
    case.check_step()


def steps_of(store, **settings):
    common = {"method": "inl", "dtype": "float64", "dropout": 0, "fanout": (4, 2), "batch_size": 20, "micro_batch": 5}
    trainer = trainer_for(store, **common | {"hidden": 8, "penalty_every": 2} | settings)
    trainer.refresh(1)
    return list(trainer.train(trainer.plan(1), 0)), trainer.model.state_dict()


@pytest.mark.parametrize(
    "settings",
    [{"method": name} for name in ("erm", "vrex", "groupdro", "gil")]
    + [{"class_weight": "balanced"}, {"neighbour_labels": True, "mask_network": "own"}]
    + [{"backbone": "edge-gated", "fanout": (4, 3, 2)}, {"layers": 1}],
)
def test_it_draws_the_kernels_sample_and_takes_their_steps(tmp_path, stacked, settings):
    store = toy_store(tmp_path / "store", edge_features=True)
    expected = steps_of(store, **settings)
    stacked()
    close(steps_of(store, **settings), expected)


def test_micro_batches_that_do_not_fit_at_once_take_the_same_steps(toy, stacked, monkeypatch):
    stacked()
    expected = steps_of(toy, dropout=0.2)
    monkeypatch.setattr("inl_scale.training.fixed_shapes.room_for_a_step", lambda device: 0)
    close(steps_of(toy, dropout=0.2), expected)


def test_dropout_follows_the_micro_batch_and_has_its_rate():
    def dropped(key):
        with sparse.plain_operations(), layers.seeded_dropout(key):
            return torch.stack([layers.activate_(torch.ones(300, 64), 0.3) for _ in range(2)])

    keys = torch.tensor([5, 6, -7], dtype=torch.int32)
    kept = torch.vmap(dropped)(keys)
    assert torch.equal(kept[2], torch.vmap(dropped)(keys[2:])[0]) and kept.mean() == pytest.approx(1, abs=0.01)
    assert (kept.flatten(0, 1).flatten(1).corrcoef() - torch.eye(6)).abs().max() < 0.03


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_compiled_step_is_the_same(toy, stacked, monkeypatch, backend):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda traced, **_: compile_(traced, dynamic=False, backend=backend))
    settings = {"backbone": "sage", "dropout": 0.2, "penalty": 1, "environment_source": "random", "batch_size": 27}
    compiled = steps_of(toy, compile=True, **settings)
    stacked()
    close(compiled, steps_of(toy, **settings))
