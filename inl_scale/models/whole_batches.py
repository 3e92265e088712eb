"""Predictions of a user's own module, which takes a whole graph in one call, on as large a subgraph as fits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor

from inl_scale.graph.k_hop import KHopGraph, k_hop_graph
from inl_scale.graph.node_tables import block_of
from inl_scale.graph.view import View
from inl_scale.models.layerwise import Layerwise
from inl_scale.models.module_calls import Graph
from inl_scale.models.trimming import CHUNK_EDGES, Hops
from inl_scale.models.user_module import UserModule
from inl_scale.ops.keys import at_most
from inl_scale.ops.layers import Fold
from inl_scale.ops.sparse import dense, moved

MOST_CELLS = 1 << 27  # of one layer's messages; a table of nodes may have twice as many
FEWEST_AT_ONCE = 64  # nodes whose whole neighbourhoods must fit together


def _most_entries(module: UserModule) -> int:
    return MOST_CELLS // (4 if module.holds_no_messages else module.widest)


def _excess(module: UserModule, nodes: int, entries: int) -> float:
    """Return how many times too large a graph is for one call of the module."""
    return max(entries / _most_entries(module), nodes * module.widest / (2 * MOST_CELLS))


def takes_whole_graph(view: View, module: UserModule) -> bool:
    """Return whether a module needs the whole graph, as one that reads its whole batch or outgoing edges does."""
    is_not_local = module.reach.hops is None or module.reach.reads_outgoing_edges
    return is_not_local and _excess(module, view.num_nodes, view.num_entries) <= 1


def fitting_fanout(view: View, module: UserModule, trained_with: tuple[int, ...]) -> tuple[int, ...]:
    """Return all neighbours where they fit, and otherwise training's fan-out. The predicted nodes play no part."""
    if view.num_entries <= _most_entries(module) or module.reach.reads_outgoing_edges:  # a sample is not symmetric
        return ()
    probed = torch.as_tensor(at_most(view.all_nodes().cpu().numpy(), FEWEST_AT_ONCE), device=view.device)
    inner = k_hop_graph(view, probed, [-1] * (module.hops - 1), _most_entries(module))
    fits = inner is not None and view.degree[inner.members].sum() <= _most_entries(module)
    return () if fits else trained_with


def _logits(layerwise: Layerwise, module: UserModule, fold: Fold, k_hop: KHopGraph, z: Tensor | None) -> Tensor:
    nodes = k_hop.all_nodes()
    target, source, entries = k_hop.incoming(nodes)
    block = block_of(k_hop, nodes, target, source, entries)
    mask = None if z is None else layerwise.edge_weights(block, z[k_hop.members])
    edge_attr = k_hop.edge_attr(entries) if module.reads_edge_attr else None
    graph = (dense(k_hop.features(nodes)), torch.stack([source, target]), k_hop.own_weights(entries), edge_attr, mask)
    on_device = Graph(*(None if each is None else moved(each, layerwise.group.device) for each in graph))  # type: ignore[arg-type]
    is_kept = on_device.edge_weight > 0
    on_device = on_device if is_kept.all() else on_device.with_edges(is_kept)
    ends = torch.searchsorted(on_device.edge_index[1], torch.tensor(k_hop.nodes_within, device=is_kept.device))
    hops = Hops(on_device.edge_index, k_hop.nodes_within, ends.tolist())
    return module.on_graph(on_device, fold, hops, CHUNK_EDGES * (1 if is_kept.is_cpu else 16))


def _k_hop_graphs(view: View, module: UserModule, nodes: Tensor) -> Iterator[tuple[slice, KHopGraph, Tensor | slice]]:
    """Yield as many of `nodes` at once as fit: their positions, their k-hop subgraph, and their rows in it."""
    if takes_whole_graph(view, module):
        whole = k_hop_graph(view, view.all_nodes(), [-1])
        assert whole
        yield slice(None), whole, nodes
        return
    start = 0
    size = len(nodes)
    while start < len(nodes):
        own = nodes[start : start + size]
        k_hop = k_hop_graph(view, own, [-1] * module.hops)
        assert k_hop
        excess = _excess(module, k_hop.num_nodes, len(k_hop.indices))
        if excess > 1 and len(own) > 1:
            size = max(1, int(len(own) / max(2, excess)))
            continue
        yield slice(start, start + len(own)), k_hop, slice(len(own))
        start += len(own)


@torch.no_grad()
def outputs_in_batches(layerwise: Layerwise, module: UserModule, fold: Fold, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the embeddings of `nodes`, from their exact neighbourhoods in the view, as many at once as fit."""
    embeddings = layerwise.query.embeddings
    view = layerwise.view
    group = layerwise.group
    z = layerwise.mask_embeddings(view.all_nodes())
    logits = torch.zeros(len(nodes), module.shape.outputs, dtype=view.dtype, device=group.device)
    hidden = logits.new_zeros(len(nodes), module.last_layer[1] if embeddings else 0)
    for turn, (places, k_hop, rows) in enumerate(_k_hop_graphs(view, module, nodes)):
        if turn % group.size != group.rank:
            continue
        with module.recorded_embeddings() if embeddings else nullcontext() as recorded:
            logits[places] = _logits(layerwise, module, fold, k_hop, z)[rows]
        if recorded:
            hidden[places] = recorded[0][rows]
    return group.sum_(logits), group.sum_(hidden) if embeddings else hidden
