"""The fused first layer gives what the plain operations give, in every derivative."""

import pytest
import torch

import inl_scale
from inl_scale.ops import thin_layer
from inl_scale.ops.layers import activate_
from inl_scale.ops.sparse import Pattern
from tests.graphs import assert_same_run, toy_store


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(("entries", "width"), [(1, 32), (16, 64), (45, 96), (70, 512)])
@pytest.mark.parametrize("operation", ["spmm", "sddmm"])
def test_three_orders_of_derivatives_match_dense_matrices(operation, entries, width, dropout, dtype):
    torch.manual_seed(entries)
    pattern = Pattern(torch.randint(5, (entries,)), torch.randint(33, (entries,)), (6, 33))
    constants = torch.randn(33, 2, dtype=dtype)
    first = (entries,) if operation == "spmm" else (6, width)
    leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in (first, (33, 3), (5, width))]

    def fused(weight, inputs, matrix):
        return getattr(thin_layer.ThinLayer(inputs, constants, matrix, dropout), operation)(pattern, weight)

    def dense(weight, inputs, matrix):
        h = activate_(torch.cat([inputs, constants], dim=1) @ matrix, dropout)
        if operation == "sddmm":
            return (weight @ h.T)[pattern.row, pattern.col]
        adjacency = torch.zeros(6, 33, dtype=dtype).index_put((pattern.row, pattern.col), weight, accumulate=True)
        return adjacency @ h

    def derivatives(layer):
        torch.manual_seed(0)
        found = [[layer(*leaves)]]
        for _ in range(3):
            value = sum((each / (1 + each.detach().abs().max())).sin().sum() for each in found[-1])
            found.append(torch.autograd.grad(value, leaves, create_graph=True))
        return found

    tolerance = 1e-10 if dtype == torch.float64 else 1e-3
    torch.testing.assert_close(derivatives(fused), derivatives(dense), atol=tolerance, rtol=tolerance)


def test_a_value_that_is_not_a_number_is_passed_on():
    layer = thin_layer.ThinLayer(torch.full((1, 1), torch.nan), torch.ones(1, 1), torch.ones(2, 32), 0)
    assert layer.spmm(Pattern(torch.tensor([0]), torch.tensor([0]), (1, 1)), torch.ones(1)).isnan().all()


@pytest.mark.parametrize("method", ["erm", "inl", "eerm", "gil"])
@pytest.mark.parametrize(("backbone", "layers"), [("sage", 2), ("sage", 3), ("gcn", 2)])
def test_training_gives_the_weights_of_the_unfused_layers(tmp_path, monkeypatch, backbone, layers, method):
    store, calls = toy_store(tmp_path / "store", features=3, weighted=True), []
    settings = {"backbone": backbone, "layers": layers, "fanout": (3, 2, 2), "method": method, "epochs": 2}
    settings |= {"dtype": "float64", "cluster_steps": 1, "penalty": 1, "device": "cpu", "quiet": True}
    product = thin_layer.ThinLayer._derivative
    monkeypatch.setattr(
        thin_layer.ThinLayer, "_derivative", lambda *arguments: calls.append(name) or product(*arguments)
    )
    for name, most in (("fused", 100), ("plain", 0)):
        monkeypatch.setattr(thin_layer, "MOST_INPUTS", most)
        inl_scale.train(store, tmp_path / name, **settings)
    assert set(calls) == {"fused"}
    assert_same_run(tmp_path / "fused", tmp_path / "plain")
