"""Checks that run before any worker starts."""

from __future__ import annotations

import numpy as np

from inl_scale.config import Config
from inl_scale.console import notice
from inl_scale.environments.fixed import known_environments
from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema, fit_schema
from inl_scale.graph.store import TRAIN, VALID, Store
from inl_scale.inference.metrics import score
from inl_scale.methods import resolve
from inl_scale.sampling.extensions import require_extension
from inl_scale.settings import flag


def point_out_unused(config: Config) -> None:
    """`config` is as the user gave it."""
    resolved = resolve(config)
    unused = {
        "penalty": resolved.objective == "mean-risk" and config.penalty,
        "environments": resolved.environment_source in ("single", "class-conditional")
        and config.environments != Config.model_fields["environments"].default,
    }
    if names := [flag(name) for name, given in unused.items() if given]:
        notice(f"{config.method} does not use {' or '.join(names)}: choose a --method that does, such as inl.")


def prepare(store: Store, config: Config) -> Schema:
    """Fit the schema, refuse what cannot be trained, and point out what will hurt."""
    if config.sampler != "compiled":
        require_extension(config.sampler)
    schema, nodes = fit_schema(store, config), store.labelled(TRAIN)
    y = schema.labels(store, store.labelled(VALID))
    if not len(y):
        notice(f"{store.path} has no labelled 'valid' node, so the last epoch is kept, not the best.")
    elif score(schema, np.zeros((len(y), len(schema.classes))), y, schema.metric) is None:
        raise InputError(
            f"the 'valid' nodes of {store.path} all have the same label, so {schema.metric} is undefined there: "
            "widen that split, or choose another --metric"
        )
    if config.environment_source == "known" and known_environments(store, nodes) is None:
        notice(f"The training nodes have fewer than two values of 'env', so {config.method} uses random environments.")
    degree = store["degree"]
    seen, all_edges = degree[store.tier_of(TRAIN, config.transductive), nodes].sum(), degree[-1, nodes].sum()
    if 2 * seen < all_edges:
        notice(
            f"Without validation and test nodes, the training nodes keep {seen / all_edges:.0%} of their edges. "
            "--transductive lets training see those nodes' features and edges, never their labels."
        )
    return schema
