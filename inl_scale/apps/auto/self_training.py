"""Self-training with even classes: the surest predictions of each class on unlabelled nodes become labels.

With the classes weighed alike, one that is rare in training can claim the unlabelled nodes that resemble it.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from inl_scale.apps.auto.tabular_fitting import Problem, Stage

SHARES = (0.2, 0.4, 0.6, 0.8, 0.8)  # of each class's predictions, that each round takes as labels
RIDGE = 1.5  # against the summed loss. A looser fit only repeats its first guesses


def fit_linear(x: Tensor, y: Tensor, classes: int, even: bool = True) -> tuple[Tensor, Tensor]:
    """Logistic regression's weight and bias. A row for each class makes its products and softmax far faster."""
    weight, bias = (x.new_zeros(classes, columns, requires_grad=True) for columns in (x.shape[1], 1))
    class_weight = 1 / y.bincount(minlength=classes).clamp(min=1).to(x) if even else None
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=30, history_size=8, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = weight @ x.T + bias
        value = cross_entropy(logits[None], y[None], class_weight) + RIDGE / 2 / len(y) * weight.square().sum()
        value.backward()
        return value

    optimizer.step(objective)
    return weight.detach().T.contiguous(), bias.detach().flatten()


def _surest(probabilities: Tensor, share: float) -> Tensor:
    confidence, guess = probabilities.max(dim=1)
    is_sure = torch.zeros_like(guess, dtype=torch.bool)
    for each in guess.unique().tolist():
        own = guess == each
        is_sure |= own & (confidence >= confidence[own].quantile(1 - share))
    return is_sure


def self_train(x: Tensor, y: Tensor, unlabelled: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    weight, bias = fit_linear(x, y, classes)
    for share in SHARES if len(unlabelled) else ():
        probabilities = (unlabelled @ weight + bias).softmax(dim=1)
        sure = _surest(probabilities, share)
        guesses = probabilities[sure].argmax(dim=1)
        weight, bias = fit_linear(torch.cat([x, unlabelled[sure]]), torch.cat([y, guesses]), classes)
    return weight, bias


def self_training(problem: Problem) -> Iterator[Stage]:
    """One stage: validation is like training, so it cannot tell which round suits the unlabelled nodes."""
    assert problem.unlabelled is not None
    parts = (problem.training.summaries, problem.unlabelled.summaries)
    center = torch.cat(parts).mean(dim=0)
    x, unlabelled = (normalize(each - center) for each in parts)
    weight, bias = self_train(x, problem.targets, unlabelled, len(problem.model.schema.task.classes))
    model = problem.model.with_fitted(center=center, weight=weight, bias=bias)
    yield Stage(float(problem.loss(x @ weight + bias).mean()), model.outputs(problem.valid), lambda: model)
