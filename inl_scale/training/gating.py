"""`inl-plus`: the strengths of gating that are trained side by side."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from inl_scale.environments.class_conditional import ClassConditional, Sample
from inl_scale.environments.edge_gate import EdgeGate, fit_edge_gate
from inl_scale.environments.feature_gate import FeatureGate, fit_feature_gate
from inl_scale.environments.streamed import TrainingRows
from inl_scale.graph.manifest import VALID
from inl_scale.methods import SOURCES
from inl_scale.models.predictor import Architecture
from inl_scale.training.learner import Learner
from inl_scale.training.reweighting import validation_weights

NONE = "none"
FEATURES = "features"
EVERYTHING = "features and edges"
# A tie between environments and classes is a shortcut from 0.15, or from 0.05 if they lie so far apart
# that a model learns them first.
LEAST_TIE = 0.15
LEAST_FAR_TIE = 0.05
FAR = 7


@dataclass
class Gating:
    """What is settled before training. Checkpoints hold it, so a resumed run never searches again."""

    architectures: dict[str, Architecture] = field(default_factory=dict)  # of the gated models, weakest first
    valid_weight: np.ndarray | None = None
    findings: dict[str, Any] = field(default_factory=dict)

    def learners(self, plain: Learner) -> dict[str, Learner]:
        return {NONE: plain} | {name: plain.sibling(each) for name, each in self.architectures.items()}


def fit_gating(plain: Learner) -> tuple[Gating, dict[str, Learner]]:
    """`plain` is ERM. Its source is given the environments, for the record."""
    context = plain.context
    config = plain.context.config
    source = SOURCES[str(config.environment_source)](context)
    plain.source.table.copy_(source.table)
    table = source.table.cpu().numpy()
    findings: dict[str, Any] = {"environment_sizes": np.bincount(table).tolist(), "validation_reweighted": False}
    if source.count < 2:
        return Gating(findings=findings), {NONE: plain}
    rows = TrainingRows(context)
    sample = source.sample if isinstance(source, ClassConditional) else Sample(rows)
    mixture = sample.mixture_of(source)
    # One worker's figures decide for all, so that rounding can never send them different ways.
    tie, far, weight = context.group.share_object(
        (
            sample.fitter.tie(mixture).strength[0],
            mixture.nearest()[0] >= FAR,
            validation_weights(context, sample, mixture),
        )
    )
    tied = bool(tie >= (LEAST_FAR_TIE if far else LEAST_TIE))
    learners = {NONE: plain}
    findings |= {"tied_to_classes": tied, "real_communities": False}
    # Untied environments are no shortcut. Their edges may be noise, which only like validation can confirm.
    if len(context.view.store.labelled(VALID)) and (tied or weight is not None):
        feature_gate = fit_feature_gate(rows, table, source.count)
        edge_gate = fit_edge_gate(rows, table, feature_gate)
        if edge_gate and edge_gate.cuts_real_edges:
            edge_gate = None
            tied = tied and bool(far)
            findings["real_communities"] = True
        used = feature_gate if config.feature_mask and feature_gate.variant.shape[1] else None
        if used and tied:
            learners[FEATURES] = _gated(plain, used, None)
        if edge_gate and config.edge_mask:
            learners[EVERYTHING if used else "edges"] = _gated(plain, used, edge_gate)
        findings |= {
            "features_gated_out": int((feature_gate.gate < 0.5).sum()),
            "directions_projected_out": feature_gate.directions.shape[1],
            "variant_edge_share": 1 - edge_gate.real_share if edge_gate else 0,
        }
    architectures = {name: each.model.architecture for name, each in learners.items() if name != NONE}
    findings["validation_reweighted"] = bool(tied and architectures and weight is not None)
    return Gating(architectures, weight if findings["validation_reweighted"] else None, findings), learners


def _gated(plain: Learner, feature_gate: FeatureGate | None, edge_gate: EdgeGate | None) -> Learner:
    changes: dict[str, Any] = {}
    buffers: dict[str, np.ndarray] = {}
    if feature_gate:
        changes |= {"feature_mask": "fixed", "projected_directions": feature_gate.directions.shape[1]}
        buffers |= {"feature_mask.gate": feature_gate.gate, "feature_mask.directions": feature_gate.directions}
    if edge_gate:
        reader = np.hstack(edge_gate.readers)
        changes |= {"edge_mask": "similarity", "similarity_widths": tuple(each.shape[1] for each in edge_gate.readers)}
        buffers |= {
            "edge_mask.network.reader": reader,
            "edge_mask.network.center": edge_gate.center @ reader,
            "edge_mask.log_odds": edge_gate.log_odds,
        }
    learner = plain.sibling(plain.model.architecture.model_copy(update=changes))
    for name, values in buffers.items():
        learner.model.get_buffer(name).copy_(torch.from_numpy(values.copy()))
    return learner


def describe(findings: dict[str, Any]) -> str:
    sizes = findings["environment_sizes"]
    scores = findings["valid_by_strength"]
    if len(sizes) < 2:
        return "inl-plus found no clear environments, so it trained as plain ERM does."
    text = (
        f"inl-plus found {len(sizes)} environments, of {', '.join(f'{size:,}' for size in sizes)} nodes, which are "
        f"{'' if findings['tied_to_classes'] else 'hardly '}tied to the classes."
    )
    text += " They are communities of the real graph." * findings["real_communities"]
    if len(scores) == 1:
        return f"{text} It gated nothing, and trained as plain ERM does."
    text += (
        f" They explain {findings['features_gated_out']:,} features, {findings['directions_projected_out']} "
        f"directions among the rest, and {findings['variant_edge_share']:.0%} of the edges."
    )
    kind = "reweighted, since it looks like the training data" if findings["validation_reweighted"] else "as it is"
    listed = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
    return f"{text} Validation ({kind}) by strength of gating: {listed}. Gated: {findings['strength']}."
