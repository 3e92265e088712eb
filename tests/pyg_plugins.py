"""A user's PyG convolutions."""

import torch
from torch_geometric.nn import GATv2Conv, GraphConv, PNAConv

import inl_scale

DEGREES = torch.tensor([0, 3, 5, 8, 4, 2])

inl_scale.register("gatv2", GATv2Conv)
inl_scale.register("graphconv", GraphConv)
inl_scale.register("pna", lambda inputs, outputs: PNAConv(inputs, outputs, ["mean", "max"], ["identity"], DEGREES))
