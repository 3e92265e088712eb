"""The compiled loops and the fast products, against torch."""

import numpy as np
import pytest
import torch

import inl_scale
from inl_scale.ops import kernels, layers
from inl_scale.ops.sparse import Pattern, spmm
from tests.graphs import toy_store


def test_every_float16_is_read_as_numpy_reads_it():
    halves = np.arange(2**16, dtype=np.uint16).reshape(-1, 64)
    out = np.empty(halves.shape, np.float32)
    scaling = np.tile(np.array([[0], [1], [-np.inf], [np.inf]], np.float32), 64)
    kernels.take_scaled(halves, np.arange(len(halves)), scaling, out)
    np.testing.assert_array_equal(out, np.nan_to_num(halves.view(np.float16), posinf=np.inf, neginf=-np.inf))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 11, 32, 107])
@torch.no_grad()
def test_some_columns_of_a_table_are_gathered_in_place(width, dtype):
    torch.manual_seed(0)
    x = torch.randn(20, width + 5).to(dtype)[:, 3 : 3 + width]
    pattern = Pattern(torch.randint(6, (50,)).sort().values, torch.randint(20, (50,)), (7, 20))
    weight = torch.rand(50)
    torch.testing.assert_close(spmm(pattern, weight, x), pattern.plain_product(weight, x.float()))


@pytest.mark.parametrize(("is_narrow", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_wide_products_have_torchs_second_derivatives(monkeypatch, is_narrow, tolerance):
    monkeypatch.setattr(layers, "FEWEST_PRODUCTS", 1)
    monkeypatch.setattr(layers, "has_bfloat16", lambda: True)
    torch.manual_seed(0)
    inputs = [(torch.randn(size) / 8).requires_grad_() for size in ((70, 64), (64, 65))]

    def second_derivative(output):
        first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        return torch.cat(
            [each.flatten() for each in torch.autograd.grad(sum(each.square().sum() for each in first), inputs)]
        )

    with layers.numpy_products(), layers.bfloat16_products(is_narrow):
        ours = layers.product(*inputs)
    expected = second_derivative(inputs[0] @ inputs[1])
    assert "WideProduct" in type(ours.grad_fn).__name__
    assert (second_derivative(ours) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("backbone", ["ensemble", "sage", "gcn", "residual"])
def test_predictions_in_bfloat16_differ_a_little(tmp_path, backbone):
    store = toy_store(tmp_path / "store", features=70)
    run = inl_scale.train(store, tmp_path / "run", backbone=backbone, hidden=64, epochs=1, quiet=True)
    full, short = (run.model.predict(store, precision=each)["p_c0"].to_numpy() for each in ("full", "bfloat16"))
    assert 0 < np.abs(full - short).max() < 0.05
