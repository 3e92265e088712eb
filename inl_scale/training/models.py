"""Which models a run trains: the ordinary one, the robust one that the shortcut detector proposes, or both."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from inl_scale.config.run import Config
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.pair import ORDINARY, ROBUST, both_of
from inl_scale.methods.label_priors import priors_of, validation_weight, with_even_shares
from inl_scale.methods.shortcuts import HeldOut, Proposal, propose
from inl_scale.methods.table import shortcut_rule
from inl_scale.models.model import Model
from inl_scale.models.predictor import MASK_FIELDS, Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.sparse import as_matrix
from inl_scale.training.checkpoint import Snapshot
from inl_scale.training.loop import Trainer
from inl_scale.training.setup import Start, new_trainer, sibling
from inl_scale.utils.tensor_file import section


@dataclass
class Models:
    trainers: dict[str, Trainer]
    valid_weights: dict[str, np.ndarray | None]
    proposal: Proposal | None


def _held_out(store: Store, trainer: Trainer) -> HeldOut | None:
    nodes = store.labelled(VALID)
    if not len(nodes):
        return None
    schema = trainer.model.schema
    view = View(store, schema, store.tier_of(VALID, trainer.config.transductive), trainer.model.dtype)
    domains = None if store.domains is None else store.domains[nodes]
    x = as_matrix(view.features(torch.from_numpy(nodes)), np.float32)
    return HeldOut(x, schema.task.indicators(schema.targets(store, nodes)), domains)


def _going_on_from(earlier: Predictor | None, with_masks: bool) -> Start:
    masks = earlier.architecture.model_dump(include=MASK_FIELDS) if earlier and with_masks else {}
    return Start({name: value for name, value in masks.items() if value}, earlier=earlier)


def _adjust_loss(trainer: Trainer, proposal: Proposal) -> None:
    """Take the label priors of the proposal's environments out of the trainer's loss."""
    context = trainer.context
    loss = context.node_loss
    if proposal.table is not None:
        context.node_loss = loss.with_logit_adjustment(
            priors_of(loss.task, loss.y.cpu().numpy(), proposal.table), proposal.table
        )
    elif "label_priors" in proposal.findings:  # a checkpoint before format 5 holds no table of them
        context.node_loss = with_even_shares(loss, context.domains)


def _assembled(trainers: dict[str, Trainer], proposal: Proposal | None, store: Store) -> Models:
    first = next(iter(trainers.values()))
    asked = validation_weight(store, first.model.schema) if first.config.even_shares else None
    weights: dict[str, np.ndarray | None] = dict.fromkeys(trainers, asked)
    if proposal and ROBUST in trainers:
        _adjust_loss(trainers[ROBUST], proposal)
    if proposal and proposal.valid_weight is not None:
        weights[list(trainers)[-1]] = proposal.valid_weight
    return Models(trainers, weights, proposal)


def resumed_models(store: Store, schema: Schema, config: Config, group: Group, snapshot: Snapshot) -> Models:
    trainers: dict[str, Trainer] = {}
    for name, masks in snapshot.masks.items():
        start = Start(masks, section(snapshot.tensors, f"{name}.model."), is_resumed=True)
        first = next(iter(trainers.values()), None)
        trainers[name] = (
            sibling(first, store, start)
            if first
            else new_trainer(store, schema, config, group, start, snapshot.environments)
        )
    return _assembled(trainers, snapshot.proposal, store)


def new_models(store: Store, schema: Schema, config: Config, group: Group, earlier: Model | None = None) -> Models:
    """Run the detector, unless shortcuts are kept. Each model goes on from its like in an `earlier` run."""
    rule = "keep" if store.extension else shortcut_rule(config)
    sources: list[Any] = both_of(earlier) if earlier else [None]
    was_robust = bool(earlier and sources[-1].architecture.is_robust)
    keeps_masks = rule == "keep" or not earlier or not sources[0].architecture.is_robust
    ordinary = new_trainer(store, schema, config, group, _going_on_from(sources[0], keeps_masks))
    proposal = None if rule == "keep" else propose(ordinary.context, _held_out(store, ordinary), rule == "remove")
    if proposal is None and not (was_robust and rule != "keep"):
        return _assembled({ORDINARY: ordinary}, None, store)
    proposal = proposal or Proposal()
    start = _going_on_from(sources[-1], with_masks=was_robust)
    if not was_robust:
        start.masks = proposal.masks | {"is_robust": True}
        start.buffers = {name: torch.from_numpy(np.array(values)) for name, values in proposal.buffers.items()}
    robust = sibling(ordinary, store, start)
    return _assembled({ROBUST: robust} if rule == "remove" else {ORDINARY: ordinary, ROBUST: robust}, proposal, store)
