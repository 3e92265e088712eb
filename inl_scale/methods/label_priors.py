"""The label priors of the data's own `env`, which a robust model does not lean on."""

from __future__ import annotations

import numpy as np

from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.invariance.label_priors import LabelPriors, cell_counts, independence_weights
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.tasks.task import Task


def priors_of(task: Task, targets: np.ndarray, table: np.ndarray) -> LabelPriors:
    labels = task.as_classes(targets)
    outputs = len(task.classes)
    classes = 2 if labels.ndim > 1 else max(outputs, labels.max(initial=0) + 1)
    return LabelPriors.of_counts(cell_counts(labels, table, table.max() + 1, classes), labels, table, outputs)


def known_priors(task: Task, targets: np.ndarray, domains: np.ndarray | None) -> tuple[LabelPriors, np.ndarray] | None:
    """Return the priors and each node's environment, or None unless there are several whose priors differ."""
    if domains is None:
        return None
    table = np.unique(domains, return_inverse=True)[1]
    priors = priors_of(task, targets, table)
    return (priors, table) if priors.are_uneven else None


def with_even_shares(loss: NodeLoss, domains: np.ndarray | None) -> NodeLoss:
    found = known_priors(loss.task, loss.y.cpu().numpy(), domains)
    return loss.with_logit_adjustment(*found) if found else loss


def even_weights(task: Task, targets: np.ndarray, domains: np.ndarray | None) -> np.ndarray | None:
    """Return weights for validation's nodes, if its label priors differ by environment and so reward using them."""
    found = known_priors(task, targets, domains) if len(targets) else None
    return independence_weights(found[1], task.indicators(targets)) if found else None


def validation_weight(store: Store, schema: Schema) -> np.ndarray | None:
    nodes = store.labelled(VALID)
    return (
        None if store.domains is None else even_weights(schema.task, schema.targets(store, nodes), store.domains[nodes])
    )
