"""An earlier model, grown to read new categories and to predict new classes. It begins by predicting as it did."""

from __future__ import annotations

import numpy as np
import torch

from inl_scale.graph.columns import Columns
from inl_scale.graph.feature_names import Features
from inl_scale.graph.scaling import Scaling
from inl_scale.graph.schema import Schema
from inl_scale.models.predictor import Predictor


def _grown_columns(earlier: Columns, fresh: Columns) -> dict[str, object]:
    """The earlier inputs keep their places and their scaling, within bounds that widen to fit the new data."""
    place = {name: index for index, name in enumerate(fresh.input_names)}
    is_item = fresh.features.of_kind("flag", "word")
    known = set(earlier.features.names)
    added = [index for name, index in place.items() if name not in known and is_item[fresh.inputs[index]]]
    features = fresh.features.keeping(np.isin(np.arange(len(is_item)), np.array(fresh.inputs)[added]), numbered=False)

    old = earlier.scaling
    new = fresh.scaling
    lists = {"lower": [-1e30] * earlier.width, "upper": [1e30] * earlier.width} | old.model_dump(exclude_none=True)
    for bound, wider in (("lower", min), ("upper", max)):
        for index, name in enumerate(earlier.input_names):
            if name in place and lists["lower"][index] < lists["upper"][index]:
                own = place[name]
                value = getattr(new, bound)[own] * new.scale[own] + new.center[own]
                lists[bound][index] = wider(lists[bound][index], (value - old.center[index]) / old.scale[index])
    for name in set(lists) - {"quantiles"}:
        lists[name] += [getattr(new, name)[index] for index in added]
    return {
        "features": Features.joined([earlier.features, features]),
        "inputs": [*earlier.inputs, *range(len(earlier.features), len(earlier.features) + len(added))],
        "scaling": Scaling.model_validate(lists),
        "origin": earlier.origin,
        "degree_features": earlier.degree_features,
    }


def grown_schema(earlier: Schema, fresh: Schema) -> Schema:
    """`fresh` is fitted on the new data."""
    task = fresh.task.continuing(earlier.task)
    linked = earlier.linked
    if linked and fresh.linked:
        columns = {
            name: Columns.model_validate(_grown_columns(own, fresh.linked.columns.get(name, own)))
            for name, own in linked.columns.items()
        }
        linked = linked.model_copy(update={"columns": columns})
    conventions = {"directed": earlier.directed, "weighted": earlier.weighted, "weight_scale": earlier.weight_scale}
    of_the_split = ("split", "ids")
    origin = {name: value for name, value in earlier.origin.items() if name not in of_the_split}
    origin |= {name: value for name, value in fresh.origin.items() if name in of_the_split}
    changes = {"task": task, "linked": linked, "origin": origin, "edges": earlier.edges}
    return Schema.model_validate(_grown_columns(earlier, fresh) | conventions | changes)


@torch.no_grad()
def take_weights(model: Predictor, earlier: Predictor) -> None:
    """New inputs come last, and start with no say."""
    classes = model.schema.task.classes
    old_classes = earlier.schema.task.classes
    shared = [name for name in classes if name in old_classes]
    old_state = earlier.state_dict()
    for name, tensor in model.state_dict().items():
        old = old_state.get(name)
        if old is None:
            continue
        if name.startswith("head_output."):
            corner = tuple(slice(min(sizes)) for sizes in zip(tensor.shape[:-1], old.shape[:-1]))
            values = old[corner][..., list(map(old_classes.index, shared))]
            tensor[corner][..., list(map(classes.index, shared))] = values.to(tensor)
            continue
        if tensor.ndim > 1:
            tensor.zero_()
        corner = tuple(slice(min(sizes)) for sizes in zip(tensor.shape, old.shape))
        tensor[corner] = old[corner].to(tensor)
