"""Columns whose values are unlike those that a model was trained on."""

from __future__ import annotations

import numpy as np

from inl_scale.graph.moments import column_moments
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import some_of

FAR_DEVIATIONS = 4
LOST_SHARE = 0.3


def unfamiliar_columns(schema: Schema, store: Store) -> list[str]:
    store = schema.source(store)
    moments = column_moments(store.features, some_of(store.num_nodes, 20_000), store.last_tier)
    columns = schema.columns_in(store)
    scaling = schema.scaling
    stored_mean = np.where(columns >= 0, (moments.mean + store.manifest.features.offsets())[columns], 0)
    now, before, deviation, count = np.zeros((4, len(schema.features)))
    now[schema.inputs] = (stored_mean - scaling.center) / scaling.scale
    before[schema.inputs] = scaling.mean
    deviation[schema.inputs] = scaling.deviation
    count[schema.inputs] = moments.count[columns]
    found = []
    for group, span in schema.features.spans():
        if schema.origin.get("kinds", {}).get(group.column) == "category":
            lost = before[span].sum() - now[span].sum()
            if lost > LOST_SHARE:
                found.append(
                    f"'{group.column}' is empty, or was never seen in training, in {lost:.0%} more of the nodes"
                )
        elif group.kind == "number" and deviation[span].any():
            distance = np.abs(now - before)[span] / deviation[span].clip(min=1e-12) * (deviation[span] > 0)
            name = group.all_names()[distance.argmax()]
            if not count[span].any():
                found.append(f"'{name}' is empty")
            elif distance.max() > FAR_DEVIATIONS:
                found.append(f"'{name}' lies {distance.max():,.0f} deviations from training's mean")
    return [f"{text}, so the predictions may be wrong." for text in found]
