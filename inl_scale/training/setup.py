"""From a store and settings to a trainer, which is given only what training may see."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.config.run import Config
from inl_scale.graph.kinds import store_kind
from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator, open_view
from inl_scale.loader.padded import can_be_padded
from inl_scale.loader.plan import plan_pass
from inl_scale.methods.context import Context
from inl_scale.methods.label_priors import with_even_shares
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.methods.source import EnvironmentSource
from inl_scale.methods.table import OBJECTIVES, SOURCES, architecture_of, can_be_stacked
from inl_scale.models.building import new_predictor
from inl_scale.models.growing import take_weights
from inl_scale.models.predictor import BACKBONES, Architecture, Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most, key_of
from inl_scale.ops.layers import seed_torch
from inl_scale.ops.threads import thread_count
from inl_scale.training.executor import Executor, RecomputingExecutor
from inl_scale.training.fixed_shapes import FixedShapeExecutor
from inl_scale.training.loop import Trainer
from inl_scale.training.sizes import ensemble_shape, is_ensemble
from inl_scale.training.threaded import ThreadedExecutor
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import MODULE, recipe_part
from inl_scale.utils.start_up import importing

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader
    from inl_scale.loader.views import ViewSource

FITTED_NODES = 4096  # on which the inputs' quantiles are measured
LARGE = 20_000  # nodes; on smaller graphs, layer sampling reaches a score no sooner


def sampled_hops(config: Config) -> tuple[int, ...]:
    """The fan-out, without hops that no network would read."""
    hops = max(config.layers or 0, 2)
    if config.mask_network == "ego" and architecture_of(config).edge_mask is not None:
        hops += 2
    return config.fanout[:hops]


def sampling_for(view: View, config: Config, group: Group) -> str:
    """Layer sampling pays on a CPU, where many seeds have many neighbours in common."""
    if config.sampling != "auto":
        return config.sampling
    is_dense = view.num_nodes >= LARGE and view.num_entries > 4 * max(config.fanout) * view.num_nodes
    return "layer" if is_dense and group.device.type == "cpu" and config.sampler == "compiled" else "uniform"


def takes_fixed_shapes(model: Predictor, view: View, config: Config, group: Group) -> bool:
    """Return whether steps run in fixed shapes. On a CPU the kernels are faster."""
    covers_method = can_be_stacked(config) and not config.recompute
    edits = SOURCES[str(config.environment_source)].edit is not EnvironmentSource.edit
    covers_model = model.backbone.has_fixed_shapes and not (model.edge_mask and model.edge_mask.network.shape.layers)
    covers_sample = (
        config.sampling != "layer"
        and config.sampler == "compiled"
        and can_be_padded(view, config.fanout[: config.layers])
    )
    is_covered = covers_method and not edits and covers_model and covers_sample
    if config.compile and not is_covered:
        raise InputError("--compile needs the fixed-shape step, which docs/clusters.md describes: drop it")
    return is_covered and (config.compile or group.device.type == "cuda")


def takes_threads(config: Config, group: Group) -> bool:
    """Return whether micro-batches run side by side. A user's code may hold state, or use torch's one generator."""
    is_ours = config.backbone != MODULE and config.backbone not in BACKBONES.added
    is_ours &= config.objective not in OBJECTIVES.added and not config.loss
    return is_ours and group.device.type == "cpu" and min(group.gather_objects(thread_count())) > 1


def _executor_for(source: ViewSource, config: Config, group: Group) -> type[Executor]:
    if source.has_fixed_shapes:
        return FixedShapeExecutor
    if config.recompute:
        return RecomputingExecutor
    return ThreadedExecutor if takes_threads(config, group) else Executor


def _source(store: Store, view: View, model: Predictor, config: Config, group: Group) -> ViewSource:
    with importing():  # PyG is slow to import, and a driver of Ray's workers has no need of it
        from inl_scale.loader.views import ViewSource

    if store.extension:
        source: ViewSource = store_kind().new_source(store, view, model, group.device)
    else:
        source = ViewSource(view, group.device, config.sampler, by_layer=sampling_for(view, config, group) == "layer")
        source.padded_fanout = config.fanout[: config.layers] if takes_fixed_shapes(model, view, config, group) else ()
        source.with_edge_attr = model.reads_edge_attr
    return source


def _loader(source: ViewSource, nodes: np.ndarray, config: Config, group: Group) -> NeighborLoader:
    from inl_scale.loader.neighbor_loader import NeighborLoader
    from inl_scale.loader.sources import ToBlocks

    return NeighborLoader(
        source,
        sampled_hops(config),
        torch.from_numpy(nodes),
        shuffle=True,
        seed=config.seed,
        distributed=group,
        batch_size=config.batch_size,
        micro_batch=config.micro_batch,
        transform=ToBlocks(source),
    )


def validation_loader(trainer: Trainer, evaluator: Evaluator, nodes: np.ndarray) -> NeighborLoader:
    """Return a loader that samples the ego-graphs of validation's `nodes` with the fan-out of training."""
    from inl_scale.loader.views import ViewSource

    model = trainer.model
    group = trainer.group
    view = evaluator.view_for(model, VALID)
    source = ViewSource(view, group.device, by_layer=sampling_for(view, trainer.config, group) == "layer")
    source.with_edge_attr = model.reads_edge_attr
    source.summary = model.summaries(view, group)
    known = evaluator.known_labels(view, VALID) if model.reads_labels else None
    source.labels = model.label_inputs(view, torch.as_tensor(nodes, device=view.device), known, group)
    return _loader(source, nodes, trainer.config, group)


@dataclass
class Start:
    """Where a model starts, if not from its settings and fresh weights."""

    masks: dict[str, Any] = field(default_factory=dict)  # changes to its architecture
    buffers: Mapping[str, Tensor] = field(default_factory=dict)
    earlier: Predictor | None = None  # whose weights it takes
    is_resumed: bool = False  # so `buffers` holds all that is fitted before training


def _new_model(store: Store, schema: Schema, config: Config, group: Group, start: Start) -> Predictor:
    seed_torch(key_of(config.seed, "weights"), group.device)
    shape = ensemble_shape(store, schema, config) if is_ensemble(store, config) else {}
    changes = shape | start.masks
    if start.earlier and shape:  # its weights fix all but the number of values in each column
        earlier = start.earlier.architecture
        counts = {name: max(count, shape["categories"].get(name, 0)) for name, count in earlier.categories.items()}
        changes |= earlier.model_dump(include=set(shape)) | {"categories": counts}
    model = new_predictor(Architecture(**architecture_of(config).model_dump() | changes), schema).to(group.device)
    for name, buffer in model.named_buffers():
        if name in start.buffers and start.buffers[name].shape == buffer.shape:
            buffer.copy_(start.buffers[name])
    return model


def _fit_inputs(model: Predictor, context: Context, known: KnownLabels | None, start: Start) -> None:
    if known and not start.is_resumed:
        plan = plan_pass(at_most(context.nodes, FITTED_NODES), 512, context.config.seed, "inputs")
        model.fit_inputs(context.view, known, map(context.loader.blocks_of, plan), context.group)
    if start.earlier:
        take_weights(model, start.earlier, spared=start.buffers)


def _known_labels(store: Store, view: View, model: Predictor) -> KnownLabels | None:
    is_needed = model.reads_labels or model.architecture.members
    return KnownLabels.of(store, view, store.labelled(TRAIN)) if is_needed else None


def new_trainer(
    store: Store,
    schema: Schema,
    config: Config,
    group: Group,
    start: Start | None = None,
    environments: Tensor | None = None,
) -> Trainer:
    """Build the model, loader and trainer that a settled `config` describes. A resumed run gives its `environments`."""
    start = start or Start()
    model = _new_model(store, schema, config, group, start)
    resident = config.resident if config.sampler == "compiled" else False  # the extensions sample on the host
    view = open_view(store, model, store.tier_of(TRAIN, config.transductive), group, resident)
    nodes = store.labelled(TRAIN)
    source = _source(store, view, model, config, group)
    balanced = config.class_weight == "balanced"
    node_loss = NodeLoss(schema.task, nodes, schema.targets(store, nodes), balanced, model.dtype, group.device)
    node_loss.users = recipe_part("loss", config.loss)
    domains = None if store.domains is None else store.domains[nodes]
    node_loss = with_even_shares(node_loss, domains) if config.even_shares else node_loss
    context = Context(
        config, view, nodes, domains, _loader(source, nodes, config, group), node_loss, group, environments
    )
    known = _known_labels(store, view, model)
    _fit_inputs(model, context, known, start)
    source.labels = model.training_inputs(view, known, group) if known else None
    source.summary = model.summaries(view, group)
    return Trainer(model, context, _executor_for(source, config, group))


def sibling(first: Trainer, store: Store, start: Start) -> Trainer:
    """Build the trainer of another model, which shares the first one's loader, environments and initial weights."""
    context = first.context
    # The batches carry what the first model derived from the labels, so this one must derive the same.
    shared = {name: each for name, each in first.model.named_buffers() if name.startswith("statistics.")}
    start = replace(start, buffers={**shared, **start.buffers})
    model = _new_model(store, first.model.schema, first.config, first.group, start)
    _fit_inputs(model, context, _known_labels(store, context.view, model), start)
    trainer = copy.copy(first)
    trainer.context = copy.copy(context)
    trainer.use(model)
    return trainer
