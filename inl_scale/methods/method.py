"""What a method is: a row that names its parts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.models.predictor import EdgeMaskKind, FeatureMaskKind
from inl_scale.ops.collectives import Group


class Fitter(Protocol):
    """An application's way to fit a `Model` that is no network."""

    settings_read: tuple[str, ...]

    def settled(self, config: Config) -> Config:
        """Return the settings with those that it implies."""

    def fit(
        self, store: Store, schema: Schema, config: Config, group: Group, channel: Any, budget: Budget
    ) -> dict[str, Any]:
        """Send the model through the channel, and return what `result.json` holds."""


@dataclass(frozen=True)
class Method:
    """A source of environments and an objective, by name, and the masks that the model learns."""

    environments: str
    objective: str
    edge_mask: EdgeMaskKind = None
    feature_mask: FeatureMaskKind = None
    penalties: tuple[float, ...] = ()  # what `compare` tries
    shortcuts: str = "keep"  # what `--shortcuts auto` means for it
    fitter: Fitter | None = None  # it fits another kind of model, in the place of training a network
