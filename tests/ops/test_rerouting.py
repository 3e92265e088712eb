import pytest
import torch
from torch import nn

from inl_scale.ops.layers import numpy_products
from inl_scale.ops.rerouting import Rerouting


def test_a_linear_layer_has_torchs_values_and_second_derivatives():
    torch.manual_seed(0)
    layer, x = nn.Linear(128, 128), torch.randn(2048, 128)

    def derivatives():
        out = layer(x)
        (first,) = torch.autograd.grad(out.tanh().square().mean(), layer.weight, create_graph=True)
        return out, first, *torch.autograd.grad(first.square().sum(), list(layer.parameters()))

    with numpy_products(), Rerouting():
        found = derivatives()
    assert "WideProduct" in found[0].grad_fn.next_functions[0][0].name()
    torch.testing.assert_close(found, derivatives())


def test_dropout_drops_its_share_of_either_sign_and_only_in_training():
    torch.manual_seed(0)
    layer, x = nn.Dropout(0.3), torch.randn(2048, 128, requires_grad=True)
    with Rerouting():
        out, again, in_evaluation = layer(x), layer(x), layer.eval()(x)
    is_kept = out != 0
    assert is_kept[x < 0].float().mean() == pytest.approx(0.7, abs=0.01)
    torch.testing.assert_close(out, x * is_kept / 0.7)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], is_kept / 0.7)
    assert not torch.equal(out, again) and torch.equal(in_evaluation, x)
