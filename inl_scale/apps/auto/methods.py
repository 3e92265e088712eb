"""The rows that `linear`, `trees` and `self-training` add to the table of methods."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from inl_scale.config.models import TreeSettings
from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.methods.method import Method
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Channel


@dataclass
class StagedFitter:
    """Fits a model of neighbourhood aggregates in stages, among which validation chooses as it does an epoch."""

    kind: str
    settings_read: tuple[str, ...] = ()

    def settled(self, config: Config) -> Config:
        if self.kind == "self-training":
            return config.changed(class_weight="balanced")
        return config.changed(degree_features=config.degree_features or "relative")

    def fit(
        self, store: Store, schema: Schema, config: Config, group: Group, channel: Channel, budget: Budget
    ) -> dict[str, Any]:
        from inl_scale.apps.auto.stages import fit_in_stages  # a run of a network has no need of it

        return fit_in_stages(self.kind, store, schema, config, group, channel, budget)


LINEAR = Method("single", "mean-risk", fitter=StagedFitter("linear"))
TREES = Method("single", "mean-risk", fitter=StagedFitter("trees", tuple(TreeSettings.model_fields)))
SELF_TRAINING = Method("single", "mean-risk", fitter=StagedFitter("self-training"))
