"""One worker's networks and optimisers, and how they take an epoch's steps."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.environments.drawn_edges import place_cut
from inl_scale.environments.source import Context, EnvironmentSource
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import open_view
from inl_scale.inference.tensor_file import prefixed, section
from inl_scale.methods import METHODS, OBJECTIVES, SOURCES, architecture_of
from inl_scale.models.masks import TopEdgeMask
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.objectives.risk import NodeLoss
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import key_of, seed_torch
from inl_scale.sampling.loader import EgoGraphs, Part
from inl_scale.sampling.plan import Step
from inl_scale.training.step import Stepper

# At the model's own rate, a product of two learned vectors drives every edge to 1 within a few steps.
EDGE_MASK_RATE = 0.1


def _groups(model: Predictor, rate: float) -> list[dict[str, Any]]:
    slow = [parameter for name, parameter in model.named_parameters() if name.startswith("edge_mask.")]
    rest = [parameter for name, parameter in model.named_parameters() if not name.startswith("edge_mask.")]
    return [{"params": rest, "lr": rate}, {"params": slow, "lr": EDGE_MASK_RATE * rate}]


def _new_model(architecture: Architecture, schema: Schema, config: Config, group: Group) -> Predictor:
    seed_torch(key_of(config.seed, "weights"), group.device)
    return Predictor(architecture, schema).to(group.device)


class Learner:
    def __init__(self, model: Predictor, context: Context, source: EnvironmentSource) -> None:
        self.model = model
        self.context = context
        self.source = source
        config = context.config
        device = context.group.device
        self.objective = OBJECTIVES[str(config.objective)](config, source.count).to(device, model.dtype)
        self.optimizer = torch.optim.Adam(_groups(model, config.lr), weight_decay=config.weight_decay, fused=True)
        self.stepper = Stepper(model, self.objective, context)

    @classmethod
    def create(cls, store: Store, schema: Schema, config: Config, group: Group) -> Learner:
        """`config` must be resolved."""
        model = _new_model(architecture_of(config), schema, config, group)
        resident = config.resident if config.sampler == "compiled" else False  # the extensions sample on the host
        view = open_view(store, model, store.tier_of(TRAIN, config.transductive), group, resident)
        ego_graphs = EgoGraphs(view, sampled_hops(config), group, config.sampler)
        ego_graphs.summary = model.summaries(view, group)
        nodes = store.labelled(TRAIN)
        node_loss = NodeLoss(store, schema, nodes, config.class_weight == "balanced", model.dtype, group.device)
        context = Context(config, view, nodes, ego_graphs, node_loss, group)
        source = "single" if METHODS[config.method].gated else str(config.environment_source)
        return cls(model, context, SOURCES[source](context).to(group.device))

    def sibling(self, architecture: Architecture) -> Learner:
        """Another model, from the same initial weights, for the same batches."""
        context = self.context
        return Learner(_new_model(architecture, self.model.schema, context.config, context.group), context, self.source)

    def refresh(self, epoch: int) -> dict[str, Any]:
        """Bring the environments up to date with the model. Returns figures for `metrics.jsonl`."""
        self.model.eval()
        seed_torch(key_of(self.context.config.seed, "refresh", epoch), self.context.group.device)
        if isinstance(self.model.edge_mask, TopEdgeMask):
            place_cut(self.model.edge_mask, self.context, epoch)
        figures = self.source.refresh(self.model, epoch)
        if self.environments is not None:
            figures["environment_sizes"] = self.environments.bincount(minlength=self.source.count).tolist()
        return figures

    @property
    def environments(self) -> Tensor | None:
        """The environment of each training node, for a method that gives them different ones."""
        source = self.source
        return source.table if source.splits_seeds and (source.count > 1 or source.table.any()) else None

    def plan(self, epoch: int) -> list[Step]:
        return self.source.plan(epoch, self.objective.halves)

    def take_step(self, step: Step, parts: list[Part]) -> Tensor:
        self.model.train()
        self.optimizer.zero_grad()
        values = self.stepper(step, self.source.edit(self.model, step, parts))
        self.optimizer.step()
        return values

    def _modules(self) -> dict[str, torch.nn.Module]:
        return {"model.": self.model, "source.": self.source, "objective.": self.objective}

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        found = {"model_optimizer.": self.optimizer, "source_optimizer.": self.source.optimizer}
        return {prefix: optimizer for prefix, optimizer in found.items() if optimizer is not None}

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for prefix, module in self._modules().items():
            tensors |= prefixed(module.state_dict(), prefix)
        for prefix, optimizer in self._optimizers().items():
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= prefixed(moments, f"{prefix}{index}.")
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for prefix, module in self._modules().items():
            module.load_state_dict(section(tensors, prefix))
        for prefix, optimizer in self._optimizers().items():
            own = section(tensors, prefix)
            state = {int(index): section(own, f"{index}.") for index in {name.split(".")[0] for name in own}}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def sampled_hops(config: Config) -> tuple[int, ...]:
    """The fan-out, without hops that no network would read."""
    reads_ego_mask = config.mask_network == "ego" and architecture_of(config).edge_mask is not None
    return config.fanout[: max(config.layers or 0, 2) + 2 * reads_ego_mask]
