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
    """A training method, as a row that names its parts. `register` makes it a choice of `--method`.

    Args:
        environments: The name of its source of environments, such as `modularity`, `known` or `random`.
        objective: The name of its objective, such as `gradient-variance`, `vrex` or `mean-risk`.
        edge_mask: `soft` for INL's edge mask, `top` for GIL's, or None.
        feature_mask: `soft` for INL's feature mask, or None.
        penalties: The weights of its penalty that `compare` tries.
        shortcuts: What `--shortcuts auto` means for it: `auto`, `keep` or `remove`.
        fitter: What fits its model, if that is no network.

    Example:
        >>> inl_scale.register("masked-vrex", inl_scale.Method("modularity", "vrex", "soft", "soft"))
    """

    environments: str
    objective: str
    edge_mask: EdgeMaskKind = None
    feature_mask: FeatureMaskKind = None
    penalties: tuple[float, ...] = ()
    shortcuts: str = "keep"
    fitter: Fitter | None = None
