"""What moves a prediction: each feature or neighbour is left out in turn, and the change is its contribution."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy.sparse as sp

from inl_scale.graph.derived import DEGREE_NAMES, RELATIVE_DEGREE
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.omission import Omission, Probe
from inl_scale.inference.predictions import limited_splits
from inl_scale.models.blend import AnyModel, network_in
from inl_scale.models.linked import LinkedPredictor

MOST_FEATURES = 200  # of a node, by how far they lie from the usual
MOST_NEIGHBOURS = 100
MOST_TRIALS = 80  # in the search for what the model relies on
RELIED_ON = 12


@dataclass
class Part:
    """What a user would call one feature: a column, or one word or item of it."""

    name: str
    features: np.ndarray

    def omission(self, everywhere: bool = False) -> Omission:
        return Omission(self.features, self.name, everywhere)


@dataclass
class Reason:
    kind: str
    name: str
    value: str
    contribution: float


def parts_of(model: AnyModel) -> list[Part]:
    schema = model.schema
    kinds = schema.origin.get("kinds") or {}
    found: dict[str, list[int]] = {}
    for position in schema.inputs:
        column = schema.features.columns[position]
        is_whole = column and kinds.get(column) not in ("text", "set")
        found.setdefault(column if is_whole else schema.features.names[position], []).append(position)
    # Degrees are no column of the user's, and the neighbours speak for them.
    found = {name: own for name, own in found.items() if name not in (*DEGREE_NAMES, RELATIVE_DEGREE)} or found
    network = network_in(model)
    for route in network.routes if isinstance(network, LinkedPredictor) else ():
        columns = schema.linked and schema.linked.columns.get(route.table)
        for column in columns.features.columns if columns else ():
            found.setdefault(f"{route.path}.{column}", [])
    return [Part(name, np.array(positions, int)) for name, positions in found.items()]


def _values_of(schema: Schema, store: Store, node: int) -> np.ndarray:
    """Unscaled, by the schema's features."""
    source = schema.source(store)
    stored = sp.csr_matrix(source.features.rows(np.array([node]), store.last_tier)).toarray()[0]
    values = np.zeros(len(schema.features))
    values[schema.inputs] = np.append(stored + source.manifest.features.offsets(), 0)[schema.columns_in(store)]
    return values


def _shown_summary(part: Part, names: list[str], values: np.ndarray) -> str:
    """The one over the shortest window that has a value; of a column of categories, the commonest there."""
    present = [(*name.rsplit(": ", 1), value) for name, value in zip(names, values) if not np.isnan(value)]
    if not present:
        return "missing"
    shortest = [each for each in present if each[1] == present[0][1]]
    feature, summary, value = max(shortest, key=lambda each: each[2] * ("=" in each[0]))
    category = feature.removeprefix(part.name).removeprefix("=")
    return f"{category} {summary}: {np.expm1(value) if summary.startswith('count') else value:.4g}".strip()


def _shown(part: Part, schema: Schema, values: np.ndarray) -> str:
    if not len(part.features):
        return ""
    names = schema.features.names_at(part.features)
    own = values[part.features]
    if schema.linked and ": " in names[0]:
        return _shown_summary(part, names, own)
    if names[0].startswith(f"{part.name}="):
        return names[own.argmax()].removeprefix(f"{part.name}=") if own.any() else "missing"
    return "missing" if np.isnan(own[0]) else f"{own[0]:.6g}"


def _neighbour(store: Store, neighbour: object) -> str:
    if isinstance(neighbour, tuple):
        return store.row_names(neighbour[0], np.array([neighbour[1]]))[0]
    return str(store.ids[neighbour].as_py())


def reasons_for(evaluator: Evaluator, model: AnyModel, node: int, output: int) -> list[Reason]:
    """For one of the node's outputs, the weightiest first. A contribution is what would be lost without it."""
    store = evaluator.store
    schema = model.schema
    split = next((name for name in limited_splits(evaluator) if node in store.members(name)), None)
    probe = Probe(evaluator, model, split, np.array([node]), (MOST_NEIGHBOURS, 8, 4))
    whole = probe.predict(Omission())[0, output]

    values = _values_of(schema, store, node)
    unusual = np.zeros(len(values))
    unusual[schema.inputs] = np.nan_to_num(np.abs(values[schema.inputs] - schema.scaling.center) / schema.scaling.scale)
    sizes = {part.name: unusual[part.features].max(initial=0) + bool(schema.linked) for part in parts_of(model)}
    parts = sorted((part for part in parts_of(model) if sizes[part.name]), key=lambda part: -sizes[part.name])
    found = [
        Reason("feature", part.name, _shown(part, schema, values), whole - probe.predict(part.omission())[0, output])
        for part in parts[:MOST_FEATURES]
    ]
    for neighbour in probe.neighbours()[:MOST_NEIGHBOURS]:
        without = probe.predict(Omission(neighbour=neighbour))[0, output]
        found.append(Reason("neighbour", _neighbour(store, neighbour), "", whole - without))
    return sorted(found, key=lambda reason: -abs(reason.contribution))


def reliance(evaluator: Evaluator, model: AnyModel, nodes: np.ndarray) -> list[tuple[str, float]]:
    """How far the predictions of `nodes` move when a part is left out of every node.

    With many parts, they are left out in blocks, and the block that matters most is halved until parts stand alone.
    """
    probe = Probe(evaluator, model, None, nodes, (8, 4, 2))
    whole = probe.predict(Omission())

    def movement(omission: Omission) -> float:
        return float(np.abs(probe.predict(omission) - whole).max(axis=1).mean())

    def movement_of(block: list[Part]) -> float:
        together = Omission(np.concatenate([part.features for part in block]), everywhere=True)
        return movement(block[0].omission(everywhere=True) if len(block) == 1 else together)

    parts = parts_of(model)
    blocks = [[part] for part in parts] if len(parts) <= MOST_TRIALS or model.schema.linked else [parts]
    order = count()
    waiting = [(-movement_of(block), next(order), block) for block in blocks]
    heapq.heapify(waiting)
    found = [("the edges", movement(Omission(all_edges=True)))] if probe.neighbours() or not model.schema.linked else []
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
