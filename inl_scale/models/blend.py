"""A mean of models, with one set of weights for nodes that have known labels in reach and one for the rest."""

from __future__ import annotations

from dataclasses import dataclass

from inl_scale.graph.schema import Schema
from inl_scale.models.predictor import Predictor
from inl_scale.models.tabular import TabularModel


@dataclass
class Member:
    name: str
    model: Predictor | TabularModel
    attached: float  # its weights
    apart: float
    retrained: Predictor | TabularModel | None = None  # on validation's nodes too; it takes half of the weight

    @property
    def models(self) -> list[Predictor | TabularModel]:
        return [self.model] if self.retrained is None else [self.model, self.retrained]


@dataclass
class Blend:
    schema: Schema  # how tables are read, and the task with the blend's own thresholds
    members: list[Member]

    @property
    def models(self) -> list[Predictor | TabularModel]:
        return [model for member in self.members for model in member.models]

    @property
    def reads_labels(self) -> bool:
        """Or at least, where they are."""
        return any(member.model.reads_labels or member.attached != member.apart for member in self.members)

    @property
    def description(self) -> str:
        return ", ".join(member.name for member in self.members)


AnyModel = Predictor | TabularModel | Blend


def network_in(model: AnyModel) -> Predictor | None:
    """The model itself, or a blend's weightiest network."""
    if not isinstance(model, Blend):
        return model if isinstance(model, Predictor) else None
    by_weight = sorted(model.members, key=lambda member: -(member.attached + member.apart))
    return next((member.model for member in by_weight if isinstance(member.model, Predictor)), None)
