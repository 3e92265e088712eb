"""What the environments of a run are: the columns that define them, and how they cross other groupings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.metrics import normalized_mutual_info_score

from inl_scale.apps.diagnostics.report import figures
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.keys import some_of
from inl_scale.ops.sparse import as_matrix
from inl_scale.tasks.table import task_storing

COLUMNS_SHOWN = 14
DEFINING_FEATURES = 8


def training_environments(saved: SavedModel, store: Store) -> tuple[np.ndarray, np.ndarray] | None:
    """The training nodes and their environments, if `store` is the graph that was trained on."""
    nodes = store.labelled(TRAIN)
    if store.extension:  # they are known, and so the same for any data
        if saved.environments is None or store.domains is None:
            return nodes, np.zeros(len(nodes), np.int32)
        return nodes, store.domains[nodes].clip(min=0)
    if not store.has_fingerprint(saved.trained_on):
        return None
    return nodes, np.zeros(len(nodes), np.int32) if saved.environments is None else saved.environments.numpy()


def defining_features(
    schema: Schema, store: Store, nodes: np.ndarray, environment: np.ndarray
) -> list[tuple[str, float]]:
    """Those with the largest share of their variance between the environments."""
    rows = some_of(len(nodes), 5000)
    view = View(store, schema, store.last_tier, torch.float64)
    x = sp.csr_matrix(as_matrix(view.features(torch.as_tensor(nodes[rows]))))
    members = environment[rows] == np.unique(environment[rows])[:, None]
    sizes = members.sum(axis=1, keepdims=True)
    means = (x.T @ members.T).T / sizes
    mean = (sizes * means).sum(axis=0) / len(rows)
    between = (sizes * (means - mean) ** 2).sum(axis=0) / len(rows)
    variance = np.asarray(x.power(2).mean(axis=0)).ravel() - mean**2
    share = between / variance.clip(min=1e-9)
    return [(schema.input_names[each], float(share[each])) for each in np.argsort(-share)[:DEFINING_FEATURES]]


def crossings(store: Store, nodes: np.ndarray, environment: np.ndarray) -> list[tuple[str, float, figures.Picture]]:
    """The environments against each other grouping that is known: its name, the NMI, and the picture."""
    manifest = store.manifest
    groupings: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    groupings["label"] = task_storing(store.labels).named_groups(store.labels_of(nodes))
    if store.domains is not None and len(np.unique(store.domains[nodes])) > 1:
        groupings["known domain"] = store.domains[nodes], manifest.domains
    if store.truth.environment is not None:
        truth = store.truth.environment[nodes]
        groupings["true environment"] = truth, [str(each) for each in range(truth.max() + 1)]
    found = []
    for title, (values, names) in groupings.items():
        present, sizes = np.unique(values, return_counts=True)
        largest = np.sort(present[np.argsort(-sizes, kind="stable")[:COLUMNS_SHOWN]])
        counts = np.stack(
            [np.bincount(environment[values == each], minlength=environment.max() + 1) for each in largest], axis=1
        )
        picture = figures.shares(counts, [[*names, "none"][each] for each in largest], title)
        found.append((title, float(normalized_mutual_info_score(values, environment)), picture))
    return found
