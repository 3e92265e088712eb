"""Weighing the messages of any PyG model's edges.

PyG's own `set_masks` goes by position, so it weighs the wrong edges once a layer adds self-loops or drops edges, and
its hooks are skipped under `torch.export`. Here each layer's weights follow the edges that it really propagates over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from inl_scale.ops.sparse import Pattern, spmm, uses_kernels, widened
from inl_scale.utils.errors import InputError

EdgeWeights = Callable[[Tensor], Tensor]  # from an `edge_index` to a weight for each of its edges


_GETS_A_MATRIX = "passes messages over a sparse matrix, which no mask can weigh: give it edge_index"


def _is_an_edge_index(edges: Any) -> bool:
    return isinstance(edges, Tensor) and edges.layout == torch.strided


def message_layers(model: nn.Module) -> dict[str, nn.Module]:
    from torch_geometric.nn import MessagePassing  # slow to import

    return {name: layer for name, layer in model.named_modules() if isinstance(layer, MessagePassing)}


def layer_name(path: str, layer: nn.Module) -> str:
    """Return a name such as 'convs.0' (SAGEConv)."""
    return f"'{path}' ({type(layer).__name__})" if path else type(layer).__name__


def by_position(mask: Tensor, given: Tensor, has_loops: bool = False) -> EdgeWeights:
    """Return the weights for layers that keep the order of the `given` edges. A self-loop that a layer adds gets 1."""

    def weights(edge_index: Tensor) -> Tensor:
        if edge_index is given:
            return mask
        is_given = edge_index[0] != edge_index[1]
        return nn.functional.pad(mask[given[0] != given[1]] if has_loops else mask, (1, 0), value=1).index_select(
            0, is_given.cumsum(0) * is_given
        )

    return weights


def _takes_the_mean(layer: Any) -> bool:
    from torch_geometric.nn import MeanAggregation, MessagePassing

    return type(layer).aggregate is MessagePassing.aggregate and type(layer.aggr_module) is MeanAggregation


def is_a_sparse_product(layer: Any) -> bool:
    """Return whether a layer's messages are its sources' rows, perhaps weighted, which it sums or averages."""
    from torch_geometric import nn as pyg

    plain = (pyg.MessagePassing, pyg.SAGEConv, pyg.GINConv, pyg.GraphConv, pyg.GCNConv, pyg.GCN2Conv, pyg.SGConv)
    kind = type(layer)
    return (
        any(kind.message is each.message for each in (*plain, pyg.APPNP, pyg.TAGConv, pyg.LGConv))
        and (kind.aggregate, kind.update) == (pyg.MessagePassing.aggregate, pyg.MessagePassing.update)
        and type(layer.aggr_module) in (pyg.SumAggregation, pyg.MeanAggregation)
        and layer.flow == "source_to_target"
        and not (layer._propagate_forward_pre_hooks or layer._propagate_forward_hooks or layer.explain)
    )


def _as_sparse_product(
    layer: Any, otherwise: Callable[..., Any], weights_of: EdgeWeights | None, weighted_means: bool
) -> Callable[..., Any]:
    """Return a `propagate` that holds no message for each edge, and has exact second derivatives all the same."""

    def propagate(edge_index: Any, size: Any = None, **inputs: Any) -> Any:
        x = inputs.get("x")
        sources, targets = x if isinstance(x, tuple) else (x, x)
        fits = isinstance(sources, Tensor) and sources.ndim == 2 and sources.layout == torch.strided
        if not (fits and _is_an_edge_index(edge_index) and edge_index.numel() and uses_kernels(sources)):
            return otherwise(edge_index, size=size, **inputs)
        count = (size and size[1]) or len(sources if targets is None else targets)
        col, row = edge_index.as_subclass(Tensor).long()
        if edge_index.min() < 0 or col.max() >= len(sources) or row.max() >= count:
            raise IndexError(f"edge_index names nodes outside the {len(sources)} rows of x")
        pattern = Pattern(row, col, (count, len(sources)), may_repeat=True)
        ones = widened(sources[:0]).new_ones(len(row))
        mask = ones if weights_of is None else weights_of(edge_index).to(ones.dtype)
        weight = mask if inputs.get("edge_weight") is None else mask * inputs["edge_weight"].flatten().to(ones.dtype)
        if _takes_the_mean(layer):
            weight = weight / pattern.row_sums(mask if weighted_means else ones).clamp(min=1).index_select(0, row)
        return spmm(pattern, weight, sources)

    return propagate


def _weighed_methods(path: str, layer: Any, weights_of: EdgeWeights, weighted_means: bool) -> dict[str, Any]:
    propagate, message = layer.propagate, layer.message
    weights = None

    def times(messages: Tensor, factors: Tensor) -> Tensor:
        shape = [1] * messages.ndim
        shape[layer.node_dim] = -1
        return messages * factors.view(shape)

    def propagate_weighed(edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal weights
        if not _is_an_edge_index(edge_index):
            raise InputError(f"{layer_name(path, layer)} {_GETS_A_MATRIX}")
        weights = weights_of(edge_index)
        return propagate(edge_index, *args, **kwargs)

    def message_weighed(*args: Any, **kwargs: Any) -> Tensor:
        assert weights is not None
        return times(message(*args, **kwargs), weights)

    def weighted_mean(inputs: Tensor, index: Tensor, ptr: Tensor | None = None, dim_size: int | None = None) -> Tensor:
        from torch_geometric.utils import scatter

        assert weights is not None
        degree = scatter(weights, index, dim_size=dim_size)
        return times(scatter(inputs, index, layer.node_dim, dim_size), 1 / degree.clamp(min=1))

    methods = {"propagate": propagate_weighed, "message": message_weighed, "fuse": False}
    return methods | {"aggregate": weighted_mean} if weighted_means and _takes_the_mean(layer) else methods


@contextmanager
def masked_messages(
    model: nn.Module, weights_of: EdgeWeights | None, weighted_means: bool = False, fuses: bool = True
) -> Iterator[None]:
    """Meanwhile, every `MessagePassing` layer of `model` multiplies each edge's message by its weight, if it has one.

    With `weighted_means`, a layer that averages divides by the sum of the weights, taken as at least 1. Otherwise a
    dropped edge still counts, and the size of a node's mean tells how many were dropped.
    With `fuses`, a layer that is a sparse product runs as one.
    """
    with ExitStack() as undo:
        for path, layer in message_layers(model).items():
            methods = {} if weights_of is None else _weighed_methods(path, layer, weights_of, weighted_means)
            if fuses and not torch.compiler.is_compiling() and is_a_sparse_product(layer):
                otherwise = methods.get("propagate", layer.propagate)
                methods["propagate"] = _as_sparse_product(layer, otherwise, weights_of, weighted_means)
            for name, value in methods.items():
                undo.enter_context(patch.object(layer, name, value))
        yield


def refuse_cached_layers(model: nn.Module) -> None:
    for path, layer in model.named_modules():
        if getattr(layer, "cached", False) is True:
            raise InputError(f"{layer_name(path, layer)} would use its first batch's edges for all: set cached=False")


def are_among(edges: Tensor, given: Tensor) -> bool:
    """Return whether each edge is a self-loop, or one of the `given` edges in either direction."""
    keys = [
        ends.amin(dim=0).long() << 32 | ends.amax(dim=0)
        for ends in (each.as_subclass(Tensor) for each in (edges, given))
    ]
    return bool((torch.isin(*keys) | (edges[0] == edges[1])).all())


def are_in_order(edges: Tensor, given: Tensor) -> bool:
    """Return whether `edges` are the `given` ones in their order, in either direction, apart from self-loops."""
    own = edges[:, edges[0] != edges[1]]
    return torch.equal(own, given) or torch.equal(own.flip(0), given)


def why_unmaskable(model: nn.Module, run: Callable[[], Any], fits: Callable[[Tensor], bool]) -> str | None:
    """Tries `run`, forwards and backwards, and leaves `model` as it was. `fits` judges the edges that a layer gets."""
    faults = []
    may_be_repeated = []  # by a checkpoint, whose second run comes after the masks are taken off
    is_forward = True

    def watched(name: str, propagate: Callable[..., Any], edges: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_forward or not torch.is_grad_enabled():
            may_be_repeated.append(name)
        if not _is_an_edge_index(edges):
            faults.append(f"{name} {_GETS_A_MATRIX}")
        elif not fits(edges):
            wrong = "gets other edges than the model does, so a mask would weigh the wrong ones"
            faults.append(f"{name} {wrong}: hand it edge_index as it is")
        return propagate(edges, *args, **kwargs)

    buffers = [(each, each.clone()) for each in model.buffers() if not nn.parameter.is_lazy(each)]
    on_gpus = {each.device for each in model.parameters() if each.is_cuda}
    with ExitStack() as undo, torch.random.fork_rng(list(on_gpus)):
        for path, layer in message_layers(model).items():
            propagate: Any = layer.propagate
            undo.enter_context(patch.object(layer, "propagate", partial(watched, layer_name(path, layer), propagate)))
        output = run()
        output = output[0] if isinstance(output, tuple | list) else output
        is_forward = False
        frozen = len(may_be_repeated)
        try:
            if learned := [
                each
                for each in model.parameters()
                if each.requires_grad and isinstance(output, Tensor) and output.requires_grad
            ]:
                torch.autograd.grad(output.sum(), learned, allow_unused=True)
            del may_be_repeated[:frozen]
        except RuntimeError:  # a reentrant checkpoint, which ran with no gradient, allows no `grad`
            pass
    for buffer, before in buffers:
        buffer.data.copy_(before)
    faults += [
        f"{name} is checkpointed, so its backward pass would lack the mask: turn that off" for name in may_be_repeated
    ]
    return faults[0] if faults else None
