"""Two stock PyG networks, trained with INL on a graph whose edges have features.

python examples/own_model.py DATA OUT [EPOCHS]
"""

import sys
from pathlib import Path

from torch import nn
from torch_geometric.nn import DeepGCNLayer, GENConv, GraphSAGE

import inl_scale


def sage(in_channels, out_channels):
    return GraphSAGE(in_channels, 64, 2, out_channels, norm="batch_norm", dropout=0.2)


class DeeperGCN(nn.Module):
    def __init__(self, in_channels, out_channels, edge_dim, hidden=32):
        super().__init__()
        self.nodes = nn.Linear(in_channels, hidden)
        self.edges = nn.Linear(edge_dim, hidden)
        convolutions = [GENConv(hidden, hidden, learn_t=True, norm="layer") for _ in range(2)]
        self.layers = nn.ModuleList(DeepGCNLayer(each, nn.LayerNorm(hidden), nn.ReLU()) for each in convolutions)
        self.head = nn.Linear(hidden, out_channels)

    def forward(self, x, edge_index, edge_attr):
        x = self.nodes(x)
        edge_attr = self.edges(edge_attr)
        for layer in self.layers:
            x = layer(x, edge_index, edge_attr)
        return self.head(x.relu())


if __name__ == "__main__":
    data, out, epochs = [*sys.argv[1:], 100][:3]
    for network in (sage, DeeperGCN):
        folder = Path(out) / network.__name__
        run = inl_scale.train(data, folder, model=network, method="inl", fanout=[10, 5], epochs=epochs, quiet=True)
        print(network.__name__, {split: round(score, 3) for split, score in run.scores.items()})
