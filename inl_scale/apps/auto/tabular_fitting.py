"""The baselines `linear` and `trees`. Each is fitted in stages, among which validation chooses as it does an epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from inl_scale.apps.auto.tabular_models import Examples, TabularModel, lightgbm_threads
from inl_scale.config.run import Config
from inl_scale.ops.memory import release_freed_memory

RIDGE_PATH = (1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1)  # times --weight-decay
WIDE_GAIN = 8  # a row of length 1 then weighs about as much as 64 standardised summaries
ROUNDS_A_STAGE = 10
MOST_STAGES = 60
LARGE_OUTPUTS = 1 << 17  # cells
MOST_TREES = 8000  # with many outputs, fewer rounds each take a longer step


@dataclass
class Problem:
    model: TabularModel  # as yet unfitted
    training: Examples
    loss: Callable[[Tensor], Tensor]  # from the training nodes' outputs to their losses
    valid: Examples
    config: Config
    targets: Tensor
    unlabelled: Examples | None = None


@dataclass
class Stage:
    loss: float
    valid_outputs: Tensor
    model: Callable[[], TabularModel]


def ridge_path(problem: Problem) -> Iterator[Stage]:
    """The minimum of the mean loss + penalty / 2 * |w|^2 on standardised summaries, for ever smaller penalties."""
    model = problem.model
    summaries = problem.training.summaries
    center = summaries.mean(dim=0)
    scale = summaries.std(dim=0, correction=0).clamp(min=1e-3)
    standardised = Examples((summaries - center) / scale, problem.training.wide)
    bias = torch.from_numpy(model.schema.task.constant_outputs()).to(summaries)
    weight = summaries.new_zeros(len(bias), len(center))  # a row for each output makes thin products faster
    wide_weight = summaries.new_zeros(len(model.narrower.rarity) * model.narrower.is_wide, len(bias))
    parameters = [each.requires_grad_() for each in (weight, wide_weight, bias)]

    def minimise(penalty: float) -> float:
        optimizer = torch.optim.LBFGS(parameters, max_iter=40, history_size=8, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimizer.zero_grad()
            fitted = model.with_fitted(weight=weight.T, wide_weight=WIDE_GAIN * wide_weight, bias=bias)
            outputs = fitted.outputs(standardised)
            value = problem.loss(outputs).mean() + penalty / 2 * (weight.square().sum() + wide_weight.square().sum())
            value.backward()
            return value

        optimizer.step(objective)
        return objective().item()

    for factor in RIDGE_PATH:
        loss = minimise(factor * problem.config.weight_decay / model.schema.task.terms_in_the_loss)
        with torch.no_grad():
            unscaled = (weight / scale).T.contiguous()
            fitted = model.with_fitted(
                weight=unscaled, wide_weight=WIDE_GAIN * wide_weight, bias=bias - center @ unscaled
            )
        yield Stage(loss, fitted.outputs(problem.valid), lambda fitted=fitted: fitted)  # type: ignore[misc]


def boosting(problem: Problem) -> Iterator[Stage]:
    """Newton boosting on the task's own loss, with a tree for each output in each round."""
    import lightgbm

    config = problem.config
    task = problem.model.schema.task
    summaries = problem.training.summaries
    bias = torch.from_numpy(task.constant_outputs()).to(summaries)
    stages = int(np.clip(MOST_TREES // (ROUNDS_A_STAGE * len(bias)), 2, MOST_STAGES))
    parameters = {
        "objective": "none",
        "num_class": len(bias),
        "num_leaves": config.leaves,
        "learning_rate": max(config.shrinkage, min(0.3, 1 / stages)),
        "min_data_in_leaf": int(np.clip(len(summaries) // 20, 1, 20)),
        "feature_fraction": 0.3 if summaries.shape[1] > 10 else 1,
        "bagging_fraction": 0.8 if len(summaries) > 100 else 1,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
        "max_delta_step": 2.0,
        "max_bin": 63,
        "feature_pre_filter": False,
        "seed": config.seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": lightgbm_threads(),
        "verbosity": -1,
    }
    table = lightgbm.Dataset(summaries.cpu().numpy(), np.zeros(len(summaries)), params=parameters)
    booster = lightgbm.Booster(parameters, table)
    unit = 0.25 / task.curvature(0 * bias[None]).mean()  # so that the limits on a leaf mean the same for any task
    losses = []

    def derivatives(steps: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        outputs = (bias + torch.from_numpy(steps).to(bias).reshape(len(summaries), -1)).requires_grad_()
        loss = problem.loss(outputs).sum()
        losses.append(loss.item() / len(summaries))
        (slope,) = torch.autograd.grad(loss, outputs)
        curvature = task.curvature(outputs.detach())
        return (unit * slope).cpu().numpy().reshape(steps.shape), (unit * curvature).cpu().numpy().reshape(steps.shape)

    def model_after(rounds: int) -> TabularModel:
        text = np.frombuffer(booster.model_to_string(num_iteration=rounds).encode(), np.uint8)
        return problem.model.with_fitted(text=torch.from_numpy(text.copy()), bias=bias)

    valid = problem.valid.summaries.cpu().numpy()
    valid_outputs = bias.expand(len(valid), -1)
    for _ in range(stages):
        before = booster.current_iteration()
        for _ in range(ROUNDS_A_STAGE):
            booster.update(fobj=derivatives)
            if len(summaries) * len(bias) > LARGE_OUTPUTS:  # each round's trees would pin its freed derivatives
                release_freed_memory()
        rounds = booster.current_iteration()
        if len(valid) and rounds > before:
            steps = booster.predict(valid, before, rounds - before, raw_score=True, num_threads=lightgbm_threads())
            valid_outputs = valid_outputs + torch.from_numpy(steps).to(bias).reshape(len(valid), -1)
        yield Stage(losses[-1], valid_outputs, partial(model_after, rounds))
