"""From finished candidates to one blend, by validation that mirrors use.

What does best differs between nodes with known labels within reach (`attached`) and nodes without (`apart`). So each
has its own choice, and a predicted node's own reach picks between them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from inl_scale.apps.auto.blend import Blend, Member
from inl_scale.apps.auto.portfolio import ADAPTING, NETWORK
from inl_scale.apps.auto.tabular_models import TabularModel
from inl_scale.apps.auto.validation_set import ERRORS_ON_ANOTHER_DOMAIN, MOST_ERRORS_BEHIND, ValidationSet
from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.ensemble import Ensemble
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group

FEWEST_TO_CHOOSE_BY = 50  # validation nodes, for a choice of their own
LEAST_MOVED_SHARES = 0.35  # self-training wins where the target's classes are rare in training, and hardly elsewhere
MOST_BEHIND_ON_VALIDATION = 0.1


@dataclass
class Finished:
    model: Predictor | TabularModel
    seconds: float
    epochs: int  # or stages, that validation chose
    retrained: Predictor | TabularModel | None = None


class Blender:
    def __init__(self, store: Store, schema: Schema, group: Group, transductive: bool = False) -> None:
        self.store = store
        self.transductive = transductive
        self.moved_shares: float | None = None  # from the classes of training to those that self-training predicts
        self.fixed: dict[str, list[float]] = {}  # the weights that an earlier run chose
        self.schema = schema
        self.group = group
        self.candidates: dict[str, Finished] = {}
        self.own = ValidationSet(schema.task, schema.targets(store, store.labelled(VALID)))
        view = View(store, schema, store.tier_of(VALID, transductive), torch.float32)
        self.attached = (
            KnownLabels.of(store, view, store.labelled(TRAIN)).attached(view, Group()).numpy()[store.labelled(VALID)]
        )

    @property
    def can_judge_labels(self) -> bool:
        return self.attached.sum() >= min(FEWEST_TO_CHOOSE_BY, len(self.attached) / 2)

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
        """It had no validation, so it takes the calibration and the members' weights of its first run."""
        model.schema = self.candidates[name].model.schema
        if isinstance(first := self.candidates[name].model, Ensemble) and isinstance(model, Ensemble):
            model.mixture.copy_(first.mixture)
            model.prior_share.copy_(first.prior_share)
        self.candidates[name].retrained = model

    def _validation_sets(self) -> dict[str, ValidationSet]:
        own = self.own
        splits = min(self.attached.sum(), (~self.attached).sum()) >= FEWEST_TO_CHOOSE_BY
        return {
            "attached": own.part(self.attached) if splits else own,
            "apart": own.part(~self.attached) if splits and self.attached.mean() <= 0.5 else own,
        }

    def _members(self) -> dict[str, tuple[str, ...]]:
        """Near equals are all averaged, since a choice among them would follow validation's noise."""
        sets = self._validation_sets()
        # Sorted, so that the order in which they finished decides nothing.
        names = sorted(self.candidates.keys() - {ADAPTING}) or [ADAPTING]
        readers = [name for name in names if self.candidates[name].model.reads_labels]
        without_labels = [name for name in names if name not in readers or name == NETWORK] or names
        errors = ERRORS_ON_ANOTHER_DOMAIN if self.validates_elsewhere else MOST_ERRORS_BEHIND
        attached = tuple(sets["attached"].near_the_best(names, readers, errors))
        # Where most validation nodes are attached, the rest are stragglers, and say nothing of a separate graph.
        # The default network has members for that case.
        if self.attached.mean() > 0.5 and NETWORK in names:
            return {"attached": attached, "apart": (NETWORK,)}
        return {"attached": attached, "apart": tuple(sets["apart"].near_the_best(without_labels, (), errors))}

    def _adapted_share(self, chosen: tuple[str, ...], validation: ValidationSet) -> float:
        """None without clear evidence: class shares that have moved far, and no collapse on validation."""
        if (self.moved_shares or 0) < LEAST_MOVED_SHARES:
            return 0.0
        if not validation.predictions.keys() >= {ADAPTING, *chosen}:  # time ran out
            validation = self.own
        behind = (validation.standing(*chosen).score or 0) - (validation.standing(ADAPTING).score or 0)
        return min(1.0, 0.5 + (self.moved_shares or 0)) if behind <= MOST_BEHIND_ON_VALIDATION else 0.0

    def _weights(self, chosen: tuple[str, ...], regime: int, validation: ValidationSet) -> dict[str, float]:
        earlier = {name: self.fixed[name][regime] for name in self.candidates if name in self.fixed}
        if total := sum(earlier.values()):
            return {name: weight / total for name, weight in earlier.items()}
        share = self._adapted_share(chosen, validation)
        return {
            name: (1 - share) * (name in chosen) / len(chosen) + share * (name == ADAPTING) for name in self.candidates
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
            "moved_shares": self.moved_shares,
            "kept_choices": bool(self.fixed),
            "linked": self.store.extension is not None,
        }
        return Blend(self.schema.with_task(task), members), {"candidates": lines, "validation": validation}
