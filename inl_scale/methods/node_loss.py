"""The loss of each training node. It holds no other node's label."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from inl_scale.invariance.label_priors import LabelPriors
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.keys import some_of
from inl_scale.tasks.task import Task
from inl_scale.utils.errors import InputError

_INPUTS = ("y", "offset", "node_weight")


class NodeLoss:
    def __init__(
        self,
        task: Task,
        nodes: np.ndarray,
        targets: np.ndarray,
        balanced: bool,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.nodes = torch.as_tensor(nodes, device=device)
        self.y = torch.as_tensor(targets, device=device)
        self.task = task
        self.has_missing_labels = targets.ndim > 1 and targets.dtype.kind != "f" and bool((targets < 0).any())
        self.dtype = dtype
        self.weights = torch.tensor(self.task.class_weights(), dtype=dtype, device=device) if balanced else None
        self.users: Callable[[Tensor, Tensor], Tensor] | None = None
        self.environments: Tensor | None = None
        self.offsets: Tensor | None = None  # of each environment's logits
        self.node_weights: Tensor | None = None

    def with_logit_adjustment(self, shares: LabelPriors, table: np.ndarray) -> NodeLoss:
        """Return the same loss, with the label priors of the environments in `table` taken out."""
        loss = copy.copy(self)
        device = self.y.device
        if shares.weights is None:
            loss.environments = torch.as_tensor(table, device=device).long()
            loss.offsets = torch.as_tensor(shares.offsets, dtype=self.dtype, device=device)
        else:
            loss.node_weights = torch.as_tensor(shares.weights, dtype=self.dtype, device=device)
        return loss

    def positions(self, batch: Blocks) -> Tensor:
        """The seeds' positions among the training nodes."""
        return torch.searchsorted(self.nodes, batch.n_id[: batch.batch_size])

    def inputs_of(self, seeds: Tensor) -> dict[str, Tensor]:
        """Return what the loss needs of each seed. Any other node gets some training node's values."""
        positions = torch.searchsorted(self.nodes, seeds).clamp(max=len(self.nodes) - 1)
        y = self.y.index_select(0, positions.flatten())  # several times faster than indexing, for many labels
        inputs = {"y": y.view(*positions.shape, *y.shape[1:])}
        if self.offsets is not None and self.environments is not None:
            inputs["offset"] = self.offsets[self.environments[positions]]
        if self.node_weights is not None:
            inputs["node_weight"] = self.node_weights[positions]
        return inputs

    def of(self, logits: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return each seed's loss. For logits of [seeds, members, outputs], that is the mean of the members' losses."""
        if logits.ndim == 3:
            members = logits.shape[1]
            repeated = {name: inputs[name].repeat_interleave(members, dim=0) for name in _INPUTS if name in inputs}
            return self.of(logits.flatten(0, 1), repeated).view(-1, members).mean(dim=1)
        logits = logits + inputs["offset"] if "offset" in inputs else logits
        y = inputs["y"]
        losses = self._users(logits, y) if self.users else self.task.loss(logits, y, self.weights)
        return losses * inputs["node_weight"] if "node_weight" in inputs else losses

    @torch.no_grad()
    def of_a_constant_answer(self) -> float:
        """Return the mean loss, over some training nodes, of a model that knows only the label prior."""
        seeds = self.nodes[some_of(len(self.nodes), 1024)]
        logits = torch.from_numpy(self.task.constant_outputs()).to(self.y.device, self.dtype)
        return float(self.of(logits.repeat(len(seeds), 1), self.inputs_of(seeds)).mean())

    def _users(self, logits: Tensor, y: Tensor) -> Tensor:
        """Call the user's loss on class numbers, or on floats in the logits' shape. A missing label is left out."""
        assert self.users
        losses = self.users(logits, self.task.as_outputs(y, logits))
        if losses.shape[:1] != y.shape[:1] or losses.shape[1:] not in ((), logits.shape[1:]):
            raise InputError(f"--loss gave shape {tuple(losses.shape)}: give one for each seed, with reduction='none'")
        if losses.ndim == 1 and self.has_missing_labels:
            raise InputError(
                "--loss gives one loss for each seed, and some labels are missing, which it would learn as 0: "
                "give a loss for each seed and label, with reduction='none'"
            )
        if losses.ndim == 1:
            return losses
        is_known = (y >= 0) if y.ndim > 1 else torch.ones_like(losses)
        return (losses * is_known).sum(dim=1) / is_known.sum(dim=1).clamp(min=1)

    def __call__(self, logits: Tensor, batch: Blocks) -> Tensor:
        return self.of(logits, self.inputs_of(batch.n_id[: batch.batch_size]))
