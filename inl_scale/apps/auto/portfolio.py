"""The candidates of `auto`. They differ in how they use the graph, so that one of them fits most data."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.apps.auto.tabular_models import TabularModel
from inl_scale.apps.relational.stores import tables_of
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import Schema, has_classes
from inl_scale.graph.store import Store
from inl_scale.models.predictor import Predictor
from inl_scale.utils.registry import MODULE, USER_MODEL

NETWORK = "network"
ADAPTING = "self-training"
MOST_PAIRS_SEEN = 400_000  # by a network, over all its epochs
STEPS_AN_EPOCH = 6  # at least, so that a small graph is not fitted in a handful of steps


def network_settings(training_nodes: int) -> dict[str, Any]:
    batch = int(np.clip(training_nodes // STEPS_AN_EPOCH, 32, 1024))
    sizes = {"method": "erm", "hidden": 64, "scaling": "quantile", "batch_size": batch, "micro_batch": batch}
    return sizes | {"lr": 0.005, "epochs": 80, "patience": 10, "average_steps": 10}


def _linked_candidates(training_nodes: int, of_pairs: bool) -> dict[str, dict[str, Any]]:
    network: dict[str, Any] = network_settings(training_nodes) | {
        "sampling": "latest",
        "fanout": (16, 4),
        "dropout": 0.2,
        "patience": 6,
    }
    found: dict[str, dict[str, Any]] = {name: {"method": name} for name in ("linear", "trees")}
    found["network"] = network
    if of_pairs:  # each has two trees, and there are many
        network |= {"fanout": (8, 2), "batch_size": min(network["batch_size"], 512), "patience": 2}
        network["epochs"] = int(np.clip(MOST_PAIRS_SEEN // training_nodes, 1, network["epochs"]))
        return found
    return found | {"network+inl": network | {"method": "inl", "environment_source": "known"}}


def candidates(
    store: Store, schema: Schema, with_labels: bool, adapts: bool = False, shortcuts: str = "auto"
) -> dict[str, dict[str, Any]]:
    """Their settings, the most needed first."""
    nodes = len(store.labelled(TRAIN))
    if store.extension:
        found = _linked_candidates(nodes, bool(tables_of(store).info.target))
    else:
        found = _graph_candidates(schema, with_labels, adapts, shortcuts)
        if store.has_only_degrees:
            found = {name: each | {"degree_features": "relative"} for name, each in found.items()}
    if not USER_MODEL.get():
        return found
    own = found[NETWORK] if store.extension else network_settings(nodes)
    return {"model": own | {"backbone": MODULE}} | found


def _graph_candidates(schema: Schema, with_labels: bool, adapts: bool, shortcuts: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        NETWORK: {"method": "inl", "shortcuts": shortcuts},
        "trees": {"method": "trees"},
    }
    found["linear"] = {"method": "linear"}
    if with_labels:
        found |= {f"{name}+labels": found[name] | {"neighbour_labels": True} for name in ("trees", "linear")}
    if adapts and has_classes(schema):
        found[ADAPTING] = {"method": "self-training"}
    return found


def without_validation(settings: dict[str, Any], model: Predictor | TabularModel) -> dict[str, Any] | None:
    """Return the settings that train a candidate's `model` again, or None for a robust one, which needs validation."""
    if model.network and model.network.architecture.is_robust:
        return None
    return settings | {"shortcuts": "keep"}
