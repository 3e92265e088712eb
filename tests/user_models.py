"""Networks as users write them."""

import torch
from torch import nn
from torch_geometric.nn import GCN, GIN, GCNConv, GINEConv, GraphSAGE, SAGEConv, to_hetero
from torch_geometric.utils import sort_edge_index


def sage(in_channels, out_channels):
    return GraphSAGE(in_channels, 8, 2, out_channels, norm="batch_norm", dropout=0.1)


def gcn(inputs, outputs):
    return GCN(-1, 8, 2, outputs)


def gin(inputs, outputs):
    return GIN(inputs, 8, 2, outputs)


def cached(inputs, outputs):
    return GCNConv(inputs, outputs, cached=True)


class WithEdges(nn.Module):
    """It also has batch normalisation over edges, and a layer that is never used."""

    def __init__(self, in_channels, out_channels, edge_dim):
        super().__init__()
        self.edge_norm = nn.BatchNorm1d(edge_dim, momentum=None)
        self.first = GINEConv(nn.Linear(in_channels, 8), edge_dim=edge_dim, aggr="mean")
        self.norm = nn.BatchNorm1d(8)
        self.second = SAGEConv(8, out_channels)
        self.spare = nn.Linear(3, 3)

    def forward(self, x, edge_index, edge_attr):
        return self.second(self.norm(self.first(x, edge_index, self.edge_norm(edge_attr))).relu(), edge_index)


class SparseProduct(nn.Module):
    def forward(self, x, edge_index):
        weight = (x[edge_index[0]] * x[edge_index[1]]).sum(dim=1).sigmoid()
        return torch.sparse.mm(torch.sparse_coo_tensor(edge_index, weight, (len(x), len(x)), check_invariants=True), x)


class FalseSecondDerivative(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.spread = SparseProduct()

    def forward(self, x, edge_index):
        return self.spread(self.linear(x), edge_index)


class Reordering(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = SAGEConv(inputs, outputs)

    def forward(self, x, edge_index):
        return self.conv(x, sort_edge_index(edge_index))


def hetero(in_channels, out_channels, metadata):
    return to_hetero(GraphSAGE(in_channels, 8, 2, out_channels), metadata)
