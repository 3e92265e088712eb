"""A user's PyG network at the speed of hand-trimmed code, with its source unchanged.

Nodes are ordered by their distance from the seeds, and edges by their target. Each convolution is called on a pair of
(sources, targets), and so computes only the rows that the next one reads. In prediction it takes its targets a chunk
at a time, which makes one call of the network an exact layer-wise inference.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from itertools import count, pairwise
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.invariance.messages import by_position, is_a_sparse_product, masked_messages, message_layers
from inl_scale.ops.rerouting import Rerouting

FAILURES = (RuntimeError, TypeError, ValueError, AssertionError, AttributeError, LookupError, NotImplementedError)
CHUNK_EDGES = 1 << 16  # with each target counted as 16
Run = Callable[[Tensor, int], Tensor]  # calls a network on an `edge_index` among so many nodes


@dataclass
class Hops:
    """A graph in the order of a sample."""

    edge_index: Tensor
    nodes_within: Sequence[int]  # [h]: the number of nodes at most h hops from a seed
    edges_within: Sequence[int]  # [h]: the number of edges into those
    mask: Tensor | None = None
    weighted_means: bool = False


def _convolutions(module: nn.Module) -> list[nn.Module]:
    layers = list(message_layers(module).values())
    inner = {part for layer in layers for part in layer.modules() if part is not layer}
    return [layer for layer in layers if layer not in inner]


@contextmanager
def _convolutions_through(module: nn.Module, call: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, `call(layer, forward, ...)` takes the place of each convolution's `forward(...)`."""
    with ExitStack() as undo:
        for layer in _convolutions(module):
            # It keeps the signature, by which callers tell whether a layer takes weights.
            replacement = update_wrapper(partial(call, layer, layer.forward), layer.forward)
            undo.enter_context(patch.object(layer, "forward", replacement))
        yield


def _chunk_ends(hops: Hops, targets: int, edges: int, most: int) -> tuple[list[int], list[int]]:
    """Return where each chunk of the first `targets` ends, and where its edges do."""
    ends = torch.searchsorted(hops.edge_index[1, :edges].contiguous(), torch.arange(targets + 1).to(hops.edge_index))
    edge_ends = ends.cpu().numpy()
    chunk = (edge_ends[:-1] + 16 * np.arange(targets)) // most
    node_ends = np.r_[0, np.flatnonzero(np.diff(chunk)) + 1, targets]
    return node_ends.tolist(), edge_ends[node_ends].tolist()


def _on_rows(
    layer: nn.Module, convolve: Callable[..., Tensor], x: Tensor, hops: Hops, rows: slice, edges: slice, is_chunk: bool
) -> Tensor:
    """Return a layer's output for a range of targets, whose edges are a range too."""
    edge_index = hops.edge_index[:, edges]
    targets = x[rows]
    if is_chunk:
        source = edge_index[0]
        if not is_a_sparse_product(layer) or getattr(layer, "project", False):  # it would transform every row of x
            is_target = (source >= rows.start) & (source < rows.stop)
            others, places = source.masked_fill(is_target, rows.start).unique(return_inverse=True)
            source = torch.where(is_target, source - rows.start, places + len(targets))
            x = torch.cat([targets, x.index_select(0, others)])
        edge_index = torch.stack([source, edge_index[1] - rows.start])
    weights = None if hops.mask is None else by_position(hops.mask[edges], edge_index, has_loops=is_chunk)
    with masked_messages(layer, weights, hops.weighted_means):
        return convolve((x, targets), edge_index, edges)


@contextmanager
def trimmed(module: nn.Module, hops: Hops, calls: int, chunk_edges: int | None = None) -> Iterator[None]:
    """Meanwhile, each of the module's `calls` of a convolution computes only the rows that the seeds depend on."""
    left = count(calls - 1, -1)
    total = hops.edge_index.shape[1]

    def call(
        layer: nn.Module, forward: Callable[..., Tensor], x: Any, edge_index: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        if edge_index is not hops.edge_index or not isinstance(x, Tensor):
            raise TypeError(f"{type(layer).__name__} is not called on a matrix and the edge_index that was given")

        def convolve(pair: tuple[Tensor, Tensor], own_edges: Tensor, edges: slice) -> Tensor:
            def cut(value: Any) -> Any:
                return value[edges] if isinstance(value, Tensor) and value.ndim and len(value) == total else value

            return forward(pair, own_edges, *map(cut, args), **{name: cut(each) for name, each in kwargs.items()})

        hop = min(next(left), len(hops.nodes_within) - 1)
        targets, edges = hops.nodes_within[hop], hops.edges_within[hop]
        if chunk_edges is None:
            return _on_rows(layer, convolve, x, hops, slice(0, targets), slice(0, edges), is_chunk=False)
        table = None
        for rows, own in zip(*map(pairwise, _chunk_ends(hops, targets, edges, chunk_edges))):
            output = _on_rows(layer, convolve, x, hops, slice(*rows), slice(*own), is_chunk=True)
            table = output.new_empty(targets, *output.shape[1:]) if table is None else table
            table[slice(*rows)] = output
        assert table is not None
        return table

    with _convolutions_through(module, call), Rerouting():
        yield


def _layered_graph(depth: int, device: torch.device) -> Hops:
    """Return a small graph whose nodes each gather from a few others, up to one hop further out."""
    random = np.random.default_rng(0)
    nodes_within = 4 * np.arange(1, depth + 2)
    target = np.arange(nodes_within[-2]).repeat(random.integers(2, 5, nodes_within[-2]))
    source = np.where(np.diff(target, prepend=-1) > 0, target + 4, random.integers(target // 4 * 4 + 8))
    source = np.where(source == target, target + 1, source)
    edge_index = torch.as_tensor(np.stack([source, target]), device=device)
    return Hops(edge_index, nodes_within.tolist(), np.searchsorted(target, nodes_within).tolist())


@dataclass
class Trimming:
    """What a probe found of a network."""

    calls: int  # of convolutions, in one forward pass
    fault: str | None  # why its layers cannot be trimmed, if they cannot


@torch.no_grad()
def probe_trimming(module: nn.Module, run: Run, device: torch.device) -> Trimming:
    """Compare the seeds' outputs with and without trimming. The module must be in evaluation mode."""
    called: list[nn.Module] = []

    def counted(layer: nn.Module, forward: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        called.append(layer)
        return forward(*args, **kwargs)

    hops = _layered_graph(2, device)
    with _convolutions_through(module, counted):
        run(hops.edge_index, hops.nodes_within[-1])
    if not called:
        return Trimming(0, "it calls no MessagePassing layer")
    hops = _layered_graph(len(called) + 2, device)
    seeds = hops.nodes_within[0]
    whole = run(hops.edge_index, hops.nodes_within[-1])[:seeds]
    for chunk_edges in (None, 40):
        try:
            with trimmed(module, hops, len(called), chunk_edges):
                found = run(hops.edge_index, hops.nodes_within[-1])[:seeds]
        except FAILURES as error:
            cause = " ".join(str(error).split())[:100]
            return Trimming(len(called), f"it fails when its layers get (sources, targets) and fewer rows ({cause})")
        if found.shape != whole.shape or (found - whole).norm() > 200 * torch.finfo(whole.dtype).eps * whole.norm():
            return Trimming(len(called), "a node's output depends on more than its layers' incoming messages")
    return Trimming(len(called), None)
