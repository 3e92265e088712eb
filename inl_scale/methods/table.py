"""The tables of methods and of their parts, and what a choice among them implies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from torch import nn

from inl_scale.config.models import ENSEMBLE, TreeSettings
from inl_scale.config.run import IMPLIED_BY, Config
from inl_scale.methods.baselines import GROUP_DRO, IRM, VREX, GroupDro, Irm, Vrex
from inl_scale.methods.context import Context
from inl_scale.methods.eerm import EERM, Editors, Eerm
from inl_scale.methods.environments import ClassConditional, Known, Random, Single
from inl_scale.methods.gil import GIL, KMeans, place_cut
from inl_scale.methods.inl import INL, GradientVariance, Modularity
from inl_scale.methods.method import Method
from inl_scale.methods.objective import MeanRisk, Objective
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.backbone import Backbone
from inl_scale.models.masks import TopEdgeMask
from inl_scale.models.predictor import BACKBONES, Architecture, Predictor
from inl_scale.models.user_module import UserModule
from inl_scale.utils import applications
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import MODULE, USER_MODEL, USER_RECIPE, Registry, import_plugins

_OBJECTIVES: dict[str, type[Objective]] = {
    "mean-risk": MeanRisk,
    "irm": Irm,
    "vrex": Vrex,
    "groupdro": GroupDro,
    "eerm": Eerm,
    "gradient-variance": GradientVariance,
}
_SOURCES: dict[str, type[EnvironmentSource]] = {
    "single": Single,
    "random": Random,
    "known": Known,
    "editors": Editors,
    "kmeans": KMeans,
    "modularity": Modularity,
    "class-conditional": ClassConditional,
}
_METHODS = {
    "erm": Method("single", "mean-risk"),
    "irm": IRM,
    "vrex": VREX,
    "groupdro": GROUP_DRO,
    "eerm": EERM,
    "gil": GIL,
    "inl": INL,
    "inl-plus": replace(INL, shortcuts="remove"),
}
OBJECTIVES = Registry("objective", _OBJECTIVES)
SOURCES = Registry("source of environments", _SOURCES)
METHODS = Registry[Method]("method", {**_METHODS, **(applications.METHODS if applications.are_installed() else {})})


def resolve(config: Config) -> Config:
    """Check the names in `config`, and fill in what it leaves to the method and the backbone."""
    import_plugins(config.plugins)
    method = METHODS.named(config.method)
    backbone = BACKBONES.named(config.backbone)
    source = config.environment_source or method.environments
    objective = config.objective or method.objective
    default_penalty = OBJECTIVES.named(objective).default_penalty
    SOURCES.named(source)
    layers = (
        len(config.fanout) if backbone is UserModule else config.layers or backbone.default_layers or len(config.fanout)
    )
    if layers > len(config.fanout) and not backbone.deep:
        raise InputError(f"--fanout has {len(config.fanout)} hops for {layers} layers: give a count for each layer")
    config = method.fitter.settled(config) if method.fitter else config
    return config.changed(
        environment_source=source,
        objective=objective,
        layers=layers,
        penalty=default_penalty if config.penalty is None else config.penalty,
    )


def with_user_model(config: Config) -> Config:
    """The network that `--model` builds takes the place of the backbone and the head."""
    if USER_MODEL.get() is None or METHODS.named(config.method).fitter:
        return config
    if config.backbone not in (MODULE, Config.default_of("backbone")):
        raise InputError(f"--model and --backbone {config.backbone} both say what to train: drop one of them")
    return config.changed(backbone=MODULE)


def as_asked(config: Config, flags: Collection[str]) -> Config:
    """Reduce a run's config to `flags` and to what differs from the defaults and from what the method implies."""
    implied = {name for names in IMPLIED_BY.values() for name in names}
    config = config if "start_from" in flags else config.changed(start_from=None)
    asked = {}
    for name, value in config.model_dump(exclude_unset=True).items():
        unasked = getattr(resolve(config.changed(**{name: None})), name) if name in implied else Config.default_of(name)
        if name in flags or value != unasked:
            asked[name] = value
    return Config.parse(asked)


def architecture_of(config: Config) -> Architecture:
    """Return that of the ordinary model. `config` is resolved."""
    method = METHODS[config.method]
    backbone = BACKBONES[config.backbone]
    learns_edges = config.edge_mask and backbone.reads_edge_weights and backbone.trains_on_edges
    own = {
        "is_registered": config.backbone in BACKBONES.added,
        "edge_mask": method.edge_mask if learns_edges else None,
        "feature_mask": method.feature_mask if config.feature_mask else None,
        "neighbour_labels": bool(config.neighbour_labels),
        "members": config.members if config.backbone == ENSEMBLE else (),
        "latest": config.sampling == "latest",
    }
    return Architecture.model_validate(config.model_dump(include=set(Architecture.model_fields)) | own)


def shortcut_rule(config: Config) -> str:
    """Return what the run does about a shortcut: keep it, remove it, or train both models (auto)."""
    if config.shortcuts != "auto":
        return config.shortcuts
    return "keep" if config.as_published else METHODS[config.method].shortcuts


def needs_second_derivatives(config: Config) -> bool:
    """Return whether the network is differentiated twice. IRM's penalty differentiates only the loss twice."""
    return OBJECTIVES[str(config.objective)].statistics not in (Objective.statistics, Irm.statistics)


def can_be_stacked(config: Config) -> bool:
    """Return whether the objective needs only each environment's risk, or that and its gradient."""
    return OBJECTIVES[str(config.objective)].statistics in (Objective.statistics, GradientVariance.statistics)


def refresh_masks(model: Predictor, context: Context, epoch: int) -> None:
    if isinstance(model.edge_mask, TopEdgeMask):
        place_cut(model.edge_mask, context, epoch)


def unused_settings(config: Config) -> list[str]:
    """The settings that were changed, and that none of the chosen parts reads. `config` is resolved."""
    method = METHODS[config.method]
    names = (config.backbone, str(config.objective), str(config.environment_source))
    tables: tuple[Registry[Any], ...] = (BACKBONES, OBJECTIVES, SOURCES)
    if any(name in table.added for name, table in zip(names, tables)):  # a user's part may read any
        return []
    read = {setting for name, table in zip(names, tables) for setting in table[name].settings_read}
    if method.edge_mask or shortcut_rule(config) != "keep":
        read.add("edge_mask")
    if method.feature_mask or shortcut_rule(config) != "keep":
        read.add("feature_mask")
    if architecture_of(config).edge_mask:
        read |= {"mask_network", "mask_hidden"}
    if architecture_of(config).edge_mask == "top":
        read.add("keep_edges")
    read |= set(method.fitter.settings_read if method.fitter else ())
    optional = {setting for table in tables for part in table.values() for setting in part.settings_read}
    optional |= {"edge_mask", "feature_mask", "mask_network", "keep_edges", *TreeSettings.model_fields}
    optional.remove("as_published")  # every run of an earlier release has it
    changed = [name for name in optional - read if getattr(config, name) != Config.default_of(name)]
    changed += ["penalty_share"] * (
        config.penalty is not None and config.penalty_share != Config.default_of("penalty_share")
    )
    return sorted(name for name in set(changed) if name != "penalty" or config.penalty)


Entry = type[Backbone] | type[Objective] | type[EnvironmentSource] | Method | Callable[[int, int], nn.Module]


def register(name: str, entry: Entry) -> None:
    """Add a backbone, an objective, a source of environments or a method, for the settings to name.

    Args:
        name: The name to choose it by, as in `--backbone NAME`.
        entry: A `Method`; a subclass of `Backbone`, `Objective` or `EnvironmentSource`; or as a backbone, a PyG
            convolution's class, or a function from (inputs, outputs) to a convolution.

    Returns:
        None.
    """
    tables: dict[type, Registry[Any]] = {Backbone: BACKBONES, Objective: OBJECTIVES, EnvironmentSource: SOURCES}
    for base, table in tables.items():
        if isinstance(entry, type) and issubclass(entry, base):
            table.added[name] = entry
            return
    if isinstance(entry, Method):
        METHODS.added[name] = entry
    elif callable(entry) and not isinstance(entry, nn.Module):
        from inl_scale.models.pyg_layers import backbone_of

        BACKBONES.added[name] = backbone_of(name, entry)
    else:
        raise InputError(
            f"cannot register {entry!r}: give a Method, a PyG convolution's class, "
            "or a subclass of Backbone, Objective or EnvironmentSource"
        )


def registered() -> list[tuple[str, Any]]:
    """Return what users have registered, for workers in other processes to `adopt`."""
    tables: tuple[Registry[Any], ...] = (BACKBONES, OBJECTIVES, SOURCES, METHODS)
    return [
        (MODULE, USER_MODEL.get()),
        ("recipe", dict(USER_RECIPE.get())),
        *(item for table in tables for item in table.added.items()),
    ]


@contextmanager
def built_ins_only() -> Iterator[None]:
    """Set aside what users have registered, so that every name means the built-in part while the block runs."""
    with ExitStack() as stack:
        for table in (BACKBONES, OBJECTIVES, SOURCES, METHODS):
            stack.enter_context(patch.object(table, "added", {}))
        yield


def adopt(entries: list[tuple[str, Any]]) -> None:
    (_, model), (_, recipe), *parts = entries
    USER_RECIPE.set(recipe)
    USER_MODEL.set(model)
    for name, entry in parts:
        register(name, entry)
