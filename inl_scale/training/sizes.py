"""The one home of the defaults that follow the data. A setting that the user gives is never changed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inl_scale.config.models import ENSEMBLE
from inl_scale.config.run import Config
from inl_scale.graph.aggregates import aggregate_width
from inl_scale.graph.categories import many_valued_columns
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema, fit_schema
from inl_scale.graph.store import Store
from inl_scale.loader.plan import step_count
from inl_scale.methods.table import METHODS
from inl_scale.models.members import MEMBERS
from inl_scale.models.predictor import BACKBONES
from inl_scale.models.trunk import MOST_DENSE, dense_inputs
from inl_scale.ops.keys import at_most
from inl_scale.utils.errors import choose

PENALTY_EVERY = 8
FEWEST_STEPS = 6  # in an epoch, so that a small graph is not fitted in a handful of steps
SEEDS_IN_A_RUN = 20_000_000  # at most, unless that is under three epochs
STEPS_OF_PATIENCE = 300
LARGE = 20_000  # training nodes, from which overfitting is the smaller worry
SMALL_GRAPH = 50_000  # nodes, of which any sample reaches most
MOST_AGGREGATE_BYTES = 1 << 30
MOST_SPREAD_ENTRIES = 5_000_000  # a larger graph spreads labels and hidden states over 2 hops, not 8
LABEL_CELLS = 1 << 26  # of the table that spreads labels, unless an epoch costs more anyway
MANY_OUTPUTS = 500  # past these, each member's logits would cost more than the rest of the network
RAMPS = 400  # about, at each hop


def _within(value: float, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _ensemble_sizes(store: Store, schema: Schema, batch_size: int | None) -> dict[str, Any]:
    nodes = len(store.labelled(TRAIN))
    batch_size = batch_size or (_within(nodes // FEWEST_STEPS, 32, 1024) if nodes < 1_000_000 else 4096)
    steps = step_count(nodes, batch_size)
    is_wide = nodes >= LARGE or len(schema.task.classes) > 64
    return {
        "hidden": 256 if nodes >= 25 * LARGE else 128 if is_wide else 64,
        "dropout": 0.3 if nodes < LARGE else 0.1,
        "lr": 0.005,
        "weight_decay": _within(30 / nodes, 1e-5, 0.01),
        "batch_size": batch_size,
        "micro_batch": max(256, math.ceil(batch_size / 2))
        if store.manifest.tier_sizes[store.tier_of(TRAIN)] < SMALL_GRAPH
        else 256,
        "fanout": (15, 10),
        "average_steps": _within(steps // 3, 10, 100),
        "epochs": _within(SEEDS_IN_A_RUN // nodes, 3, 100),
        "patience": _within(math.ceil(STEPS_OF_PATIENCE / steps), 3, 15),
        "mask_network": "own",
        "mask_hidden": 16,
    }


def _labels_can_help(store: Store, schema: Schema, transductive: bool) -> bool:
    """Return whether spreading labels is affordable, and validation has enough labelled neighbours to judge it."""
    cells = store.manifest.tier_sizes[store.tier_of(VALID, transductive)] * (schema.task.centred_width + 1)
    if cells > max(LABEL_CELLS, 256 * len(store.labelled(TRAIN))):
        return False
    adjacency = store.adjacency
    nodes = at_most(store.labelled(VALID), 500)
    ends = adjacency.indptr[nodes] + adjacency.degree[store.tier_of(VALID, transductive), nodes].clip(max=1000)
    rows = (adjacency.indices[start:end] for start, end in zip(adjacency.indptr[nodes], ends))
    return sum(bool(store.are_in(TRAIN, row).any()) for row in rows) > 0.1 * len(nodes)


def _members(store: Store, schema: Schema, config: Config) -> tuple[str, ...]:
    if len(schema.task.classes) > MANY_OUTPUTS and not config.neighbour_labels:
        return ("deep",)
    has_words = schema.width > MOST_DENSE
    numbers = len(dense_inputs(schema, has_words))
    is_an_embedding = numbers > 64 and schema.features.of_kind("raw").any()  # no single column has a curve
    names = ["linear", "linear+labels", "deep"]
    if numbers and not is_an_embedding:
        names += ["curves", "curves+degrees", "curves+labels"]
    elif has_words:
        names.append("curves+degrees+labels")
    if has_words:
        names += ["gcn", "smooth"]
    asked = config.neighbour_labels
    reads_labels = _labels_can_help(store, schema, config.transductive) if asked is None else asked
    return tuple(name for name in names if reads_labels or "labels" not in name)


def is_ensemble(store: Store, config: Config) -> bool:
    is_ours = config.backbone == ENSEMBLE and ENSEMBLE not in BACKBONES.added
    return is_ours and not store.extension and not METHODS[config.method].fitter


def settle(store: Store, config: Config) -> tuple[Config, Schema]:
    """Fit the schema, and fill in the settings that a resolved `config` leaves to the data."""
    defaults: dict[str, Any] = {}
    if is_ensemble(store, config) and store.has_only_degrees:
        config = config.changed(degree_features=config.degree_features or "relative")
    schema = fit_schema(store, config, config.transductive, config.reads_x_as_given)
    if not store.extension and 4 * aggregate_width(store.features.width) * store.num_nodes > MOST_AGGREGATE_BYTES:
        defaults["mask_network"] = "own"
    if is_ensemble(store, config):
        defaults |= _ensemble_sizes(
            store, schema, config.batch_size if "batch_size" in config.model_fields_set else None
        )
        config = config.changed(members=config.members or _members(store, schema, config))
        for name in config.members:
            choose(MEMBERS, name, "member")
    config = config.changed(**{name: value for name, value in defaults.items() if name not in config.model_fields_set})
    steps = step_count(len(store.labelled(TRAIN)), config.batch_size)
    return config.changed(penalty_every=config.penalty_every or min(PENALTY_EVERY, steps)), schema


def ensemble_shape(store: Store, schema: Schema, config: Config) -> dict[str, Any]:
    """Return the fields of the default network's architecture that no setting gives."""
    tier = store.tier_of(TRAIN, config.transductive)
    has_words = schema.width > MOST_DENSE
    return {
        "has_words": has_words,
        "knots": _within(RAMPS // max(1, len(dense_inputs(schema, has_words))), 4, 12),
        "reach": min(2, config.layers or 2) if _is_large(store, config) else 8,
        "categories": many_valued_columns(store, tier),
    }


def _is_large(store: Store, config: Config) -> bool:
    entries = store.adjacency.degree[store.tier_of(TRAIN, config.transductive)].sum(dtype=np.int64)
    return bool(entries > MOST_SPREAD_ENTRIES)


def validates_on_samples(store: Store, config: Config) -> bool:
    """Return whether the epoch is chosen on sampled ego-graphs, since an exact pass would cost more than its steps."""
    is_as_in_training = BACKBONES[config.backbone].trains_on_edges and not store.extension
    return is_as_in_training and not config.eval_fanout and config.sampler == "compiled" and _is_large(store, config)
