"""Predictions of a user's own module, which takes a whole graph at once and holds a message for each edge."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.graph.excerpt import Excerpt, excerpt_around
from inl_scale.graph.stored_features import at_most
from inl_scale.graph.view import View
from inl_scale.inference.layerwise import Layerwise
from inl_scale.models.backbone import State
from inl_scale.models.module_calls import Graph
from inl_scale.models.user_module import UserModule
from inl_scale.ops.rows import dense, moved
from inl_scale.sampling.batch import block_of

MOST_CELLS = 1 << 27  # of one layer's messages
FEWEST_AT_ONCE = 64  # nodes whose whole neighbourhoods must fit together


def _most_entries(module: UserModule) -> int:
    return MOST_CELLS // module.widest


def fitting_fanout(view: View, module: UserModule, trained_with: tuple[int, ...]) -> tuple[int, ...]:
    """All neighbours where they fit, and otherwise as many as in training. It never depends on who is predicted."""
    if view.num_entries <= _most_entries(module):
        return ()
    probed = torch.as_tensor(at_most(view.all_nodes().cpu().numpy(), FEWEST_AT_ONCE), device=view.device)
    inner = excerpt_around(view, probed, [-1] * (module.hops - 1), _most_entries(module))
    fits = inner is not None and view.degree[inner.members].sum() <= _most_entries(module)
    return () if fits else trained_with


def _logits(layerwise: Layerwise, module: UserModule, excerpt: Excerpt, z: Tensor | None) -> Tensor:
    nodes = excerpt.all_nodes()
    target, source, entries = excerpt.incoming(nodes)
    block = block_of(excerpt, nodes, target, source, entries)
    mask = None if z is None else layerwise.edge_weights(block, z[excerpt.members])
    edge_attr = excerpt.edge_attr(entries) if module.reads_edge_attr else None
    graph = (
        dense(excerpt.features(nodes)),
        torch.stack([source, target]),
        excerpt.own_weights(entries),
        edge_attr,
        mask,
    )
    on_device = Graph(*(None if each is None else moved(each, layerwise.group.device) for each in graph))  # type: ignore[arg-type]
    return module.on_graph(on_device.with_edges(on_device.edge_weight > 0), layerwise.model.fold)


@torch.no_grad()
def predict_in_batches(layerwise: Layerwise, nodes: Tensor, embeddings: bool, labels: Tensor | None) -> State:
    """A row for each of `nodes`, from their exact neighbourhoods in the view, as many at once as fit."""
    model = layerwise.model
    module = model.user_module
    assert module
    view = layerwise.view
    group = layerwise.group
    z = layerwise.mask_embeddings(view.all_nodes())
    logits = torch.zeros(len(nodes), module.shape.outputs, dtype=model.dtype, device=group.device)
    start = 0
    size = len(nodes)
    turn = 0
    while start < len(nodes):
        own = nodes[start : start + size]
        excerpt = excerpt_around(view, own, [-1] * module.hops)
        assert excerpt
        excess = max(len(excerpt.indices), excerpt.num_nodes) / _most_entries(module)
        if excess > 1 and len(own) > 1:
            size = max(1, int(len(own) / max(2, excess)))
            continue
        if turn % group.size == group.rank:
            logits[start : start + len(own)] = _logits(layerwise, module, excerpt, z)[: len(own)]
        start += len(own)
        turn += 1
    group.sum_(logits)
    predictions = model.schema.task.predictions(
        model.classify(logits, None if labels is None else labels[nodes].to(logits))
    )
    return tuple(each.to(view.device) for each in ((predictions, logits) if embeddings else (predictions,)))
