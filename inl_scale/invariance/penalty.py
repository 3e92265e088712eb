"""The two terms of INL's objective (Li et al., 2023, Eq. 8), exact over all ranks under stock DDP.

    L = mean_e R_e + lambda * mean_e |g_e - g|^2

R_e is the mean loss of environment e's nodes on all ranks, g_e its gradient, and g the mean of the g_e.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.ops.collectives import Group

Parts = Tensor | Sequence[Tensor]  # of one batch, or of several


def flat_gradient(value: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """It can be differentiated again."""
    gradients = torch.autograd.grad(value, parameters, create_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def variance_over_environments(gradients: Tensor) -> Tensor:
    """mean_e |g_e - g|^2 of [environments, parameters], or its unbiased estimate from [environments, 2, parameters]."""
    deviations = gradients - gradients.mean(dim=0)
    # A batch's own noise inflates a square, but not the product of two independent halves.
    products = deviations.square() if gradients.ndim == 2 else deviations[:, 0] * deviations[:, 1]
    return products.sum() / len(gradients)


class _Risks:
    """`own` holds this rank's parts of each R_e, by the environment's place among all that are present."""

    def __init__(self, losses: Parts, env: Parts) -> None:
        losses = [losses] if isinstance(losses, Tensor) else list(losses)
        env = [env] if isinstance(env, Tensor) else list(env)
        if [each.shape[:1] for each in losses] != [each.shape for each in env]:
            shapes = [[tuple(each.shape) for each in parts] for parts in (losses, env)]
            raise InputError(
                "losses have shape {} and env {}: give a loss and an environment for each seed, "
                "with reduction='none' and env[:batch_size]".format(*shapes)
            )
        self.group = Group.current(losses[0].device)
        # A rank with no seeds must still join DDP's backward pass.
        self.zero = 0 * torch.stack([each.sum() for each in losses]).sum()
        own_sizes = Counter(torch.cat(env).tolist())
        sizes: Counter[int] = sum(self.group.gather_objects(own_sizes), Counter())
        present = sorted(sizes)
        self.count = len(present)
        self.own: list[tuple[int, Tensor]] = []
        for loss, names in zip(losses, env):
            by_node = loss.flatten(1).mean(dim=1) if loss.ndim > 1 else loss
            for name in names.unique().tolist():
                self.own.append((present.index(name), by_node[names.to(loss.device) == name].sum() / sizes[name]))

    def valued(self, value: Tensor, own_part: Tensor) -> Tensor:
        """`value`, with a gradient that DDP's mean over the ranks turns into the sum of the own parts'."""
        return value + self.group.size * (own_part - own_part.detach())


def mean_risk(losses: Parts, env: Parts) -> Tensor:
    """mean_e R_e, from each seed's loss and environment. Every rank must call it, and gets the same value."""
    risks = _Risks(losses, env)
    own_part = sum((risk / risks.count for _, risk in risks.own), risks.zero)
    return risks.valued(risks.group.sum_(own_part.detach().clone()), own_part)


def gradient_variance(losses: Parts, env: Parts, parameters: Iterable[Tensor]) -> Tensor:
    """mean_e |g_e - g|^2 by `parameters`. Every rank must call it, and gets the same value.

    Given lists, with one batch for each environment, each gradient passes through its own batch alone.
    """
    risks = _Risks(losses, env)
    learned = [each for each in parameters if each.requires_grad]
    if not learned:
        raise InputError("no parameter needs a gradient: pass model.parameters() afresh, since a generator runs out")
    if not risks.count:
        return risks.zero
    own = [(place, flat_gradient(risk, learned)) for place, risk in risks.own]
    gradients = learned[0].new_zeros(risks.count, sum(each.numel() for each in learned))
    for place, gradient in own:
        gradients[place] += gradient.detach()
    risks.group.sum_(gradients).requires_grad_()
    penalty = variance_over_environments(gradients)
    (slopes,) = torch.autograd.grad(penalty, gradients)
    return risks.valued(penalty.detach(), sum((slopes[place] @ gradient for place, gradient in own), risks.zero))
