"""Exact inference for a user's own loop. It needs only torch, PyG, NumPy and Numba."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.invariance.masks import Masked
from inl_scale.invariance.messages import masked_messages
from inl_scale.loader.neighbor_loader import NeighborLoader
from inl_scale.models.trimming import CHUNK_EDGES, Hops, Trimming, probe_trimming, trimmed
from inl_scale.ops.layers import numpy_products
from inl_scale.utils.console import notice

if TYPE_CHECKING:
    from os import PathLike

    from torch_geometric.data import Data


def _edge_arguments(module: nn.Module, batch: Any) -> dict[str, Tensor]:
    """Return the edges' attributes that the module names. PyG's stock models name both, and say which they use."""
    named = inspect.signature(module.forward).parameters
    names = [name for name in ("edge_attr", "edge_weight") if name in named and batch.get(name) is not None]
    return {name: batch[name] for name in names if getattr(module, f"supports_{name}", True)}


def _probed(module: nn.Module, example: Any, device: torch.device) -> Trimming:
    def rows_like(values: Tensor, count: int) -> Tensor:
        if not values.is_floating_point():
            return values.new_zeros(count, *values.shape[1:]).to(device)
        generator = torch.Generator().manual_seed(count)
        return (0.5 + torch.rand(count, *values.shape[1:], generator=generator)).to(device, values.dtype)

    def run(edge_index: Tensor, nodes: int) -> Tensor:
        arguments = _edge_arguments(module, example)
        own = {name: rows_like(values, edge_index.shape[1]) for name, values in arguments.items()}
        return module(rows_like(example.x, nodes), edge_index, **own)

    return probe_trimming(module, run, device)


def _whole_graph(loader: NeighborLoader) -> Any:
    """Return every node with all its edges, as one batch."""
    return loader.with_fanout([-1]).batch_around(torch.arange(loader.data.num_nodes))


@torch.no_grad()
def infer(model: nn.Module, data: Data | str | PathLike[str], input_nodes: Tensor | str | None = None) -> Tensor:
    """Compute a PyG model's exact outputs layer by layer, on a graph that is too large for one batch.

    Each convolution takes a chunk of nodes at a time, and only the nodes that `input_nodes` depend on. If a probe
    shows that this would change the result, as for `GCNConv`, the model gets the whole graph, and a notice says why.

    Args:
        model: A stock or `Masked` model that is called as `model(x, edge_index)`. It also gets `edge_attr` and
            `edge_weight` if it names them. It may be wrapped in DDP.
        data: A PyG `Data`, or the path of a store.
        input_nodes: A mask or the indices of the nodes to compute; for a store, the name of a split. By default, all.

    Returns:
        A row for each input node, in their order, on the model's device.

    Example:
        >>> inl_scale.infer(masked, data, data.val_mask).shape
        torch.Size([100, 3])
    """
    model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
    module = model.model if isinstance(model, Masked) else model
    device = next(model.parameters()).device
    loader = NeighborLoader(data, [-1], input_nodes, seed=0)
    seeds, order = loader.input_data.node.long().unique(return_inverse=True)
    with ExitStack() as undo:
        for layer in model.modules():
            undo.callback(setattr, layer, "training", layer.training)
        model.eval()
        undo.enter_context(numpy_products())
        trimming = _probed(module, loader.with_fanout([0]).batch_around(seeds[:1]), device)
        if trimming.fault:
            notice(f"infer calls the model on the whole graph, since {trimming.fault}.")
        batch = (
            _whole_graph(loader) if trimming.fault else loader.with_fanout([-1] * trimming.calls).batch_around(seeds)
        )
        x, edge_index = batch.x.to(device), batch.edge_index.to(device)
        arguments = {name: values.to(device) for name, values in _edge_arguments(module, batch).items()}
        if trimming.fault:
            undo.enter_context(masked_messages(model if module is model else nn.Identity(), None))
            return model(x, edge_index, **arguments)[seeds[order].to(device)]
        hops = Hops(
            edge_index, np.cumsum(batch.num_sampled_nodes).tolist(), np.cumsum([*batch.num_sampled_edges, 0]).tolist()
        )
        if isinstance(model, Masked):
            hops.mask = model.edge_mask(x, edge_index)
            hops.weighted_means = model.likeness is not None
            x = model.masked_features(x)
        with trimmed(module, hops, trimming.calls, CHUNK_EDGES * (1 if device.type == "cpu" else 16)):
            return module(x, edge_index, **arguments)[order.to(device)]
