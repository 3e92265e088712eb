"""`compare`: check what is asked, run the study, and write its summary and its page."""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from inl_scale.apps.auto.study import STUDY_FILE, Study
from inl_scale.apps.commands.mirror import mirrored
from inl_scale.apps.commands.preflight import check_backbone, prepare
from inl_scale.apps.commands.run_folder import reading_to_resume
from inl_scale.apps.commands.settings import CompareOptions
from inl_scale.apps.commands.user_model import checked_for_user_model
from inl_scale.apps.diagnostics.report.pages import REPORT_FILE, write_comparison_page
from inl_scale.apps.relational.methods import suited_before_import
from inl_scale.apps.tables.opening import opened
from inl_scale.config.run import Config
from inl_scale.engines.placing import placed
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import fit_schema
from inl_scale.methods.table import resolve
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import exclusive, write_whole
from inl_scale.utils.machine import under_torchrun
from inl_scale.utils.outputs import check_replaceable, holds, list_files

_STUDY_FILES = (REPORT_FILE, STUDY_FILE, "summary.json", "results.csv", "comparison.png")


def run_comparison(data: Any, out: Path, base: Config, options: CompareOptions) -> dict[str, Any]:
    if under_torchrun():
        raise InputError("`compare` does not run under torchrun: start it once, with --workers for Ray")
    with mirrored(out, base.storage, resume=True):
        return _compare(data, out, base, options)


def _compare(data: Any, out: Path, base: Config, options: CompareOptions) -> dict[str, Any]:
    for method in options.methods:
        if "methods" in options.model_fields_set:
            suited_before_import(data, base.changed(method=method))
        check_backbone(resolve(base.changed(method=method)))
    if base.start_from:
        raise InputError("`compare` trains every method afresh: drop --start-from")
    if out.is_dir() and not (out / STUDY_FILE).exists() and any(out.glob("[!.]*")):
        raise InputError(f"{out} exists and is not a study: choose another --out")
    check_replaceable(out, _STUDY_FILES, lambda folder: holds(folder / STUDY_FILE, b'"budget": ['))
    with (
        placed(data, base) as placed_data,
        opened(placed_data, reading_to_resume(out), base) as store,
        ExitStack() as stack,
    ):
        if not len(store.labelled(VALID)) or not any(len(store.labelled(name)) for name in store.test_sets):
            raise InputError(
                f"{store.name} needs labelled 'valid' and test nodes for a comparison: give it both splits"
            )
        study = Study(store, out, base, options)
        configs = [study.trial(method, 0).config for method in study.methods]
        prepare(store, max(configs, key=lambda config: config.environment_source == "known"))
        for number, config in enumerate(configs):
            checked_for_user_model(config, fit_schema(store, config, as_given=config.reads_x_as_given), number > 0)
        stack.enter_context(exclusive(out / ".lock", f"{out} is in use by a comparison in progress: wait for it"))
        list_files(out, _STUDY_FILES)
        study.check_folder()
        summary = study.run(stack)
        write_whole(out / "summary.json", json.dumps(summary, indent=1) + "\n")
        write_comparison_page(out, summary)
    return summary
