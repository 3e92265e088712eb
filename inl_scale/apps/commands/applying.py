"""Applying a finished run to data: what `predict`, `evaluate`, `check` and `explain` share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from inl_scale.apps.auto.blend import Blend
from inl_scale.apps.auto.tabular_models import TabularModel
from inl_scale.apps.commands.settings import EvaluateOptions, PredictOptions, ScoreOptions
from inl_scale.apps.diagnostics.attachment import profile_of
from inl_scale.apps.diagnostics.columns import Finding
from inl_scale.apps.diagnostics.profile import gravest, groups_to_judge
from inl_scale.apps.diagnostics.weighing import weighed_findings
from inl_scale.apps.relational.stores import summarises_earlier_labels
from inl_scale.apps.tables.opening import opened
from inl_scale.apps.tables.recipe import Reading
from inl_scale.config.resources import Resources
from inl_scale.engines import torchrun
from inl_scale.engines.job import local_device
from inl_scale.engines.launch import launch
from inl_scale.engines.placing import placed
from inl_scale.engines.scoring import EvaluationJob
from inl_scale.graph.known_labels import UNSCORED, may_be_inputs
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.graph.view import CPU
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import ORDINARY, ROBUST, ModelPair, both_of, describe_choices
from inl_scale.inference.saved import SavedModel
from inl_scale.models.model import Model
from inl_scale.ops.collectives import Group
from inl_scale.tasks.table import has_label
from inl_scale.tasks.task import Task, listing
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import is_follower
from inl_scale.utils.registry import import_plugins

SERIOUS_SHIFT = 0.3
MOST_NOTICES = 5


def load_saved(run: Path, options: EvaluateOptions) -> SavedModel:
    import_plugins(options.plugins)
    return as_asked(SavedModel.load(run), options)


def pinned(saved: SavedModel, shortcuts: str) -> SavedModel:
    """Return the run with just the model that `--shortcuts keep` or `remove` names."""
    model = saved.model
    if shortcuts == "auto":
        return saved
    if not isinstance(model, ModelPair):
        is_robust = bool(model.network and model.network.architecture.is_robust)
        if is_robust != (shortcuts == "remove"):
            kind = "a robust" if is_robust else "an ordinary"
            notice(
                f"The run kept only {kind} model, so that is used. `train --shortcuts {shortcuts}` trains the other."
            )
        return saved
    notice(f"Using the {ORDINARY if shortcuts == 'keep' else ROBUST} model, as --shortcuts {shortcuts} asks.")
    if shortcuts == "keep":
        return replace(saved, model=model.ordinary)
    profile = saved.attachments.get("profile")
    attachments = saved.attachments | {"profile": profile and profile | {"validation": profile["robust_validation"]}}
    return replace(saved, model=model.robust, attachments=attachments)


def as_asked(saved: SavedModel, options: EvaluateOptions) -> SavedModel:
    """Return a copy, whose settings and choices the caller may change."""
    saved = pinned(saved, options.shortcuts)
    model = copy.copy(saved.model)
    if isinstance(model, ModelPair):
        model.ordinary = copy.copy(model.ordinary)
        model.robust = copy.copy(model.robust)
    return replace(
        saved, model=model, eval_fanout=options.eval_fanout or saved.eval_fanout, precision=options.precision
    )


def change_task(model: Model, change: Callable[[Task], Task]) -> None:
    for each in both_of(model):
        each.schema = each.schema.with_task(change(each.schema.task))


def choose_models(saved: SavedModel, store: Store, device: torch.device = CPU) -> dict[str, dict[str, Any]]:
    """In a run with two models, let the data choose between them, and say how it did."""
    if not isinstance(saved.model, ModelPair):
        return {}
    choices = saved.model.choose(Evaluator.of(saved, store, Group(device=device)))
    notice(describe_choices(choices))
    return choices


def _point_out_shifts(findings: list[Finding]) -> None:
    for finding in findings[:MOST_NOTICES]:
        if finding.shift > SERIOUS_SHIFT:
            notice(f"'{finding.name}' {finding.text}. The predictions may be wrong: `inl-scale check` says more.")


def _check_earlier_labels(saved: SavedModel, store: Store) -> None:
    model = both_of(saved.model)[0]
    reads_summaries = any(
        isinstance(each, TabularModel) for each in (model.models if isinstance(model, Blend) else [model])
    )
    if reads_summaries and summarises_earlier_labels(model.schema) and not has_label(store.labels).any():
        raise InputError(
            f"the model reads earlier labels, under known_after, and the task of {store.name} has none: "
            "keep its labelled rows above the new ones"
        )


def _is_the_training_data(saved: SavedModel, store: Store) -> bool:
    """Links that are only predicted have no negatives, and so another fingerprint."""
    digest = store.manifest.report.digest
    profile = profile_of(saved) if digest else None
    return store.has_fingerprint(saved.trained_on) or bool(profile and digest == profile.digest)


@contextmanager
def opened_for(saved: SavedModel, data: Any, resources: Resources | None = None, warn: bool = True) -> Iterator[Store]:
    """`data` as the model reads it, with notices of whatever in it is unlike the training data."""
    schema = saved.model.schema
    reading = Reading(schema, is_scored=not isinstance(resources, PredictOptions))
    with placed(data, resources) as placed_data, opened(placed_data, reading) as store:
        schema.check_conventions(store)
        schema.columns_in(store)
        _check_earlier_labels(saved, store)
        if not _is_the_training_data(saved, store):
            is_split = store.manifest.report.split == "stated"
            if store.adjacency.weight is not None and not schema.weighted:
                notice(f"The model was trained without edge weights, so those of {store.name} are not used.")
            if saved.model.reads_labels and not len(may_be_inputs(store, None if is_split else UNSCORED)):
                notice(f"The model reads known labels, and {store.name} has none in a 'train' or 'valid' split.")
            if warn and (profile := profile_of(saved)):
                evaluator = Evaluator.of(saved, store, Group())
                by_group = [weighed_findings(profile, evaluator, saved.model, own) for own in groups_to_judge(store)]
                findings = gravest([finding for own in by_group for finding in own])
                # The data for a few nodes may be just their surroundings, whose outer nodes lack edges.
                are_few = isinstance(resources, PredictOptions) and resources.nodes
                _point_out_shifts([each for each in findings if not (are_few and each.name == "edges")])
        yield store


def score_splits(run: Path, data: Any, options: ScoreOptions) -> dict[str, Any]:
    if is_follower():
        return torchrun.follow(options)
    saved = load_saved(run, options)
    schema = saved.model.schema
    if options.metric:
        metric = schema.task.checked_metric(options.metric)
        change_task(saved.model, lambda task: task.model_copy(update={"metric": metric}))
    with opened_for(saved, data, options) as store:
        schema.check_split(store)
        more = {}
        if choices := choose_models(saved, store):
            more["shortcuts"] = {"used": choices}
        job = EvaluationJob(saved.to_bytes(), options.resident)
        if options.recommend:
            from inl_scale.apps.relational.recommend import scores_of_lists  # pandas is slow to import

            more["recommendations"] = scores_of_lists(saved, store, options, Group(device=local_device(options)))
        result = launch(job, store, options, lambda event: None) | more
    if undefined := [name for name, score in result["scores"].items() if score is None]:
        notice(
            f"{result['metric']} is undefined on {listing(undefined)}, where the labels are all alike or all unseen."
        )
    point_out_chance(result)
    return result


def point_out_chance(result: dict[str, Any]) -> None:
    """`result` is an evaluation's."""
    splits = [name for name in result["no_better_than_chance"] if name != TRAIN or len(result["scores"]) == 1]
    if splits:
        figures = [f"'{name}' ({result['scores'][name]:.3f} against {result['chance'][name]:.3f})" for name in splits]
        notice(
            f"The model is no better than a constant answer, to within the noise, on {', '.join(figures)}. "
            "`inl-scale info` shows what became of each column."
        )
