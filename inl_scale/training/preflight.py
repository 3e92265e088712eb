"""Checks that run before any worker starts."""

from __future__ import annotations

from typing import Any

import numpy as np
import psutil

from inl_scale.config import Config
from inl_scale.console import notice
from inl_scale.environments.fixed import known_environments
from inl_scale.errors import InputError
from inl_scale.graph.hazards import hazards
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema, fit_schema
from inl_scale.graph.store import Store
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


def point_out_chance(result: dict[str, Any]) -> None:
    """`result` is an evaluation's."""
    splits = [name for name in result["no_better_than_chance"] if name != TRAIN or len(result["scores"]) == 1]
    if splits:
        figures = [f"'{name}' ({result['scores'][name]:.3f} against {result['chance'][name]:.3f})" for name in splits]
        notice(
            f"The model is no better than a constant answer, to within the noise, on {', '.join(figures)}. "
            "`inl-scale info` shows what became of each column."
        )


def _check_model_fits(config: Config, schema: Schema) -> None:
    widths = schema.width + len(schema.task.classes) + config.hidden * (1 + (config.layers or 0))
    weights = config.hidden * widths + config.mask_hidden**2
    needed = 16 * weights  # with their gradients and Adam's two moments, in float32
    if needed > psutil.virtual_memory().total:
        raise InputError(
            f"--hidden {config.hidden} on {schema.width:,} features needs {needed / 2**30:,.0f} GiB of memory for its "
            "weights, which is more than this machine has: lower --hidden, --layers or --mask-hidden"
        )


def prepare(store: Store, config: Config) -> Schema:
    """Fit the schema, refuse what cannot be trained, and point out what will hurt."""
    if config.sampler != "compiled":
        require_extension(config.sampler)
    schema = fit_schema(store, config, config.transductive)
    nodes = store.labelled(TRAIN)
    _check_model_fits(config, schema)
    for warning in hazards(store):
        notice(warning)
    y = schema.targets(store, store.labelled(VALID))
    if not len(y):
        notice(f"{store.name} has no labelled 'valid' node, so the last epoch is kept, not the best.")
    elif schema.task.score(np.zeros((len(y), len(schema.task.classes))), y) is None:
        raise InputError(
            f"the 'valid' nodes of {store.name} all have the same label, so {schema.task.metric} is undefined there: "
            "widen that split, or choose another --metric"
        )
    if config.environment_source == "known" and known_environments(store, nodes) is None:
        notice(f"The training nodes have fewer than two values of 'env', so {config.method} uses random environments.")
    degree = store.adjacency.degree
    seen = degree[store.tier_of(TRAIN, config.transductive), nodes].sum()
    all_edges = degree[-1, nodes].sum()
    if 2 * seen < all_edges:
        notice(
            f"Without validation and test nodes, the training nodes keep {seen / all_edges:.0%} of their edges. "
            "--transductive lets training see those nodes' features and edges, never their labels."
        )
    return schema
