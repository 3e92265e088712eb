"""What a method is, and the candidates that it proposes to the search."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.methods.context import Context, HeldOut
from inl_scale.methods.known_shares import even_weights
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Architecture, EdgeMaskKind, FeatureMaskKind
from inl_scale.ops.collectives import Group

PLAIN = "none"  # the candidate that every method has: the architecture that its settings describe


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
    gated: bool = False  # it also proposes the fixed gates of `inl-plus`, fitted from its environments
    guarded: bool = False  # its source may `correct` the masks and the loss, where it finds a shortcut
    fitter: Fitter | None = None  # it fits another kind of model, in the place of training a network


@dataclass
class Candidate:
    architecture: Architecture
    buffers: dict[str, np.ndarray] = field(default_factory=dict)  # values that are fixed before training


@dataclass
class Proposal:
    """What is settled before training. Checkpoints hold it, so a resumed run never proposes again."""

    others: dict[str, Candidate] = field(default_factory=dict)  # besides the plain one, the simplest first
    valid_weight: np.ndarray | None = None  # of each validation node
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def evens_shares(self) -> bool:
        """Whether the `others` train with the class shares of `env` taken out of their loss."""
        return bool(self.findings.get("uneven_shares"))

    @property
    def preference(self) -> list[str]:
        """The order in which a draw is settled: the simplest first, unless validation holds a shortcut.

        Reweighting a node does not reweight its neighbours, through whom the shortcut still works. So such
        validation favours the plain model, and a draw must not go to it.
        """
        names = [PLAIN, *self.others]
        return names if self.valid_weight is None else names[::-1]


class Proposer:
    """Of the plain model alone."""

    needs_settled_environments = False  # otherwise they are first refreshed before the first epoch

    def propose(self, plain: Architecture, source: EnvironmentSource, context: Context, valid: HeldOut) -> Proposal:
        is_asked = context.config.even_shares
        return Proposal(valid_weight=even_weights(valid.task, valid.targets, valid.domains) if is_asked else None)

    def epoch_figures(self, leader: str, scores: dict[str, float | None]) -> dict[str, Any]:
        """For `metrics.jsonl`, when there are several candidates."""
        return {}

    def describe_epoch(self, line: dict[str, Any]) -> str:
        """`epoch_figures`, for the end of a line of progress."""
        return ""

    def outcome(
        self, proposal: Proposal, chosen: str, scores: dict[str, float | None], plain_result: dict[str, Any]
    ) -> dict[str, Any]:
        """For `result.json`."""
        return {}

    def describe(self, result: dict[str, Any]) -> str | None:
        """`outcome`, in words."""
        return None

    def own_history(self, history: list[dict[str, Any]], result: dict[str, Any]) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, as those of the one model that was kept."""
        return history
