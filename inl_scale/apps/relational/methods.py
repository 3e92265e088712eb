"""The methods and settings that apply to linked tables."""

from __future__ import annotations

from inl_scale.apps.auto.methods import SELF_TRAINING
from inl_scale.apps.commands.settings import CompareOptions
from inl_scale.apps.relational.importing.opening import holds_linked_tables
from inl_scale.config.base import flag
from inl_scale.config.run import Config
from inl_scale.graph.store import Store
from inl_scale.methods.table import METHODS, SOURCES
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import MODULE

_NOT_FOR_LINKED_TABLES = ("backbone", "compile", "directed", "neighbour_labels", "sampler", "transductive")


def _for_linked_tables(config: Config) -> Config:
    """ERM on the latest neighbours, unless the user asked otherwise; and periods in place of inferred environments."""
    if "method" not in config.model_fields_set:
        config = config.changed(method="erm")
    if config.sampling == "auto":
        config = config.changed(sampling="latest")
    method = METHODS.named(config.method)
    source = config.environment_source or method.environments.replace("modularity", "known")
    if (
        method.shortcuts == "remove"
        or config.shortcuts == "remove"
        or method.edge_mask == "top"
        or SOURCES.named(source).reads_one_graph
    ):
        what = f"--environment-source {source}" if config.environment_source else f"--method {config.method}"
        raise InputError(f"{what} does not apply to linked tables: use erm, inl, irm, vrex, groupdro, linear or trees")
    if method is SELF_TRAINING:
        raise InputError("--method self-training needs one graph: choose another --method")
    if config.sampling == "layer":
        raise InputError("--sampling layer does not apply to linked tables: use latest or uniform")
    for name in _NOT_FOR_LINKED_TABLES:
        default = Config.default_of(name)
        if getattr(config, name) not in (default, False, "gcn", MODULE):
            raise InputError(f"{flag(name)} does not apply to linked tables: drop it")
    return config.changed(environment_source=source)


def suited_before_import(data: object, config: Config) -> Config:
    """As far as that can be told, so that a refusal does not wait for an import."""
    return _for_linked_tables(config) if holds_linked_tables(data) else config


def methods_to_compare(store: Store, options: CompareOptions) -> tuple[str, ...]:
    is_asked = "methods" in options.model_fields_set
    return options.methods if is_asked or not store.extension else ("inl", "linear", "trees")


def suited_to(store: Store, config: Config) -> Config:
    if store.extension:
        return _for_linked_tables(config)
    if config.sampling == "latest":
        raise InputError(f"--sampling latest needs linked tables, and {store.name} is one graph: use uniform or layer")
    return config
