"""How much of a node's surroundings a caller must bring, for the prediction that the whole graph would give."""

from __future__ import annotations

from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK
from inl_scale.graph.edge_summaries import are_edge_summaries
from inl_scale.graph.known_labels import HOPS
from inl_scale.graph.schema import Schema
from inl_scale.models.blend import AnyModel, Blend
from inl_scale.models.predictor import Predictor
from inl_scale.models.tabular import Propagated


def _hops_of_features(schema: Schema) -> int:
    if schema.degree_features or DEGREE_NAMES[0] in schema.features.names:
        return 2  # they hold the neighbours' degrees
    return int(are_edge_summaries(schema.features).any())


def hops_needed(model: AnyModel) -> int | None:
    """The nodes within so many hops, with the edges among them. None if no number of hops is enough."""
    if model.schema.linked or DEGREE_RANK in model.schema.input_names:
        return None
    of_labels = (HOPS[-1] + 1) * model.reads_labels
    if isinstance(model, Blend):
        members = [hops_needed(each) for each in model.models]
        return None if None in members else max(of_labels, *(each or 0 for each in members))
    reads_degrees = isinstance(model, Propagated)  # those of the outermost nodes, which need their own edges
    if isinstance(model, Predictor):
        if model.user_module and model.user_module.reach.hops is None:
            return None
        reads_degrees = model.user_module is None  # the probe has counted a user's
    return max(of_labels, model.hops + max(reads_degrees, _hops_of_features(model.schema)))
