"""From a store and settings to a trainer, which is given only what training may see."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import open_view
from inl_scale.methods.context import Context
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.methods.table import SOURCES, architecture_of
from inl_scale.models.growing import take_weights
from inl_scale.models.linked import new_predictor
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import key_of, seed_torch
from inl_scale.sampling.known_labels import KnownLabels
from inl_scale.start_up import importing
from inl_scale.training.trainer import Trainer


def sampled_hops(config: Config) -> tuple[int, ...]:
    """The fan-out, without hops that no network would read."""
    hops = max(config.layers or 0, 2)
    if config.mask_network == "ego" and architecture_of(config).edge_mask is not None:
        hops += 2
    return config.fanout[:hops]


def new_trainer(
    store: Store,
    schema: Schema,
    config: Config,
    group: Group,
    earlier_environments: Tensor | None = None,
    inherited: Architecture | None = None,
    earlier: Predictor | None = None,
) -> Trainer:
    """Of the model that `config` describes. It must be resolved.

    It has any masks of the `inherited` architecture, and starts from the weights of the `earlier` model.
    """
    with importing():  # PyG is slow to import, and a driver of Ray's workers has no need of it
        from inl_scale.sampling.linked_loader import LinkedEgoGraphs
        from inl_scale.sampling.loader import EgoGraphs

    seed_torch(key_of(config.seed, "weights"), group.device)
    architecture = architecture_of(config)
    if inherited:
        masks = inherited.model_dump(include={"edge_mask", "feature_mask", "projected_directions", "similarity_widths"})
        architecture = architecture.model_copy(update={name: value for name, value in masks.items() if value})
    model = new_predictor(architecture, schema).to(group.device)
    if earlier:
        take_weights(model, earlier)
    resident = config.resident if config.sampler == "compiled" else False  # the extensions sample on the host
    view = open_view(store, model, store.tier_of(TRAIN, config.transductive), group, resident)
    ego_graphs: EgoGraphs
    if schema.linked:
        spec = model.architecture
        ego_graphs = LinkedEgoGraphs(store, view, spec.layers, spec.fanout, spec.latest, group)
    else:
        ego_graphs = EgoGraphs(view, sampled_hops(config), group, config.sampler, config.sampling)
    ego_graphs.summary = model.summaries(view, group)
    ego_graphs.with_edge_attr = model.reads_edge_attr
    nodes = store.labelled(TRAIN)
    if model.reads_labels:
        ego_graphs.labels = KnownLabels.of(store, view, nodes).inputs(
            view, torch.as_tensor(nodes).to(view.device), group
        )
    balanced = config.class_weight == "balanced"
    node_loss = NodeLoss(schema.task, nodes, schema.targets(store, nodes), balanced, model.dtype, group.device)
    domains = None if store.domains is None else store.domains[nodes]
    context = Context(config, view, nodes, domains, ego_graphs, node_loss, group, earlier_environments)
    source = SOURCES[str(config.environment_source)](context)
    return Trainer(model, source.to(group.device))
