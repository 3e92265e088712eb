"""From finished candidates to one blend, by validation that mirrors use.

A node is attached if it has known labels within reach, and otherwise apart. What does best differs between the two,
so each has its own validation nodes and its own choice, and a predicted node's own reach picks between them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from inl_scale.apps.auto.blend import Blend, Member
from inl_scale.apps.auto.portfolio import ADAPTING, STIFF
from inl_scale.apps.auto.tabular_models import TabularModel
from inl_scale.apps.auto.validation_set import ERRORS_ON_ANOTHER_DOMAIN, MOST_ERRORS_BEHIND, ValidationSet
from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.methods.known_shares import validation_weight
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group

FEWEST_TO_CHOOSE_BY = 50  # validation nodes, for a choice of their own
FEWEST_FOR_COMMUNITIES = 300  # labelled nodes
LEAST_MOVED_SHARES = 0.35  # self-training wins where the target's classes are rare in training, and hardly elsewhere
MOST_BEHIND_ON_VALIDATION = 0.1


@dataclass
class Finished:
    model: Predictor | TabularModel
    seconds: float
    epochs: int  # or stages, that validation chose
    retrained: Predictor | TabularModel | None = None


def _shares_a_bias(store: Store, schema: Schema) -> bool:
    """Whether validation has training's groups of `env`, and their class shares differ."""
    if store.domains is None or store.extension or validation_weight(store, schema) is None:
        return False
    return np.isin(store.domains[store.labelled(VALID)], store.domains[store.labelled(TRAIN)]).mean().item() > 0.5


class Ensemble:
    def __init__(self, store: Store, schema: Schema, group: Group, transductive: bool = False) -> None:
        self.store = store
        self.transductive = transductive
        self.moved_shares: float | None = None  # from the classes of training to those that self-training predicts
        self.fixed: dict[str, list[float]] = {}  # the weights that an earlier run chose
        self.schema = schema
        self.group = group
        self.candidates: dict[str, Finished] = {}
        self.favourite: str | None = None
        self.hedge: str | None = None  # it gates what may be a shortcut, and gets half of the weight
        self.evens_shares = _shares_a_bias(store, schema)
        self.own = self._validation_of(store)
        self.held_out: ValidationSet | None = None
        view = View(store, schema, store.tier_of(VALID, transductive), torch.float32)
        self.attached = (
            KnownLabels.of(store, view, store.labelled(TRAIN)).attached(view, Group()).numpy()[store.labelled(VALID)]
        )

    def _validation_of(self, store: Store) -> ValidationSet:
        weight = validation_weight(store, self.schema) if self.evens_shares else None
        return ValidationSet(self.schema.task, self.schema.targets(store, store.labelled(VALID)), weight)

    @property
    def can_judge_labels(self) -> bool:
        return self.attached.sum() >= min(FEWEST_TO_CHOOSE_BY, len(self.attached) / 2)

    @property
    def needs_communities(self) -> bool:
        """Where most validation nodes are attached, the rest are stragglers, and not like a separate graph."""
        labelled = len(self.store.labelled(TRAIN)) + len(self.attached)
        return self.attached.mean() > 0.5 and labelled >= FEWEST_FOR_COMMUNITIES and not (self.favourite or self.fixed)

    @property
    def validates_elsewhere(self) -> bool:
        """On domains that training lacks, whose graphs do not touch training's."""
        store = self.store
        if store.domains is None or store.extension or self.attached.any():
            return False
        return not np.isin(store.domains[store.labelled(VALID)], store.domains[store.labelled(TRAIN)]).any()

    def enter(self, name: str, candidate: Finished) -> None:
        self.candidates[name] = candidate
        self.own.predictions[name] = Evaluator(self.store, self.group, self.transductive).predictions(
            candidate.model, VALID
        )

    def enter_retrained(self, name: str, model: Predictor | TabularModel) -> None:
        """It had no validation, so it takes the calibration of its first run."""
        model.schema = self.candidates[name].model.schema
        self.candidates[name].retrained = model

    def reweigh(self, weight: np.ndarray | None, by: str) -> None:
        """Validation holds a shortcut, and still rewards it in part, so the candidate that gates it wins a draw."""
        self.own.weight = weight
        self.favourite = by

    def enter_held_out(self, name: str, model: Predictor | TabularModel, communities: Store) -> None:
        """`model` is the same candidate, trained without those communities."""
        if self.held_out is None:
            self.held_out = self._validation_of(communities)
        self.held_out.predictions[name] = Evaluator(communities, self.group, self.transductive).predictions(
            model, VALID
        )

    def _validation_sets(self) -> dict[str, ValidationSet]:
        own = self.own
        splits = self.favourite is None and min(self.attached.sum(), (~self.attached).sum()) >= FEWEST_TO_CHOOSE_BY
        sets = {"attached": own.part(self.attached) if splits else own, "apart": own}
        if self.held_out and len(self.held_out.predictions.keys() - {ADAPTING}) > 1:
            sets["apart"] = self.held_out
        elif splits and self.attached.mean() <= 0.5:
            sets["apart"] = own.part(~self.attached)
        return sets

    def _members(self) -> dict[str, tuple[str, ...]]:
        sets = self._validation_sets()
        # Sorted, so that the order in which they finished decides nothing.
        names = sorted(self.candidates.keys() - {ADAPTING}) or [ADAPTING]
        readers = [name for name in names if self.candidates[name].model.reads_labels]
        judged_apart = [name for name in names if name not in readers and name in sets["apart"].predictions]
        errors = ERRORS_ON_ANOTHER_DOMAIN if self.validates_elsewhere else MOST_ERRORS_BEHIND
        choices = {}
        for regime, eligible in (("attached", names), ("apart", judged_apart or names)):
            others = [name for name in eligible if name != self.hedge] or eligible
            choices[regime] = sets[regime].chosen(sets[regime].near_the_best(others, readers, errors), self.favourite)
        # Held-out communities still have training's features. A separate graph has not, and there a flexible model
        # loses more than validation can show.
        if sets["apart"] is self.held_out and not set(STIFF) & set(choices["apart"]) and STIFF[0] in judged_apart:
            choices["apart"] += (STIFF[0],)
        return choices

    def _adapted_share(self, chosen: tuple[str, ...], validation: ValidationSet) -> float:
        """None without clear evidence: class shares that have moved far, and no collapse on validation."""
        if (self.moved_shares or 0) < LEAST_MOVED_SHARES or self.favourite or self.hedge:
            return 0.0
        if not validation.predictions.keys() >= {ADAPTING, *chosen}:  # time ran out
            validation = self.own
        behind = (validation.standing(*chosen).score or 0) - (validation.standing(ADAPTING).score or 0)
        return min(1.0, 0.5 + (self.moved_shares or 0)) if behind <= MOST_BEHIND_ON_VALIDATION else 0.0

    def _weights(self, chosen: tuple[str, ...], regime: int, validation: ValidationSet) -> dict[str, float]:
        earlier = {name: self.fixed[name][regime] for name in self.candidates if name in self.fixed}
        if total := sum(earlier.values()):
            return {name: weight / total for name, weight in earlier.items()}
        apart, share = (self.hedge, 0.5) if self.hedge else (ADAPTING, self._adapted_share(chosen, validation))
        return {
            name: (1 - share) * (name in chosen) / len(chosen) + share * (name == apart) for name in self.candidates
        }

    def blend(self) -> tuple[Blend, dict[str, Any]]:
        """The blend, and what `result.json` says of the choice."""
        sets = self._validation_sets()
        choices = self._members()
        weights = [self._weights(choices[name], regime, sets[name]) for regime, name in enumerate(choices)]
        members = []
        lines = []
        mean = 0.0
        for name, candidate in sorted(self.candidates.items()):
            attached, apart = (each.get(name, 0.0) for each in weights)
            if attached or apart:
                members.append(Member(name, candidate.model, attached, apart, candidate.retrained))
            weight = np.where(self.attached, attached, apart)
            mean = mean + weight[:, None] * self.own.predictions[name]
            judged_apart = sets["apart"] is not self.own and name in sets["apart"].predictions
            lines.append(
                {
                    "name": name,
                    "valid": self.own.standing(name).score,
                    "weight": float(weight.mean()),
                    "seconds": candidate.seconds,
                    "valid_apart": sets["apart"].standing(name).score if judged_apart else None,
                    "weight_attached": attached,
                    "weight_apart": apart,
                    "retrained": candidate.retrained is not None,
                }
            )
        task = self.schema.task.tuned(np.asarray(mean), self.own.targets)
        validation = {
            "attached_share": float(self.attached.mean()),
            "held_out_communities": sets["apart"] is self.held_out,
            "score_apart": sets["apart"].standing(*choices["apart"]).score if sets["apart"] is self.held_out else None,
            "reweighted_by": self.favourite,
            "hedged_by": self.hedge,
            "moved_shares": self.moved_shares,
            "even_shares": self.evens_shares,
            "kept_choices": bool(self.fixed),
            "linked": self.store.extension is not None,
        }
        return Blend(self.schema.with_task(task), members), {"candidates": lines, "validation": validation}
