"""`benchmark`: the same training steps at each count of workers, as JSON and as a page."""

from __future__ import annotations

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inl_scale.apps.commands.mirror import mirrored
from inl_scale.apps.commands.preflight import check_backbone, prepare
from inl_scale.apps.commands.progress import Display
from inl_scale.apps.commands.settings import BenchmarkOptions
from inl_scale.apps.commands.user_model import checked_for_user_model
from inl_scale.apps.datasets.catalog import GENERATORS
from inl_scale.apps.diagnostics.report.pages import REPORT_FILE, has_our_report, write_benchmark_page
from inl_scale.apps.relational.methods import suited_to
from inl_scale.apps.tables.opening import opened
from inl_scale.config.resources import Resources
from inl_scale.config.run import Config
from inl_scale.engines.launch import launch
from inl_scale.engines.placing import placed
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import is_store
from inl_scale.methods.table import METHODS, resolve, with_user_model
from inl_scale.training.timing import TimingJob
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, write_whole
from inl_scale.utils.machine import processor_name, under_torchrun, usable_cores, usable_memory
from inl_scale.utils.outputs import check_replaceable, list_files

BENCHMARK_FILE = "benchmark.json"
_FILES = (REPORT_FILE, BENCHMARK_FILE)


def _proteins_like() -> Path:
    path = cache_folder("generated", "proteins-like")
    if not is_store(path):
        notice("Generating proteins-like, once.")
        GENERATORS["proteins-like"](path, {})
    return path


def _description(store: Store, config: Config, options: BenchmarkOptions) -> dict[str, Any]:
    packages = ("inl-scale", "torch", "torch-geometric", "ray", "numba")
    return {
        "data": {"name": store.name, "nodes": store.num_nodes, "training_nodes": len(store.labelled(TRAIN))},
        "steps": options.steps,
        "fixed_batch": options.fixed_batch,
        "settings": config.model_dump(mode="json", exclude=set(Resources.model_fields) - {"model"}),
        "hardware": {"processor": processor_name(), "cores": usable_cores(), "memory_bytes": usable_memory()},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
    }


def _save(out: Path, result: dict[str, Any]) -> None:
    list_files(out, _FILES)
    write_whole(out / BENCHMARK_FILE, json.dumps(result, indent=1) + "\n")
    write_benchmark_page(out, result)


def run_benchmark(data: Any, out: Path, base: Config, options: BenchmarkOptions) -> dict[str, Any]:
    if under_torchrun():
        raise InputError("`benchmark` starts its own workers with Ray: run it once, without torchrun")
    check_replaceable(out, _FILES, has_our_report)
    base = with_user_model(base if "method" in base.model_fields_set else base.changed(method="inl"))
    check_backbone(resolve(base))
    if METHODS[base.method].fitter or base.start_from:
        raise InputError(
            "`benchmark` times the steps of a new network: choose a --method such as inl, and no --start-from"
        )
    if not base.cpus_per_worker and not os.environ.get("RAY_ADDRESS"):  # or a lone worker would have every core
        base = base.changed(cpus_per_worker=max(1, usable_cores() // max(options.workers)))
    with (
        mirrored(out, base.storage, resume=False),
        placed(_proteins_like() if data is None else data, base) as placed_data,
        opened(placed_data, None, base) as store,
    ):
        base = resolve(suited_to(store, base))
        base, schema = prepare(store, base)
        base = checked_for_user_model(base, schema)
        rows: list[dict[str, Any]] = []
        result = {"rows": rows} | _description(store, base, options)
        for workers in options.workers:
            batch_size = base.batch_size * (1 if options.fixed_batch else workers)
            config = base.changed(workers=workers, min_workers=None, batch_size=batch_size)
            with Display(config.changed(epochs=1), schema.task.metric) as display:
                row = launch(TimingJob(schema, config, options.steps), store, config, display.handle)
            first = rows[0] if rows else row
            row["efficiency"] = row["nodes_per_second"] / workers / (first["nodes_per_second"] / first["workers"])
            rows.append(row)
            _save(out, result)
    return result
