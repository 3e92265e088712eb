"""The settings of a training run, gathered from the packages that read them into the flat `config.yaml`."""

from __future__ import annotations

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import model_validator

from inl_scale.config.methods import EermSettings, InlSettings, MethodSettings
from inl_scale.config.models import ModelSettings, TreeSettings
from inl_scale.config.resources import Resources
from inl_scale.config.sampling import SamplingSettings
from inl_scale.config.schema import ReadingSettings, SchemaSettings
from inl_scale.config.training import FitSettings, TrainingSettings
from inl_scale.utils import compat
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import load_yaml
from inl_scale.utils.registry import MODULE


class Config(
    Resources,
    FitSettings,
    EermSettings,
    InlSettings,
    SamplingSettings,
    TrainingSettings,
    TreeSettings,
    ModelSettings,
    MethodSettings,
    ReadingSettings,
    SchemaSettings,
):
    """`model_fields_set` holds what was asked for. `methods.table.resolve` adds what that implies."""

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.precision != "full" and self.dtype != "float32":
            raise ValueError(f"--precision {self.precision} needs --dtype float32")
        return self

    @property
    def reads_x_as_given(self) -> bool:
        return self.backbone == MODULE and not self.edge_summaries and not self.degree_features

    def identity(self) -> dict[str, Any]:
        """The settings that decide the weights at each step, which a resumed run must share."""
        free = {"epochs", "patience", "recompute", "compile"}
        free |= {"checkpoint_epochs", "checkpoint_seconds", "keep_checkpoints"}
        return self.model_dump(mode="json", exclude=free | set(Resources.model_fields))

    def to_yaml(self) -> str:
        record = {"format": compat.FORMAT} | self.model_dump(mode="json")
        return yaml.safe_dump(record, sort_keys=False, default_flow_style=None)


# The settings that each choice fills in, where they are not given.
IMPLIED_BY = {
    "method": ("objective", "environment_source", "penalty"),
    "objective": ("penalty",),
    "backbone": ("layers",),
}


def format_of_run(text: bytes) -> int | None:
    """Return the format of a run's config, or None for a user's own. A run's lists every setting, asked for or not."""
    with suppress(yaml.YAMLError):
        settings = yaml.safe_load(text)
        if isinstance(settings, dict) and "seed" in settings:
            return compat.format_of_settings(settings)
    return None


def is_run_config(file: str | PathLike[str] | None) -> bool:
    return file is not None and Path(file).is_file() and bool(format_of_run(Path(file).read_bytes()))


def overlaid(saved: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Lay `overrides` over saved settings. What one method or backbone implied does not carry over to another."""
    outdated: set[str] = set()
    for choice, implied in IMPLIED_BY.items():
        if "objective" in saved and choice in saved and overrides.get(choice, saved[choice]) != saved[choice]:
            outdated.update(implied)
    return {name: value for name, value in saved.items() if name not in outdated} | overrides


def load_config(file: str | PathLike[str] | None, overrides: dict[str, Any]) -> Config:
    """Settings from a YAML file, if any, with `overrides` on top."""
    if file is None:
        return Config.parse(overrides)
    saved = load_yaml(Path(file)) or {}
    if not isinstance(saved, dict):
        raise InputError(f"{file} must hold lines of the form 'setting: value'")
    named = {str(key).replace("-", "_"): value for key, value in saved.items()}
    named = compat.upgraded_settings(named) if is_run_config(file) else named
    return Config.parse(overlaid(named, overrides), origin=f"with {file}: ")
