"""Weighing what `check` finds in a column by how much the model uses that column."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from inl_scale.apps.diagnostics.columns import SHIFTED, Finding
from inl_scale.apps.diagnostics.occlusion import Occlusion
from inl_scale.apps.diagnostics.omission import Omission
from inl_scale.apps.diagnostics.profile import Profile, gravest
from inl_scale.apps.diagnostics.user_features import UserFeature, user_features
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.model import Model
from inl_scale.ops.keys import at_most

FULL_USE = 0.04  # deviations of the label, by which predictions move: 2 points of an even chance
MOST_WEIGHED = 12
WIDEST_WEIGHED = 300  # features of one column; a wider one, such as a text, counts in full
_PROBED_NODES = 64


def _feature_of(model: Model, name: str) -> UserFeature:
    schema = model.schema
    if schema.extension:
        column = "." + name.partition(".")[2]
        return UserFeature.joined(name, (each for each in user_features(model) if each.name.endswith(column)))
    pairs = zip(schema.features.columns, schema.features.names)
    return UserFeature(name, np.flatnonzero([name in pair for pair in pairs]), frozenset())


def _weighed(finding: Finding, use: float) -> Finding:
    if not finding.is_fault:
        return replace(finding, size=use * finding.size, use=use)
    if use >= 0.5:
        return replace(finding, use=use)
    text = f"{finding.text} (the model hardly uses it)"  # but it is still worth a look
    return replace(finding, size=max(use * finding.size, 2 * SHIFTED), text=text, is_fault=False, use=use)


def weighed_findings(profile: Profile, evaluator: Evaluator, model: Model, nodes: np.ndarray) -> list[Finding]:
    """A column's use is how far the predictions move when it is drawn afresh, as it was spread in training.

    Leaving it out would show nothing for a column that has already been lost.
    """
    findings = profile.findings(model.schema, evaluator.store, nodes)
    moved = [each for each in findings if each.is_a_column and each.shift > SHIFTED][:MOST_WEIGHED]
    features = [_feature_of(model, each.name) for each in moved]
    features = [each for each in features if 0 < len(each.positions) + len(each.columns) <= WIDEST_WEIGHED]
    if not features:
        return findings
    occlusion = Occlusion(evaluator, model, None, at_most(nodes, _PROBED_NODES), (8, 4, 2))
    omissions = [replace(each.omission(everywhere=True), is_redrawn=True) for each in features]
    whole, *redrawn = occlusion.predict([Omission(), *omissions])
    movements = (np.abs(redrawn - whole) / model.schema.task.label_deviations()).max(axis=2).mean(axis=1)
    uses = {each.name: min(1.0, float(movement) / FULL_USE) for each, movement in zip(features, movements)}
    return gravest([_weighed(each, uses[each.name]) if each.name in uses else each for each in findings])
