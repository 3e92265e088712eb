"""Graph neural networks that keep working when the data shifts.

The names in `__all__` are the public interface. Each is imported on first use, so that the command
line starts quickly and Ray is loaded only when a job needs it.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inl_scale.api import (
        auto,
        benchmark,
        check,
        compare,
        evaluate,
        explain,
        generate,
        import_graph,
        info,
        load_model,
        predict,
        train,
    )
    from inl_scale.inference.layer_by_layer import infer
    from inl_scale.invariance.corrections import Corrections
    from inl_scale.invariance.masks import Masked
    from inl_scale.invariance.modularity import ModularityEnvironments
    from inl_scale.invariance.penalty import gradient_variance, mean_risk
    from inl_scale.loader.neighbor_loader import NeighborLoader
    from inl_scale.methods.method import Method
    from inl_scale.methods.objective import Objective
    from inl_scale.methods.source import EnvironmentSource
    from inl_scale.methods.table import register
    from inl_scale.models.backbone import Backbone
    from inl_scale.utils.errors import InputError, TrainingError

__all__ = [
    "Backbone", "Corrections", "EnvironmentSource", "InputError", "Masked", "Method", "ModularityEnvironments",
    "NeighborLoader", "Objective", "TrainingError", "auto", "benchmark", "check", "compare", "evaluate", "explain",
    "generate", "gradient_variance", "import_graph", "infer", "info", "load_model", "mean_risk", "predict", "register",
    "train",
]  # fmt: skip

_HOMES = {
    "Backbone": "models.backbone",
    "Corrections": "invariance.corrections",
    "EnvironmentSource": "methods.source",
    "InputError": "utils.errors",
    "Masked": "invariance.masks",
    "ModularityEnvironments": "invariance.modularity",
    "NeighborLoader": "loader.neighbor_loader",
    "gradient_variance": "invariance.penalty",
    "infer": "inference.layer_by_layer",
    "mean_risk": "invariance.penalty",
    "Method": "methods.method",
    "Objective": "methods.objective",
    "TrainingError": "utils.errors",
    "register": "methods.table",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'inl_scale' has no attribute '{name}'")
    return getattr(import_module(f"inl_scale.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
