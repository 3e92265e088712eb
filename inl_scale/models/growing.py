"""An earlier model, grown to read new categories and to predict new classes. It begins by predicting as it did."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from inl_scale.models.module_calls import build
from inl_scale.models.predictor import Predictor
from inl_scale.models.user_module import user_model
from inl_scale.utils.errors import InputError


def _class_axes(model: Predictor) -> dict[str, tuple[int, ...]]:
    """Return the axes of classes in each tensor that has any. A user's network shows them by growing."""
    axes = model.class_axes()
    if model.user_module is None:
        return axes
    shape = model.user_module.shape
    with torch.random.fork_rng(devices=[]):
        larger = build(user_model(), replace(shape, outputs=shape.outputs + 1)).state_dict()
    for name, tensor in model.user_module.module.state_dict().items():
        grown = tuple(axis for axis, sizes in enumerate(zip(tensor.shape, larger[name].shape)) if sizes[0] != sizes[1])
        if len(grown) > 1 or (grown and tensor.shape[grown[0]] % shape.outputs) or model.reads_labels:
            raise InputError(
                "the classes have changed, and --model mixes them in its layers: train without --start-from"
            )
        if grown:
            axes[f"backbone.module.{name}"] = grown
    return axes


def _in_order_of(classes: list[str], old: Tensor, old_classes: list[str], axis: int, fresh: Tensor) -> Tensor:
    """`old`, with each class's part in its new place. An axis may hold the classes once for each head."""
    old = old.movedim(axis, -1).unflatten(-1, (-1, len(old_classes)))
    moved = fresh.movedim(axis, -1).unflatten(-1, (-1, len(classes)))
    moved = moved[tuple(slice(size) for size in old.shape[:-1])].to(old, copy=True)
    shared = [name for name in classes if name in old_classes]
    corner = old[tuple(slice(size) for size in moved.shape[:-1])]
    moved[..., list(map(classes.index, shared))] = corner[..., list(map(old_classes.index, shared))]
    return moved.flatten(-2).movedim(-1, axis)


@torch.no_grad()
def take_weights(model: Predictor, earlier: Predictor, spared: Collection[str] = ()) -> None:
    """Classes are matched by name. New inputs come last, and start with no say. The `spared` tensors stay."""
    classes = model.schema.task.classes
    old_classes = earlier.schema.task.classes
    class_axes = _class_axes(model) if classes != old_classes else {}
    old_state = earlier.state_dict()
    for name, tensor in model.state_dict().items():
        old = old_state.get(name)
        if old is None or name in spared or name.startswith("statistics."):
            continue
        if tensor.ndim > 1 and not name.startswith("backbone.aggregates."):  # new inputs keep their quantiles
            tensor.zero_()
        for axis in class_axes.get(name, ()):
            old = _in_order_of(classes, old, old_classes, axis, tensor)
        corner = tuple(slice(min(sizes)) for sizes in zip(tensor.shape, old.shape))
        tensor[corner] = old[corner].to(tensor)
    biases = [name for name in class_axes if name.endswith(("bias", "prior"))]
    if biases and len(bias := model.state_dict()[biases[-1]]) == len(classes):
        _keep_calibration(bias, model, earlier)


def _keep_calibration(bias: Tensor, model: Predictor, earlier: Predictor) -> None:
    """Move the earlier calibration into the output's bias, since new classes may need another kind."""
    task = model.schema.task
    old = earlier.schema.task
    shifts = {}
    if old.slope and old.shift and not getattr(old, "balanced", False):
        shifts = dict(zip(old.classes, np.divide(old.shift, old.slope)))
    for index, name in enumerate(task.classes):
        if name in old.classes:
            bias[index] += shifts.get(name, 0.0)
        else:
            bias[index] = task.constant_outputs()[index]
