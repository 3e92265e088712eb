"""A PyG graph in, an nn.Module out, with a backbone of your own: python examples/python_api.py [FOLDER]"""

import sys
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

import inl_scale


class Residual(inl_scale.Backbone):
    """h <- h + tanh(mean of the neighbours' h, times W)"""

    def __init__(self, shape):
        super().__init__(shape)
        self.entry = torch.nn.Parameter(torch.randn(shape.features, shape.hidden) / shape.features**0.5)
        self.mix = torch.nn.ModuleList(torch.nn.Linear(shape.hidden, shape.hidden) for _ in range(shape.layers))

    def start(self, x, fold):
        return (x @ fold(self.entry),)  # `fold` applies the feature mask; x may be sparse

    def step(self, layer, block, state, fold):
        (h,) = state
        return (block.own(h) + self.mix[layer](block.mean(h)).tanh(),)  # `block` applies the edge mask


inl_scale.register("residual", Residual)

torch.manual_seed(0)
y = torch.arange(3).repeat_interleave(200)
part = torch.rand(600)
data = Data(
    x=torch.randn(600, 16) + 0.5 * torch.randn(3, 16)[y],
    edge_index=stochastic_blockmodel_graph([200] * 3, 0.004 + 0.03 * torch.eye(3)),
    y=y,
    train_mask=part < 0.6,
    val_mask=(part >= 0.6) & (part < 0.8),
    test_mask=part >= 0.8,
)

out = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/python-example")
run = inl_scale.train(data, out, resume=True, method="inl", backbone="residual", epochs=10)
logits = run.model(data.x, data.edge_index)
print(f"test accuracy {(logits.argmax(dim=1) == y)[data.test_mask].float().mean():.4f}, as in {run.scores}")
