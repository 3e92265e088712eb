"""`inl-plus`: the strengths of gating that are trained side by side, and the validation that chooses among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.stats import chi2, chi2_contingency

from inl_scale.environments.class_conditional import ClassConditional, Sample
from inl_scale.environments.edge_gate import EdgeGate, fit_edge_gate
from inl_scale.environments.feature_gate import FeatureGate, fit_feature_gate
from inl_scale.environments.mixture import Mixture
from inl_scale.environments.streamed import TrainingRows, as_matrix, label_columns
from inl_scale.graph.store import VALID
from inl_scale.graph.view import View
from inl_scale.training.learner import Learner

NONE, FEATURES, EVERYTHING = "none", "features", "features and edges"
SIGNIFICANCE, HEAVIEST = 0.001, 30.0


@dataclass
class Gating:
    learners: dict[str, Learner]  # by strength, weakest first
    valid_weight: np.ndarray | None = None
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def shortcut(self) -> bool:
        """Whether class and environment are so tied that reweighting costs a fifth of the effective sample."""
        weight = self.valid_weight
        return weight is not None and bool(weight.mean() ** 2 < 0.8 * np.square(weight).mean())


def prepare_gating(plain: Learner) -> Gating:
    """`plain` is ERM, and its source holds the environments."""
    context, source = plain.context, plain.source
    table, config = source.table.cpu().numpy(), context.config
    findings: dict[str, Any] = {"environment_sizes": np.bincount(table).tolist(), "validation_reweighted": False}
    gating = Gating({NONE: plain}, None, findings)
    if source.count < 2:
        return gating
    rows = TrainingRows(context)
    fitted = fit_feature_gate(rows, table, source.count)
    edge_gate = fit_edge_gate(rows, table, fitted) if config.edge_mask else None
    if config.feature_mask and fitted.variant.shape[1]:
        gating.learners[FEATURES] = _gated(plain, fitted, None)
    if edge_gate is not None:
        gating.learners[EVERYTHING] = _gated(plain, fitted, edge_gate)
    if len(gating.learners) > 1:
        sample = source.sample if isinstance(source, ClassConditional) else Sample(rows)
        gating.valid_weight = context.group.share_object(
            _validation_weights(context.view, config.transductive, sample, sample.mixture_of(source))
        )
    findings["features_gated_out"] = int((fitted.gate < 0.5).sum())
    findings["directions_projected_out"] = fitted.directions.shape[1]
    findings["validation_reweighted"] = gating.valid_weight is not None
    return gating


def _gated(plain: Learner, fitted: FeatureGate, edge_gate: EdgeGate | None) -> Learner:
    changes: dict[str, Any] = {}
    buffers: dict[str, np.ndarray] = {}
    if plain.context.config.feature_mask:
        changes |= {"feature_mask": "fixed", "projected_directions": fitted.directions.shape[1]}
        buffers |= {"feature_mask.gate": fitted.gate, "feature_mask.directions": fitted.directions}
    if edge_gate is not None:
        changes |= {"edge_mask": "similarity", "mask_hidden": edge_gate.reader.shape[1]}
        center = np.array(plain.model.schema.mean) @ edge_gate.reader
        buffers |= {
            "edge_mask.network.reader": edge_gate.reader,
            "edge_mask.network.center": center,
            "edge_mask.weights": edge_gate.weights,
        }
    learner = plain.sibling(plain.model.architecture.model_copy(update=changes))
    for name, values in buffers.items():
        learner.model.get_buffer(name).copy_(torch.from_numpy(values.copy()))
    return learner


def _validation_weights(training: View, transductive: bool, sample: Sample, mixture: Mixture) -> np.ndarray | None:
    """Weights that make class and environment independent, if validation looks like the training data.

    Such validation rewards the shortcut. Validation from another domain is the better judge as it is.
    """
    store, schema = training.store, training.schema
    nodes = store.labelled(VALID)
    if not len(nodes):
        return None
    view = View(store, schema, store.tier_of(VALID, transductive), training.dtype)
    x = np.concatenate(
        [as_matrix(view.features(chunk)) @ sample.components for chunk in torch.as_tensor(nodes).split(4096)]
    )
    y = label_columns(schema, schema.labels(store, nodes))
    environment, trained = (mixture.posterior(*each)[0][0].argmax(axis=1) for each in ((x, y), (sample.x, sample.y)))
    # Test 1: within classes, the features have the training nodes' mean (Hotelling).
    distance = np.square(mixture.residual(x, y).mean(axis=0)).sum() / (1 / len(x) + 1 / len(sample.x))
    # Test 2: nodes fall in their class's usual environment as often as in training (chi-squared).
    usual = [
        own == mixture.given_class(labels)[0].argmax(axis=1) for own, labels in ((environment, y), (trained, sample.y))
    ]
    counts = np.array([np.bincount(each, minlength=2) for each in usual]) + 0.5
    if min(chi2.sf(distance, x.shape[1]), chi2_contingency(counts).pvalue) < SIGNIFICANCE:
        return None
    overall = np.bincount(trained, minlength=mixture.count) / len(trained)
    return (overall[environment] / mixture.given_class(y)[0][np.arange(len(y)), environment]).clip(max=HEAVIEST)


def describe(findings: dict[str, Any]) -> str:
    sizes = findings["environment_sizes"]
    if len(sizes) < 2:
        return "inl-plus found no clear environments, so it trained as plain ERM does."
    text = (
        f"inl-plus used {len(sizes)} environments, of {', '.join(f'{size:,}' for size in sizes)} nodes. They explain "
        f"{findings['features_gated_out']:,} features, "
        f"and {findings['directions_projected_out']} directions among the rest. "
    )
    scores = ", ".join(
        f"{name} {score:.4f}" for name, score in findings["valid_by_strength"].items() if score is not None
    )
    kind = "reweighted, since it looks like the training data" if findings["validation_reweighted"] else "as it is"
    return (
        text
        + (f"Validation ({kind}) by strength of gating: {scores}. " if scores else "")
        + f"Gated: {findings['strength']}."
    )
