"""A view, behind the two interfaces through which PyG's loaders read a graph that they do not hold."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric.data import EdgeAttr, FeatureStore, GraphStore, TensorAttr
from torch_geometric.data.graph_store import EdgeLayout

from inl_scale.graph.view import View
from inl_scale.ops.rows import Rows


def _read_only(*_: Any) -> NoReturn:
    raise TypeError("a view is read-only")


class ViewFeatures(FeatureStore):
    """One attribute, `x`: the model's inputs."""

    _put_tensor = _remove_tensor = _read_only

    def __init__(self, view: View) -> None:
        super().__init__()
        self.graph = view

    def _get_tensor(self, attr: TensorAttr) -> Rows:
        return self.graph.features(self.graph.all_nodes() if attr.index is None else attr.index)

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, int]:
        return self.graph.num_nodes, self.graph.schema.width

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [TensorAttr(group_name=None, attr_name="x")]


class ViewEdges(GraphStore):
    """The visible edges, by target. Our own samplers read the view itself, and spare this copy."""

    _put_edge_index = _remove_edge_index = _read_only

    def __init__(self, view: View) -> None:
        super().__init__()
        self.graph = view

    def _get_edge_index(self, edge_attr: EdgeAttr) -> tuple[Tensor, Tensor]:
        view = self.graph
        sources = torch.cat([view.incoming(chunk)[1] for chunk in view.chunks(view.all_nodes())])
        return sources, torch.cat([view.indptr.new_zeros(1), view.degree.cumsum(0)])

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        return [EdgeAttr(None, EdgeLayout.CSC, size=(self.graph.num_nodes, self.graph.num_nodes))]
