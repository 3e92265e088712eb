"""One model with its objective and its optimiser, on one worker."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.inference.tensor_file import misfit, prefixed, section
from inl_scale.methods.method import Candidate
from inl_scale.methods.source import EnvironmentSource
from inl_scale.methods.table import OBJECTIVES, refresh_masks, splits_steps
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import key_of, seed_torch
from inl_scale.sampling.plan import Step
from inl_scale.training.batch_norm import merged_statistics
from inl_scale.training.stacked_step import StackedStepper
from inl_scale.training.step import Stepper


class Trainer:
    """Trainers that share a `source` can share their batches too."""

    def __init__(self, model: Predictor, source: EnvironmentSource) -> None:
        self.model = model
        self.source = source
        self.context = source.context
        config = self.context.config
        self.objective = OBJECTIVES[str(config.objective)](config, source.count)
        self.objective.to(self.context.group.device, model.dtype)
        groups = model.parameter_groups(config.lr)
        decay = config.weight_decay / model.schema.task.terms_in_the_loss
        self.optimizer = torch.optim.Adam(groups, weight_decay=decay, fused=True)
        self.stepper = (StackedStepper if self.context.ego_graphs.padded_fanout else Stepper)(
            model, self.objective, self.context
        )
        self.average = None
        if config.average_steps:
            self.average = copy.deepcopy(model, {id(model.schema): model.schema})

    def kept_model(self) -> Predictor:
        """The one to judge and to save."""
        if self.average is None:
            return self.model
        for ours, latest in zip(self.average.buffers(), self.model.buffers()):
            ours.copy_(latest)
        return self.average

    def sibling(self, candidate: Candidate) -> Trainer:
        """Another model, from the same initial weights, for the same batches."""
        device = self.context.group.device
        seed_torch(key_of(self.context.config.seed, "weights"), device)
        model = Predictor(candidate.architecture, self.model.schema).to(device)
        for name, values in candidate.buffers.items():
            model.get_buffer(name).copy_(torch.from_numpy(values.copy()))
        return Trainer(model, self.source)

    def refresh(self, epoch: int) -> dict[str, Any]:
        """Bring the environments up to date with the model. Returns figures for `metrics.jsonl`."""
        self.model.eval()
        seed_torch(key_of(self.context.config.seed, "refresh", epoch), self.context.group.device)
        refresh_masks(self.model, self.context, epoch)
        figures = self.source.refresh(self.model, epoch)
        if self.environments is not None:
            figures["environment_sizes"] = self.environments.bincount(minlength=self.source.count).tolist()
        return figures

    @property
    def environments(self) -> Tensor | None:
        """The environment of each training node, for a method that gives them different ones."""
        source = self.source
        return source.table if source.splits_seeds and source.count > 1 else None

    def plan(self, epoch: int) -> list[Step]:
        if splits_steps(self.context.config):
            return self.source.plan(epoch, self.objective.halves)
        return self.source.plan_by(torch.zeros_like(self.source.table), epoch, halves=1)

    def take_step(self, step: Step, parts: Any, number: int = 0) -> Tensor:
        self.model.train()
        self.optimizer.zero_grad()
        with merged_statistics(self.model, self.context.group):
            values = self.stepper(step, self.source.edit(self.model, step, parts), number)
        self.optimizer.step()
        if self.average is not None:
            with torch.no_grad():
                for mean, latest in zip(self.average.parameters(), self.model.parameters()):
                    mean.lerp_(latest, 1 / self.context.config.average_steps)
        return values

    def _modules(self) -> dict[str, torch.nn.Module]:
        modules = {"model.": self.model, "source.": self.source, "objective.": self.objective, "average.": self.average}
        return {prefix: module for prefix, module in modules.items() if module is not None}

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
            saved = section(tensors, prefix)
            if name := misfit(saved, module.state_dict()):
                raise InputError(
                    f"the checkpoint is of another network, as at '{name}': pass --model or --plugins as before"
                )
            module.load_state_dict(saved)
        for prefix, optimizer in self._optimizers().items():
            own = section(tensors, prefix)
            indices = {name.split(".")[0] for name in own}
            state = {int(index): section(own, f"{index}.") for index in indices}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
