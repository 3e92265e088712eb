"""How far, and in which direction, a user's network reads.

Comparing outputs alone would underestimate: a dead ReLU hides a hop. So NaN is also planted, in far nodes' features
and in all that is aggregated at them. It passes through any weight and any activation.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from inl_scale.models.module_calls import Graph
from inl_scale.models.trimming import FAILURES

FURTHEST = 24
_NODES = FURTHEST + 5
_SAMPLES = 3
_AGGREGATIONS = {"scatter_add", "scatter_reduce", "index_add", "index_reduce"}

Forward = Callable[[Graph], Tensor]
MakeGraph = Callable[[Tensor, int], Graph]  # from `edge_index` and the number of nodes


class ReceptiveField(NamedTuple):
    hops: int | None  # None if a node's output depends on the whole graph
    reads_outgoing_edges: bool


class _UnknownEdges(TorchDispatchMode):
    """Whatever is aggregated at the nodes from `first` on becomes NaN, as their degrees do."""

    def __init__(self, first: int) -> None:
        super().__init__()
        self.first = first

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__.rstrip("_") in _AGGREGATIONS and out.is_floating_point():
            dim = args[1]
            if out.shape[dim] == _NODES:
                out.narrow(dim, self.first, _NODES - self.first).fill_(torch.nan)
        return out


def _is_spoilt(forward: Forward, graph: Graph) -> bool:
    with suppress(*FAILURES):  # some layers take no NaN, and then only the comparison speaks
        return bool(forward(graph)[0].isnan().any())
    return False


def _with_nan_from(first: int, graph: Graph) -> Graph:
    return graph._replace(x=graph.x.index_fill(0, torch.arange(first, len(graph.x)), torch.nan))


def _differ(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).norm() > 50 * torch.finfo(one.dtype).eps * other.norm())


def _fewest_hops(is_too_few: Callable[[int], bool]) -> int | None:
    furthest_too_few = next((hops for hops in range(FURTHEST, 0, -1) if is_too_few(hops)), 0)
    return None if furthest_too_few == FURTHEST else furthest_too_few + 1


@torch.no_grad()
def measure_reach(forward: Forward, make_graph: MakeGraph) -> ReceptiveField:
    """Measure the receptive field on a path. With h hops, a batch has the edges into the nodes before h."""
    nodes = torch.arange(_NODES)
    outwards = torch.stack([nodes[:-1], nodes[1:]])
    paths = [make_graph(torch.cat([outwards.flip(0), outwards], dim=1), _NODES) for _ in range(_SAMPLES)]

    def outputs(hops: int) -> Tensor:
        cut = [each.with_edges(each.edge_index[1] < hops)._replace(x=each.x[: hops + 1]) for each in paths]
        return torch.stack([forward(each)[0] for each in cut])

    def reads_edges_at(first: int) -> bool:
        with _UnknownEdges(first):
            return _is_spoilt(forward, paths[0])

    whole = outputs(_NODES)
    compared = _fewest_hops(lambda hops: _differ(outputs(hops), whole))
    if compared is None:
        return ReceptiveField(None, False)
    is_both_ways = _reads_outgoing_edges(forward, make_graph)
    # NaN that reaches every node, as through a dense adjacency matrix, says nothing.
    by_features = _fewest_hops(lambda hops: _is_spoilt(forward, _with_nan_from(hops + 1, paths[0]))) or 0
    by_edges = _fewest_hops(reads_edges_at) or 0
    return ReceptiveField(max(compared, by_features + is_both_ways, by_edges + is_both_ways), is_both_ways)


def _reads_outgoing_edges(forward: Forward, make_graph: MakeGraph) -> bool:
    """Test for outgoing edges on a ring whose nodes each have an edge out to a node that sends nothing back."""
    ring = torch.arange(4)
    edge_index = torch.stack([torch.cat([ring, ring]), torch.cat([ring.roll(1), ring + 4])])
    graphs = [make_graph(edge_index, 8) for _ in range(_SAMPLES)]
    without = [each.with_edges(edge_index[1] < 4) for each in graphs]
    if _differ(*(torch.stack([forward(each)[:4] for each in own]) for own in (without, graphs))):
        return True
    spoilt, spoilt_anyway = (_is_spoilt(forward, _with_nan_from(4, each[0])) for each in (graphs, without))
    return spoilt and not spoilt_anyway
