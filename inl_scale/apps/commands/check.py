"""`check`: whether a run is safe to use on some data, judged without labels."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from inl_scale.apps.commands.applying import opened_for, pinned
from inl_scale.apps.commands.settings import CheckOptions
from inl_scale.apps.diagnostics.attachment import attached_share, profile_of
from inl_scale.apps.diagnostics.columns import SHIFTED, Finding, chance_gap
from inl_scale.apps.diagnostics.expectation import FEWEST_NODES, expected_range
from inl_scale.apps.diagnostics.profile import Profile, Validation, gravest, groups_to_judge
from inl_scale.apps.diagnostics.reading import MOST_ROWS
from inl_scale.apps.diagnostics.report.pages import REPORT_FILE, has_our_report, write_page
from inl_scale.apps.diagnostics.weighing import weighed_findings
from inl_scale.apps.tables.source_tables import check_spares_the_data
from inl_scale.config.resources import Resources
from inl_scale.engines.job import local_device
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import ROBUST, ModelPair, both_of, by_model, describe_choices
from inl_scale.inference.predictions import chosen_nodes, group_by_visible_graph, predict_nodes
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most
from inl_scale.tasks.task import Task
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import write_whole
from inl_scale.utils.outputs import check_replaceable, list_files
from inl_scale.utils.registry import import_plugins

CHECK_FILE = "check.json"
HARMLESS_COST = 0.01  # of the score
HARMLESS_DEVIATIONS = 0.1  # of the label, by which the mean prediction may move


def _moved_predictions(task: Task, validation: Validation, predictions: np.ndarray) -> Finding:
    mean = predictions.mean(axis=0)
    in_deviations = np.abs(mean - validation.mean) / task.label_deviations()
    most = len(mean) - 1 - int(in_deviations.round(6)[::-1].argmax())
    size = in_deviations[most] - HARMLESS_DEVIATIONS - 2 * chance_gap(validation.nodes, len(predictions))
    text = f"average {mean[most]:.3g} for '{task.classes[most]}', against {validation.mean[most]:.3g} on validation"
    return Finding("predictions", size, text)


def _lost_reach(validation: Validation, attached: float, nodes: int) -> Finding:
    before = validation.attached or 0
    text = f"are within reach of {attached:.0%} of the nodes, against {before:.0%} on validation"
    cost = math.inf if validation.score_apart is None else abs((validation.score or 0) - validation.score_apart)
    if cost <= max(HARMLESS_COST, 2 * validation.error):
        return Finding("known labels", 0, f"{text} (the model hardly needs them)")
    return Finding("known labels", before - attached - chance_gap(validation.nodes, nodes), text)


def _broken_shortcuts(choices: dict[str, dict[str, Any]]) -> list[Finding]:
    return [
        Finding(
            "the shortcut",
            min(1.0, 1 - choice["share_left"]),
            f"has broken in '{group}': {choice['share_left']:.0%} of it is left, so the robust model predicts there",
        )
        for group, choice in choices.items()
        if choice["model"] == ROBUST
    ]


def _as_record(finding: Finding) -> dict[str, Any]:
    flags = {"counts": finding.shift > SHIFTED, "fault": bool(finding.is_fault), "use": finding.use}
    return {"name": finding.name, "shift": finding.shift, "finding": finding.text} | flags


def _why_no_score(columns: list[Finding], validation: Validation | None, nodes: int) -> str | None:
    if columns and columns[0].is_fault:
        return f"'{columns[0].name}' looks broken: mend that first"
    if validation is None or validation.score is None:
        return "the run had no validation score to start from"
    return f"a score on {nodes} nodes is mostly chance" if nodes < FEWEST_NODES else None


def _judged_group(
    saved: SavedModel, profile: Profile, evaluator: Evaluator, nodes: np.ndarray
) -> tuple[list[Finding], list[Finding], list[float]]:
    """Findings of the columns, those of the model, and the range of the score to expect, if there is one."""
    model = by_model(saved.model, evaluator.store, nodes[:1])[0][0]
    task = model.schema.task
    validation = profile.validation if model is both_of(saved.model)[0] else profile.robust_validation
    columns = weighed_findings(profile, evaluator, model, nodes)
    if validation is None:
        return columns, [], []
    sample = at_most(nodes, MOST_ROWS)
    predictions = predict_nodes(evaluator, model, sample)[0].cpu().numpy()
    others = [_moved_predictions(task, validation, predictions)]
    attached = attached_share(model, evaluator, next(iter(group_by_visible_graph(evaluator, sample))), sample)
    if attached is not None:
        others.append(_lost_reach(validation, attached, len(sample)))
    if validation.score is None or len(nodes) < FEWEST_NODES:
        return columns, others, []
    is_shifted = any(finding.shift > SHIFTED for finding in columns + others)
    is_apart = attached is not None and attached < 0.5
    return columns, others, expected_range(task, validation, predictions, is_shifted, is_apart)


def judged(saved: SavedModel, profile: Profile, store: Store, groups: list[np.ndarray], group: Group) -> dict[str, Any]:
    """What `check.json` holds. Each group of nodes is judged alone, so that a large one cannot hide a small one."""
    evaluator = Evaluator.of(saved, store, group)
    choices = saved.model.choose(evaluator) if isinstance(saved.model, ModelPair) else {}
    groups = [nodes[mask] for nodes in groups for _, mask in by_model(saved.model, store, nodes)]
    by_group = [_judged_group(saved, profile, evaluator, nodes) for nodes in groups]
    columns = gravest([finding for own, _, _ in by_group for finding in own])
    others = [max(alike, key=lambda each: each.shift) for alike in zip(*(own for _, own, _ in by_group))]
    others += _broken_shortcuts(choices)
    ends = [end for _, _, own in by_group for end in own]
    verdict = "shifted" if any(finding.shift > SHIFTED for finding in columns + others) else "familiar"
    reason = _why_no_score(columns, profile.validation, max(map(len, groups)))
    return {
        "verdict": "broken" if any(finding.is_fault for finding in columns) else verdict,
        "nodes": sum(map(len, groups)),
        "columns": list(map(_as_record, columns)),
        "model": list(map(_as_record, others)),
        "metric": saved.model.schema.task.metric,
        "valid": profile.validation.score if profile.validation else None,
        "expected_score": None if reason else [min(ends), max(ends)],
        "reason": reason,
        "shortcuts": choices,
    }


def check_data(run: Path, data: Any, out: Path, options: CheckOptions) -> dict[str, Any]:
    import_plugins(options.plugins)
    saved = pinned(SavedModel.load(run), options.shortcuts)
    profile = profile_of(saved)
    if profile is None:
        raise InputError(
            f"{run} keeps no profile of its training data, being unfinished or from an earlier release: "
            "run its training command again with --resume, which adds one"
        )
    check_replaceable(out, (REPORT_FILE, CHECK_FILE), has_our_report)
    with opened_for(saved, data, warn=False) as store:
        check_spares_the_data(out / CHECK_FILE, data, store)
        groups = [np.sort(chosen_nodes(store, (), options.split))] if options.split else groups_to_judge(store)
        group = Group(device=local_device(Resources(device=options.device)))
        result = judged(saved, profile, store, groups, group)
        if result["shortcuts"]:
            notice(describe_choices(result["shortcuts"]))
        list_files(out, (REPORT_FILE, CHECK_FILE))
        write_whole(out / CHECK_FILE, json.dumps(result, indent=1) + "\n")
        write_page(out, "check.html", run=run.resolve().name, data=store.name, result=result, shifted=SHIFTED)
    return result
