"""Checks that run before any worker starts."""

from __future__ import annotations

import numpy as np

from inl_scale.apps.auto.methods import SELF_TRAINING
from inl_scale.apps.tables.data_warnings import data_warnings
from inl_scale.config.base import flag
from inl_scale.config.run import Config
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema, has_classes
from inl_scale.graph.store import Store
from inl_scale.loader.extensions import require_extension
from inl_scale.loader.plan import FEWEST_SEEDS, MOST_RARE, step_count
from inl_scale.methods.environments import known_environments
from inl_scale.methods.table import METHODS, needs_second_derivatives, resolve, unused_settings
from inl_scale.models.predictor import BACKBONES
from inl_scale.training.sizes import settle
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import usable_memory


def point_out_unused(config: Config) -> None:
    if names := [flag(name) for name in unused_settings(resolve(config))]:
        notice(f"{config.method} does not use {' or '.join(names)} with these parts: drop it, or change --method.")


def check_backbone(config: Config) -> None:
    """What a user's own layers cannot do. `config` is resolved."""
    backbone = BACKBONES[config.backbone]
    method = METHODS[config.method]
    if not backbone.twice_differentiable and needs_second_derivatives(config):
        raise InputError(
            f"the second derivatives of '{config.backbone}' are wrong or missing, and {config.objective} needs them: "
            "pass its messages over a plain edge_index, not a sparse matrix, or use --method erm"
        )
    if config.edge_mask and method.edge_mask and not backbone.reads_edge_weights:
        notice(f"'{config.backbone}' takes no edge_weight, so the edge mask cannot reach it, and is left out.")
    elif config.edge_mask and method.edge_mask and not backbone.trains_on_edges:
        notice(f"'{config.backbone}' trains without the edges, so it learns no edge mask.")
    if backbone.counts_neighbours and max(config.fanout) > 0:
        notice(
            f"'{config.backbone}' changes with the number of neighbours, and sees fewer in training "
            "than in prediction. --fanout -1,-1 samples them all."
        )


def _point_out_environments(store: Store, config: Config) -> None:
    table = known_environments(None if store.domains is None else store.domains[store.labelled(TRAIN)])
    if table is None:
        notice(f"The training nodes have fewer than two values of 'env', so {config.method} uses random environments.")
        return
    rare = np.count_nonzero(np.bincount(table) < FEWEST_SEEDS * step_count(len(table), config.batch_size))
    if rare > MOST_RARE:
        notice(f"{rare:,} values of 'env' are too rare to be in every step, so the rarest are merged into {MOST_RARE}.")
    elif rare:
        notice(
            f"Too rare to be in every step, and so repeated within an epoch: the nodes of {rare} of the 'env' values."
        )


def _check_model_fits(config: Config, schema: Schema) -> None:
    widths = schema.width + len(schema.task.classes) + config.hidden * (1 + (config.layers or 0))
    weights = config.hidden * widths + config.mask_hidden**2
    needed = 16 * weights  # with their gradients and Adam's two moments, in float32
    if needed > usable_memory():
        raise InputError(
            f"--hidden {config.hidden} on {schema.width:,} features needs {needed / 2**30:,.0f} GiB of memory for its "
            "weights, which is more than this machine has: lower --hidden, --layers or --mask-hidden"
        )


def _check_trainable(store: Store, config: Config, schema: Schema) -> None:
    """Refuse what cannot be trained, and point out what will hurt."""
    if config.sampler != "compiled":
        require_extension(config.sampler)
    nodes = store.labelled(TRAIN)
    _check_model_fits(config, schema)
    if METHODS[config.method] is SELF_TRAINING and not has_classes(schema):
        raise InputError("--method self-training needs one class for each node: choose another --method")
    for warning in data_warnings(store):
        notice(warning)
    y = schema.targets(store, store.labelled(VALID))
    if not len(y):
        notice(f"{store.name} has no labelled 'valid' node, so the last epoch is kept, not the best.")
    elif schema.task.score(np.zeros((len(y), len(schema.task.classes))), y) is None:
        raise InputError(
            f"the 'valid' nodes of {store.name} all have the same label, so {schema.task.metric} is undefined there: "
            "widen that split, or choose another --metric"
        )
    if config.environment_source == "known":
        _point_out_environments(store, config)
    if store.adjacency.weight is not None and not BACKBONES[config.backbone].reads_edge_weights:
        notice(f"'{config.backbone}' takes no edge_weight, so the weights of {store.name} are not used.")
    degree = store.adjacency.degree
    seen = degree[store.tier_of(TRAIN, config.transductive), nodes].sum()
    all_edges = degree[-1, nodes].sum()
    if 2 * seen < all_edges:
        notice(
            f"Without validation and test nodes, the training nodes keep {seen / all_edges:.0%} of their edges. "
            "--transductive lets training see those nodes' features and edges, never their labels."
        )


def prepare(store: Store, config: Config) -> tuple[Config, Schema]:
    """Settle the defaults that follow the data, and check the result."""
    config, schema = settle(store, config)
    _check_trainable(store, config, schema)
    return config, schema
