"""What moves a prediction: each feature or neighbour is left out in turn, and the change is its contribution."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.diagnostics.occlusion import Occlusion
from inl_scale.apps.diagnostics.omission import Omission
from inl_scale.apps.diagnostics.user_features import UserFeature, by_column, user_features
from inl_scale.apps.relational.stores import row_names
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.predictions import group_by_visible_graph
from inl_scale.models.model import Model

MOST_FEATURES = 200  # of a node, by how far they lie from the usual
MOST_NEIGHBOURS = 100
MOST_TRIALS = 80  # in the search for what the model relies on
RELIED_ON = 12
MOST_ALONG_LINKS = 24  # features; with more, a column counts once for all the links that lead to it


@dataclass
class Reason:
    kind: str
    name: str
    value: str
    contribution: float


def _values_of(schema: Schema, store: Store, node: int, tier: int) -> np.ndarray:
    """Unscaled, by the schema's features, and without the digits that float32 adds."""
    source = schema.source(store)
    stored = sp.csr_matrix(source.features.rows(np.array([node]), tier)).toarray()[0]
    stored = stored.astype(np.float32).astype(str).astype(np.float64)
    values = np.zeros(len(schema.features))
    values[schema.inputs] = np.append(stored + source.manifest.features.offsets(), 0)[schema.columns_in(store)]
    return values


def _shown_summary(part: UserFeature, names: list[str], values: np.ndarray) -> str:
    """The one over the shortest window that has a value; of a column of categories, the commonest there."""
    present = [(*name.rsplit(": ", 1), value) for name, value in zip(names, values) if not np.isnan(value)]
    if not present:
        return "missing"
    shortest = [each for each in present if each[1] == present[0][1]]
    feature, summary, value = max(shortest, key=lambda each: each[2] * ("=" in each[0]))
    category = feature.removeprefix(part.name).removeprefix("=")
    return f"{category} {summary}: {np.expm1(value) if summary.startswith('count') else value:.4g}".strip()


def _shown(part: UserFeature, schema: Schema, values: np.ndarray) -> str:
    if not len(part.positions):
        return ""
    names = schema.features.names_at(part.positions)
    own = values[part.positions]
    if schema.extension and ": " in names[0]:
        return _shown_summary(part, names, own)
    if names[0].startswith(f"{part.name}="):
        return names[own.argmax()].removeprefix(f"{part.name}=") if own.any() else "missing or unseen"
    if np.isnan(own[0]):
        return "missing"
    if names[0] == f"{part.name}[0]":
        return f"[{', '.join(f'{value:.7g}' for value in own[:3])}{', ...' * (len(own) > 3)}]"
    return schema.as_written(part.name, own[0])


def _neighbour(store: Store, neighbour: object) -> str:
    if isinstance(neighbour, tuple):
        return row_names(store, neighbour[0], np.array([neighbour[1]]))[0]
    return str(store.ids[neighbour].as_py())


def reasons_for(evaluator: Evaluator, model: Model, node: int, output: int) -> list[Reason]:
    """For one of the node's outputs, the weightiest first. A contribution is what would be lost without it."""
    store = evaluator.store
    schema = model.schema
    (split,) = group_by_visible_graph(evaluator, np.array([node]))
    occlusion = Occlusion(evaluator, model, split, np.array([node]), (MOST_NEIGHBOURS, 8, 4))
    values = _values_of(schema, store, node, evaluator.tier_for(split))
    unusual = np.zeros(len(values))
    unusual[schema.inputs] = np.nan_to_num(np.abs(values[schema.inputs] - schema.scaling.center) / schema.scaling.scale)
    parts = user_features(model)
    sizes = {part.name: unusual[part.positions].max(initial=0) + bool(schema.extension) for part in parts}
    parts = sorted((part for part in parts if sizes[part.name]), key=lambda part: -sizes[part.name])[:MOST_FEATURES]
    neighbours = occlusion.neighbours()[:MOST_NEIGHBOURS]

    omissions = [part.omission() for part in parts] + [Omission(neighbour=each) for each in neighbours]
    whole, *without = occlusion.predict([Omission(), *omissions])[:, 0, output]
    subjects = [("feature", part.name, _shown(part, schema, values)) for part in parts]
    subjects += [("neighbour", _neighbour(store, each), "") for each in neighbours]
    found = [Reason(*subject, whole - own) for subject, own in zip(subjects, without)]
    return sorted(found, key=lambda reason: -abs(reason.contribution))


def reliance(evaluator: Evaluator, model: Model, nodes: np.ndarray) -> list[tuple[str, float]]:
    """How far the predictions of `nodes` move when a feature is left out of every node.

    With many features, they are left out in blocks, and the block that matters most is halved until they stand alone.
    """
    occlusion = Occlusion(evaluator, model, None, nodes, (8, 4, 2))
    whole, without_edges = occlusion.predict([Omission(), Omission(all_edges=True)])

    def movement(predictions: np.ndarray) -> float:
        return float(np.abs(predictions - whole).max(axis=1).mean())

    def movement_of(block: list[UserFeature]) -> float:
        return movement(occlusion.predict([UserFeature.joined("", block).omission(everywhere=True)])[0])

    parts = user_features(model)
    if model.schema.extension and len(parts) > MOST_ALONG_LINKS:
        parts = by_column(parts)
    blocks = [[part] for part in parts] if len(parts) <= MOST_TRIALS else [parts]
    order = count()
    waiting = [(-movement_of(block), next(order), block) for block in blocks]
    heapq.heapify(waiting)
    found = [("the edges", movement(without_edges))] if occlusion.neighbours() or not model.schema.extension else []
    trials = len(blocks)
    while waiting and len(found) < RELIED_ON:
        effect, _, block = heapq.heappop(waiting)
        if len(block) == 1 or trials >= MOST_TRIALS:
            name = block[0].name if len(block) == 1 else f"{block[0].name} ... {block[-1].name} ({len(block):,})"
            found.append((name, -effect))
            continue
        for half in (block[: len(block) // 2], block[len(block) // 2 :]):
            heapq.heappush(waiting, (-movement_of(half), next(order), half))
            trials += 1
    return sorted(found, key=lambda pair: -pair[1])
