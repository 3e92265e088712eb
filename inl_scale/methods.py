"""The table of methods. A method is a mask, a source of environments and an objective."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from inl_scale.config import Config
from inl_scale.environments.class_conditional import ClassConditional
from inl_scale.environments.editors import Editors
from inl_scale.environments.fixed import Known, Random, Single
from inl_scale.environments.kmeans import KMeans
from inl_scale.environments.modularity import Modularity
from inl_scale.environments.source import EnvironmentSource
from inl_scale.errors import InputError, choose
from inl_scale.models.backbone import Backbone
from inl_scale.models.predictor import BACKBONES, Architecture, EdgeMaskKind, FeatureMaskKind
from inl_scale.objectives.gradient_variance import GradientVariance
from inl_scale.objectives.group_dro import GroupDro
from inl_scale.objectives.irm import Irm
from inl_scale.objectives.objective import MeanRisk, Objective
from inl_scale.objectives.risk_variance import Eerm, Vrex

OBJECTIVES: dict[str, type[Objective]] = {
    "mean-risk": MeanRisk,
    "irm": Irm,
    "vrex": Vrex,
    "groupdro": GroupDro,
    "eerm": Eerm,
    "gradient-variance": GradientVariance,
}

SOURCES: dict[str, type[EnvironmentSource]] = {
    "single": Single,
    "random": Random,
    "known": Known,
    "editors": Editors,
    "kmeans": KMeans,
    "modularity": Modularity,
    "class-conditional": ClassConditional,
}


@dataclass(frozen=True)
class Method:
    environments: str
    objective: str
    edge_mask: EdgeMaskKind = None
    feature_mask: FeatureMaskKind = None
    penalties: tuple[float, ...] = ()  # what `compare` tries: the INL paper's Tables 3 and 4
    gated: bool = False  # its environments fit fixed masks, and do not split the steps


METHODS = {
    "erm": Method("single", "mean-risk"),
    "irm": Method("known", "irm", penalties=(1e-4, 1e-2, 1)),
    "vrex": Method("known", "vrex", penalties=(1e-4, 1e-2, 1, 1e2, 1e4)),
    "groupdro": Method("known", "groupdro", penalties=(1e-3, 1e-2, 1e-1)),
    "eerm": Method("editors", "eerm", penalties=(1 / 3, 0.5, 1, 2, 5)),
    "gil": Method("kmeans", "gradient-variance", "top", penalties=(1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)),
    "inl": Method("modularity", "gradient-variance", "soft", "soft", penalties=(1e-4, 1e-2, 1)),
    "inl-plus": Method("class-conditional", "mean-risk", gated=True),
}


def import_plugins(modules: tuple[str, ...]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugins {module}: {error}: install it, or put its folder on PYTHONPATH") from None


def resolve(config: Config) -> Config:
    """Check the names in `config`, and fill in what it leaves to the method and the backbone."""
    import_plugins(config.plugins)
    method = choose(METHODS, config.method, "method")
    backbone = choose(BACKBONES, config.backbone, "backbone")
    source = config.environment_source or method.environments
    objective = config.objective or method.objective
    choose(SOURCES, source, "source of environments")
    default_penalty = choose(OBJECTIVES, objective, "objective").default_penalty
    if method.gated and source in ("editors", "kmeans", "modularity"):
        raise InputError(
            f"{config.method} needs its environments before training: use --environment-source known, or drop it"
        )
    layers = config.layers or backbone.default_layers
    if layers > len(config.fanout) and not backbone.deep:
        raise InputError(f"--fanout has {len(config.fanout)} hops for {layers} layers: give a count for each layer")
    return config.changed(
        environment_source=source,
        objective=objective,
        layers=layers,
        penalty=default_penalty if config.penalty is None else config.penalty,
    )


def architecture_of(config: Config) -> Architecture:
    method = METHODS[config.method]
    shared = config.model_dump(include=set(Architecture.model_fields) - {"edge_mask", "feature_mask"})
    return Architecture(
        edge_mask=method.edge_mask if config.edge_mask else None,
        feature_mask=method.feature_mask if config.feature_mask else None,
        **shared,
    )


_TABLES: dict[str, dict[str, Any]] = {
    "backbone": BACKBONES,
    "objective": OBJECTIVES,
    "source": SOURCES,
    "method": METHODS,
}
_BUILT_IN = {kind: set(table) for kind, table in _TABLES.items()}


def register(name: str, entry: type[Backbone] | type[Objective] | type[EnvironmentSource] | Method) -> None:
    """Add a backbone, an objective, a source of environments or a method, for settings to name."""
    bases = {"backbone": Backbone, "objective": Objective, "source": EnvironmentSource}
    kinds = [kind for kind, base in bases.items() if isinstance(entry, type) and issubclass(entry, base)]
    if not kinds and not isinstance(entry, Method):
        raise InputError(
            f"cannot register {entry!r}: give a Method, or subclass Backbone, Objective or EnvironmentSource"
        )
    kind = kinds[0] if kinds else "method"
    if name in _BUILT_IN[kind]:
        raise InputError(f"'{name}' is a built-in {kind}: choose another name")
    _TABLES[kind][name] = entry


def registered() -> list[tuple[str, Any]]:
    """What users have added, for workers in other processes to `adopt`."""
    return [
        (name, entry) for kind, table in _TABLES.items() for name, entry in table.items() if name not in _BUILT_IN[kind]
    ]


def adopt(entries: list[tuple[str, Any]]) -> None:
    for name, entry in entries:
        register(name, entry)
