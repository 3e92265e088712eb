"""The class shares of the data's own `env`, which a model should not lean on."""

from __future__ import annotations

import numpy as np

from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.invariance.shares import ClassShares, cell_counts, independence_weights
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.tasks.task import Task


def known_shares(task: Task, targets: np.ndarray, domains: np.ndarray | None) -> tuple[ClassShares, np.ndarray] | None:
    """With each node's environment. None unless the nodes have two or more, whose shares differ."""
    if domains is None:
        return None
    names, table = np.unique(domains, return_inverse=True)
    labels = task.as_classes(targets)
    outputs = len(task.classes)
    classes = 2 if labels.ndim > 1 else max(outputs, labels.max(initial=0) + 1)
    shares = ClassShares.of_counts(cell_counts(labels, table, len(names), classes), labels, table, outputs)
    return (shares, table) if shares.are_uneven else None


def with_even_shares(loss: NodeLoss, domains: np.ndarray | None) -> NodeLoss:
    found = known_shares(loss.task, loss.y.cpu().numpy(), domains)
    return loss.with_logit_adjustment(*found) if found else loss


def even_weights(task: Task, targets: np.ndarray, domains: np.ndarray | None) -> np.ndarray | None:
    """Of validation nodes, if their own environments' shares differ and so would reward leaning on them."""
    found = known_shares(task, targets, domains) if len(targets) else None
    return independence_weights(found[1], task.indicators(targets)) if found else None


def validation_weight(store: Store, schema: Schema) -> np.ndarray | None:
    nodes = store.labelled(VALID)
    return (
        None if store.domains is None else even_weights(schema.task, schema.targets(store, nodes), store.domains[nodes])
    )
