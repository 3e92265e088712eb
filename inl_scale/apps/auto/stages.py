"""Fitting a model of neighbourhood summaries, and keeping the stage that validation chooses."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import numpy as np
import torch

from inl_scale.apps.auto.self_training import self_training
from inl_scale.apps.auto.tabular_fitting import Problem, boosting, ridge_path
from inl_scale.apps.auto.tabular_models import TABULAR_MODELS, Examples, Narrower, Propagated, Summaries, TabularModel
from inl_scale.config.run import Config
from inl_scale.config.tasks import merit
from inl_scale.config.training import Budget
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import finish
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.label_priors import validation_weight, with_even_shares
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most
from inl_scale.training.events import BestModel, Channel, EpochsDone

MOST_CELLS = 1 << 25  # of the training nodes' summaries and outputs, which are held at once
PATIENCE = 8
STAGES = {"linear": ridge_path, "trees": boosting, "self-training": self_training}


def examples(evaluator: Evaluator, model: TabularModel, split: str, nodes: np.ndarray) -> Examples:
    (summaries,) = evaluator.over_subgraphs(
        model,
        split,
        nodes,
        lambda subgraph: (
            Summaries(subgraph.view, model, subgraph.labels(model), subgraph.group).rows(subgraph.wanted),
        ),
    )
    view = evaluator.view_for(model, split)
    wide = model.narrower.wide_part(view, torch.as_tensor(nodes, device=view.device))
    return Examples(summaries.to(view.device), wide)


def _problem(kind: type[TabularModel], evaluator: Evaluator, schema: Schema, config: Config) -> Problem:
    store = evaluator.store
    view = View(store, schema, store.tier_of(TRAIN, config.transductive), getattr(torch, config.dtype))
    narrower = Narrower.fit(view, kind.components)
    model = kind(schema, narrower, bool(config.neighbour_labels), {})

    cells = model.width + 4 * len(schema.task.classes)
    nodes = at_most(store.labelled(TRAIN), MOST_CELLS // cells)
    training = examples(evaluator, model, TRAIN, nodes)
    device = training.summaries.device
    balanced = config.class_weight == "balanced"
    loss = NodeLoss(schema.task, nodes, schema.targets(store, nodes), balanced, model.dtype, device)
    if config.even_shares and store.domains is not None:
        loss = with_even_shares(loss, store.domains[nodes])

    valid = examples(evaluator, model, VALID, store.labelled(VALID))
    problem = Problem(model, training, partial(loss.of, inputs=loss.inputs_of(loss.nodes)), valid, config, loss.y)
    if kind is Propagated:
        visible = np.arange(evaluator.view_for(model, TRAIN).num_nodes)
        unlabelled = at_most(np.setdiff1d(visible, store.labelled(TRAIN)), MOST_CELLS // cells)
        problem.unlabelled = examples(evaluator, model, TRAIN, unlabelled)
    return problem


def fit_in_stages(
    kind: str, store: Store, schema: Schema, config: Config, group: Group, channel: Channel, budget: Budget
) -> dict[str, Any]:
    """Workers share the summaries, and then each fits the same model."""
    started = time.perf_counter()
    evaluator = Evaluator(store, group, config.transductive, resident=config.resident, fanout=config.eval_fanout)
    problem = _problem(TABULAR_MODELS[kind], evaluator, schema, config)
    targets = schema.targets(store, store.labelled(VALID))
    weight = validation_weight(store, schema) if config.even_shares else None
    history: list[dict[str, Any]] = []
    best_score = None
    for number, stage in enumerate(STAGES[problem.model.kind](problem), 1):
        task = schema.task
        score = None
        if len(targets):
            predictions = task.predictions(stage.valid_outputs).cpu().numpy()
            task = task.tuned(predictions, targets)
            score = group.share_object(task.score(predictions, targets, weight))
        if score is None or best_score is None or merit(score, task.metric) > merit(best_score, task.metric):
            best_score = score
            best_number = number
            best_stage = stage
            best_task = task
        seconds = time.perf_counter() - started - np.sum([line["train_seconds"] for line in history])
        history.append({"epoch": number, "train_seconds": seconds, "loss": stage.loss, "penalty": 0, "valid": score})
        if number - best_number >= PATIENCE or number == budget.retraining_epochs or group.any(budget.is_spent):
            break

    model = best_stage.model()
    model.schema = schema.with_task(best_task)
    saved = SavedModel(model, config.transductive, False, store.fingerprint, None, config.eval_fanout)
    saved = SavedModel.from_bytes(group.share_object(saved.to_bytes()))
    finish(saved, evaluator, config.seed, is_member=budget.splits is not None)
    if group.rank == 0:
        channel.send(EpochsDone(history))
        channel.send(BestModel(saved.to_bytes()))
    result = evaluator.results(saved.model, budget.splits)
    return result | {"best_epoch": best_number, "selection": {"score": best_score, "reweighted": False}}
