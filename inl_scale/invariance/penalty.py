"""The two terms of INL's objective (Li et al., 2023, Eq. 8), exact over all ranks.

    L = mean_e R_e + lambda * mean_e |g_e - g|^2

R_e is the mean loss of environment e's nodes on all ranks, g_e its gradient, and g the mean of the g_e.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inl_scale.loader.plan import StepBatches
from inl_scale.ops.collectives import Group
from inl_scale.ops.sparse import sent
from inl_scale.utils.errors import InputError

Parts = Tensor | Sequence[Tensor]  # of one batch, or of several


@dataclass
class Cells:
    """Where the sums of a step belong. There is a cell for each of its environments."""

    present: list[int]  # the step's environments, on all ranks
    counts: np.ndarray  # each cell's seeds, on all ranks
    own: list[int]  # the cell of each of this rank's sums, as a position in `present`
    group: Group
    scale: float  # of the local gradient: the world size if the ranks' gradients are averaged, and 1 if summed

    @classmethod
    def of_step(cls, batches: StepBatches, group: Group) -> Cells:
        """Count a step's seeds from its plan, so that the host need not wait for a device."""
        present = sorted({micro.environment for micro in batches.step})
        counts = np.zeros(len(present))
        for micro in batches.step:
            counts[present.index(micro.environment)] += len(micro.seeds)
        # The empty micro-batch of an idle worker adds zeros, so any cell will do for it.
        own = [present.index(micro.environment) if len(micro.seeds) else 0 for micro in batches.micro_batches]
        return cls(present, counts, own, group, scale=1)

    @property
    def weights(self) -> np.ndarray:
        """Return the weight of each of this rank's sums in the mean of all cells' means."""
        return 1 / (self.counts.size * self.counts[self.own].clip(min=1))


def environment_means(sums: Tensor, cells: Cells) -> Tensor:
    """Return each environment's means over its seeds on all ranks, as [environments, statistics].

    `sums` has a row of statistics for each of `cells.own`. This is a differentiable all-reduce: the value is global,
    and the gradient is this rank's own part, so any function of the means is exact once gradients are reduced.
    """
    shares = np.zeros((cells.counts.size, len(cells.own)))
    shares[cells.own, np.arange(len(cells.own))] = 1 / cells.counts[cells.own].clip(min=1)
    own = sent(torch.from_numpy(shares).to(sums.dtype), sums.device) @ sums
    if cells.group.size > 1:
        own = cells.group.sum_(own.detach().clone()) + cells.scale * (own - own.detach())
    return own


def flat_gradient(value: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the gradient as one vector, which can be differentiated again."""
    gradients = torch.autograd.grad(value, parameters, create_graph=True, materialize_grads=True)
    return torch.cat([(each.to_dense() if each.is_sparse else each).flatten() for each in gradients])


def variance_over_environments(gradients: Tensor) -> Tensor:
    """Return mean_e |g_e - g|^2 of a matrix with a row for each environment."""
    return (gradients - gradients.mean(dim=0)).square().sum() / len(gradients)


def _summed_losses(losses: Parts, env: Parts) -> tuple[list[Tensor], Cells]:
    """A sum for each environment of each batch. A batch with no seeds gives a 0, to join DDP's backward pass."""
    losses = [losses] if isinstance(losses, Tensor) else list(losses)
    env = [env] if isinstance(env, Tensor) else list(env)
    if [each.shape[:1] for each in losses] != [each.shape for each in env]:
        shapes = [[tuple(each.shape) for each in parts] for parts in (losses, env)]
        raise InputError(
            "losses have shape {} and env {}: give a loss and an environment for each seed, "
            "with reduction='none' and env[:batch_size]".format(*shapes)
        )
    group = Group.current(losses[0].device)
    sizes: Counter[int] = sum(group.gather_objects(Counter(torch.cat(env).tolist())), Counter())
    present = sorted(sizes) or [0]
    sums, own = [], []
    for loss, names in zip(losses, env):
        by_seed = loss.flatten(1).mean(dim=1) if loss.ndim > 1 else loss
        for name in names.unique().tolist() or present[:1]:
            sums.append(by_seed[names.to(loss.device) == name].sum())
            own.append(present.index(name))
    return sums, Cells(present, np.array([sizes[name] for name in present]), own, group, scale=group.size)


def mean_risk(losses: Parts, env: Parts) -> Tensor:
    """Compute mean_e R_e, the mean over the environments of their mean losses, on all ranks.

    Args:
        losses: Each seed's loss; or a list of those, with an entry for each batch of a step.
        env: Each seed's environment, in the same form.

    Returns:
        A scalar. Every rank must call this, and gets the same value.

    Example:
        >>> inl_scale.mean_risk(torch.tensor([1.0, 3.0, 8.0]), torch.tensor([0, 0, 1]))
        tensor(5.)
    """
    sums, cells = _summed_losses(losses, env)
    return environment_means(torch.stack(sums)[:, None], cells).mean()


def gradient_variance(losses: Parts, env: Parts, parameters: Iterable[Tensor]) -> Tensor:
    """Compute INL's penalty mean_e |g_e - g|^2, where g_e is the gradient of environment e's risk and g their mean.

    Args:
        losses: Each seed's loss. Given a list with a batch for each environment, each gradient passes through its own
            batch alone, which is much cheaper.
        env: Each seed's environment, in the same form.
        parameters: The parameters to differentiate by.

    Returns:
        A scalar that can be differentiated. Every rank must call this, and gets the same value.

    Example:
        >>> weight = torch.ones(1, requires_grad=True)
        >>> inl_scale.gradient_variance(weight * torch.tensor([1.0, 3.0]), torch.tensor([0, 1]), [weight]).item()
        1.0
    """
    sums, cells = _summed_losses(losses, env)
    learned = [each for each in parameters if each.requires_grad]
    if not learned:
        raise InputError("no parameter needs a gradient: pass model.parameters() afresh, since a generator runs out")
    gradients = torch.stack([flat_gradient(each, learned) for each in sums])
    return variance_over_environments(environment_means(gradients, cells))
