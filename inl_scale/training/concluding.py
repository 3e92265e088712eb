"""The end of a run: which of its models it keeps, their calibration, and the first look at the test nodes."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch

from inl_scale.config.tasks import merit
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.evidence import ERRORS, Contrasts
from inl_scale.inference.finishing import Validated, attach, calibrate
from inl_scale.inference.pair import (
    ORDINARY,
    ROBUST,
    ModelPair,
    describe_choices,
    environments_of,
    logits_without_labels,
    with_choices,
)
from inl_scale.inference.saved import SavedModel
from inl_scale.invariance.detector import LinearAssignment
from inl_scale.methods.shortcuts import Proposal, describe_findings
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import at_most
from inl_scale.tasks.noise import fold_scores, standard_error
from inl_scale.training.validation import Best, Validator

MOST_CONTRASTED = 20_000  # validation nodes


def contrasts_of(
    evaluator: Evaluator, robust: Predictor, assignment: LinearAssignment | None, nodes: np.ndarray
) -> Contrasts | None:
    """Measure the difference among the environments on the validation `nodes`."""
    nodes = at_most(nodes, MOST_CONTRASTED)
    logits = logits_without_labels(evaluator, robust, VALID, nodes)
    environments = environments_of(evaluator, robust, assignment, VALID, nodes)
    labels = robust.schema.task.indicators(robust.schema.targets(evaluator.store, nodes))
    return evaluator.group.share_object(Contrasts.fit(logits, environments, labels))


class Conclusion:
    """Validation decides where it can. Otherwise the run keeps both models, and the data to be predicted decides."""

    def __init__(
        self, bests: dict[str, Best], validators: dict[str, Validator], evaluator: Evaluator, is_member: bool
    ) -> None:
        self.bests = bests
        self.evaluator = evaluator
        self.saved = {name: SavedModel.from_bytes(best.model) for name, best in bests.items()}
        self.is_reweighted = all(each.weight is not None for each in validators.values())
        self.raw: dict[str, np.ndarray] = {}
        self.validated: dict[str, Validated] = {}
        self.scores: dict[str, float | None] = {}  # on validation as it is
        for name, validator in validators.items():
            self.nodes = validator.nodes
            self.targets = validator.targets
            self.is_large = validator.loader is not None
            if len(self.nodes):
                model = cast(Predictor, self.saved[name].model)
                self.raw[name] = raw = validator.exact_predictions(model)
                self.scores[name] = evaluator.group.share_object(model.schema.task.score(raw, self.targets))
                self.validated[name] = calibrate(model, evaluator.group, raw, self.targets, validator.weight, is_member)

    def _kept(self, proposal: Proposal | None) -> tuple[list[str], Contrasts | None]:
        if len(self.saved) == 1 or proposal is None or not self.scores:
            return list(self.saved)[:1], None
        robust = self.saved[ROBUST].model
        assert isinstance(robust, Predictor)
        merits = {name: merit(score or 0.0, robust.schema.task.metric) for name, score in self.scores.items()}
        lead = merits[ROBUST] - merits[ORDINARY]
        # A lead within validation's noise could hide a loss of several points where the shortcut lasts.
        if lead > ERRORS * self._noise_of_the_lead(robust.schema):
            return [ROBUST], None
        contrasts = contrasts_of(self.evaluator, robust, proposal.assignment, self.nodes)
        if contrasts:
            return [ORDINARY, ROBUST], contrasts
        return [ROBUST if lead >= 0 else ORDINARY], None

    def _noise_of_the_lead(self, schema: Schema) -> float:
        by_fold = [fold_scores(schema.task, raw, self.targets) for raw in self.raw.values()]
        return self.evaluator.group.share_object(standard_error(*by_fold) or 0.0)

    def model_and_result(
        self, proposal: Proposal | None, seed: int, splits: tuple[str, ...] | None
    ) -> tuple[SavedModel, dict[str, Any]]:
        """Score the kept model on `splits`, or on all. With `splits` it is part of a search, with no attachments."""
        kept, contrasts = self._kept(proposal)
        saved = self.saved[kept[0]]
        if contrasts and proposal:
            saved.model = ModelPair(
                saved.model, cast(Predictor, self.saved[ROBUST].model), contrasts, proposal.assignment
            )
        if splits is None:
            attach(saved, self.evaluator, seed, [self.validated[name] for name in kept if name in self.validated])
        scored, choices = with_choices(saved.model, self.evaluator) if splits is None else (saved.model, {})
        best = self.bests[kept[0]]
        known = {}
        if self.is_large:  # a second pass would differ only by rounding
            known[VALID] = scored.schema.task.recalibrate(torch.from_numpy(self.raw[kept[0]]).double()).numpy()
        result = self.evaluator.results(scored, splits, known)
        # Two models are compared on validation as it is, and so a search compares such runs there too.
        score = self.scores.get(kept[0]) if len(self.saved) > 1 else best.score
        result |= {"best_epoch": best.epoch, "selection": {"score": score, "reweighted": self.is_reweighted}}
        if proposal:
            result["shortcuts"] = {"found": proposal.findings, "valid": self.scores, "kept": kept, "used": choices}
        return saved, result


def describe_shortcuts(report: dict[str, Any]) -> str:
    """Put the `shortcuts` of a result into words."""
    sentences = [describe_findings(report["found"])]
    scores = report["valid"]
    if len(scores) == 2:
        listed = ", and the robust one, which ignores this, ".join(
            f"{scores[name] or 0:.4f}" for name in (ORDINARY, ROBUST)
        )
        sentences.append(f"On validation the ordinary model scores {listed}.")
    if len(report["kept"]) == 2:
        sentences.append(f"The run keeps both. {describe_choices(report['used'])}")
    elif report["kept"] == [ORDINARY]:
        sentences.append("The run keeps the ordinary model, since new data could not show that this has changed.")
        sentences.append("--shortcuts remove trains the robust one alone.")
    else:
        why = "loses nothing there" if len(scores) == 2 else "ignores this"
        sentences.append(
            f"The run keeps the robust model, which {why}. --shortcuts keep trains the ordinary one alone."
        )
    return " ".join(filter(None, sentences))
