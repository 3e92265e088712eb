"""Building a network, anew or from its saved record."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.kinds import store_kind
from inl_scale.graph.schema import Schema
from inl_scale.models.ensemble import Ensemble
from inl_scale.models.model import Record
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.utils.errors import InputError
from inl_scale.utils.tensor_file import misfit


def new_predictor(architecture: Architecture, schema: Schema) -> Predictor:
    """Build a network for a plain graph, or the one that the schema's kind of store supplies."""
    if schema.extension:
        return store_kind().new_model(architecture, schema)
    return (Ensemble if architecture.members else Predictor)(architecture, schema)


def predictor_from(tensors: dict[str, Tensor], record: Record) -> Predictor:
    with torch.random.fork_rng(devices=[]):
        model = new_predictor(Architecture(**record["architecture"]), Schema.model_validate(record["schema"]))
    if name := misfit(tensors, model.state_dict()):
        raise InputError(
            f"the saved weights do not fit this network, as at '{name}': pass --model or --plugins as in training"
        )
    model.load_state_dict(tensors)
    expected = record.get("example_outputs")
    found = expected and model.example_outputs()
    if expected and found and not np.allclose(found, expected, rtol=0, atol=1e-3 * np.abs(expected).max()):
        raise InputError(
            "the saved weights fit this --model, but it computes something else with them than the trained "
            "network did: pass the model as it was in training"
        )
    return model.eval()
