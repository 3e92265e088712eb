"""The verbs of the command line, as functions. Keyword arguments are the flags, with underscores.

`data` is the path or URI of a store, a folder of tables, a YAML file, (nodes, edges) in memory, or a PyG `Data`.
Each function imports what it needs when it is called, so that a bad setting is reported before torch has loaded.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from inl_scale.apps.commands.settings import (
    AutoOptions,
    BenchmarkOptions,
    CheckOptions,
    CompareOptions,
    ExplainOptions,
    PredictOptions,
    ScoreOptions,
)
from inl_scale.apps.datasets.catalog import GENERATORS, IMPORTS
from inl_scale.config.run import is_run_config, load_config
from inl_scale.utils.console import notice
from inl_scale.utils.errors import choose
from inl_scale.utils.registry import using_model, using_recipe
from inl_scale.utils.start_up import importing

if TYPE_CHECKING:
    from inl_scale.apps.commands.auto import AutoRun
    from inl_scale.apps.commands.train import OnEpoch, Run

Location = str | Path
P = ParamSpec("P")
T = TypeVar("T")


def _with_user_model(verb: Callable[P, T]) -> Callable[P, T]:
    """`model` and the recipe may be code, which no settings can hold."""

    @wraps(verb)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> T:
        model = options.get("model")
        if not isinstance(model, str):
            options.pop("model", None)
        with using_model(model), using_recipe(options):
            return verb(*arguments, **options)

    return wrapped


def import_graph(name: str, out: Location, **options: Any) -> Path:
    """Write a store from `tables` or from a named data set, and return its path."""
    from inl_scale.apps.tables.in_memory import spooled

    with spooled(options) as with_files:
        store = choose(IMPORTS, name, "data set")(Path(out), with_files)
    for warning in store.manifest.report.warnings:
        notice(warning)
    return Path(out)


def generate(name: str, out: Location, **options: Any) -> Path:
    """Write a generated store, and return its path."""
    choose(GENERATORS, name, "generator")(Path(out), options)
    return Path(out)


def info(data: Any, run: Location | None = None) -> dict[str, Any]:
    """Sizes, what became of each column, figures by split, and `warnings`. With `run`, tables are read as for it."""
    from inl_scale.apps.tables.describe import describe
    from inl_scale.apps.tables.opening import opened
    from inl_scale.apps.tables.recipe import Reading

    reading = None
    if run is not None:
        from inl_scale.inference.saved import load_schema

        reading = Reading(load_schema(run))
    with opened(data, reading) as store:
        return describe(store)


@_with_user_model
def train(
    data: Any,
    out: Location,
    *,
    config: Location | None = None,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
    **settings: Any,
) -> Run:
    """Train into the folder `out`. The result has `scores` by split, and the `model` as an `nn.Module`.

    `model` builds your own network from (in_channels, out_channels). `on_epoch` gets each line of `metrics.jsonl`.
    `optimizer` gets the parameter groups, `scheduler` the optimiser, and `loss` the seeds' logits and labels.
    """
    resolved = load_config(config, settings)
    with importing():
        from inl_scale.apps.commands.train import train_on

    return train_on(data, Path(out), resolved, resume, on_epoch)


@_with_user_model
def auto(data: Any, out: Location, *, resume: bool = False, **options: Any) -> AutoRun:
    """Train several kinds of model into `out`, and keep the best or a blend. The result lists the `candidates` too."""
    parsed = AutoOptions.parse(options)
    with importing():
        from inl_scale.apps.commands.auto import auto_on

    return auto_on(data, Path(out), parsed, resume)


@_with_user_model
def predict(run: Location, data: Any, out: Location | None = None, **options: Any) -> Any:
    """Write every node's prediction to a CSV or Parquet file, or to `folder/` or a URI in parts, and return its path.

    With no `out`, return them as a table: of the same library as the tables in `data`, or else Arrow's.
    """
    parsed = PredictOptions.parse(options)
    with importing():
        from inl_scale.apps.commands.applying import load_saved
        from inl_scale.apps.commands.predict import prediction_table, write_predictions

    if out is None:
        return prediction_table(load_saved(Path(run), parsed.changed(shortcuts="auto")), data, parsed)
    write_predictions(Path(run), data, out, parsed)
    return out if "://" in str(out) else Path(out)


@_with_user_model
def evaluate(run: Location, data: Any, **options: Any) -> dict[str, Any]:
    """The run's `metric`, and its `scores` on each split of `data` that has labels."""
    parsed = ScoreOptions.parse(options)
    with importing():
        from inl_scale.apps.commands.applying import score_splits

    return score_splits(Path(run), data, parsed)


@_with_user_model
def compare(data: Any, out: Location, *, config: Location | None = None, **settings: Any) -> dict[str, Any]:
    """Tune `methods` with equal budgets and compare each with ERM. Returns what `summary.json` holds."""
    options = CompareOptions.parse(
        {name: settings.pop(name) for name in CompareOptions.model_fields if name in settings}
    )
    base = load_config(config, settings)
    with importing():
        from inl_scale.apps.commands.compare import run_comparison
        from inl_scale.methods.table import as_asked

    with using_model(base.model):
        return run_comparison(data, Path(out), as_asked(base, settings) if is_run_config(config) else base, options)


@_with_user_model
def benchmark(
    data: Any = None, out: Location = "benchmark", *, config: Location | None = None, **settings: Any
) -> dict[str, Any]:
    """Time training steps at each count of `workers`. Returns what `benchmark.json` holds."""
    options = BenchmarkOptions.parse(
        {name: settings.pop(name) for name in BenchmarkOptions.model_fields if name in settings}
    )
    base = load_config(config, settings)
    with importing():
        from inl_scale.apps.commands.benchmark import run_benchmark

    with using_model(base.model):
        return run_benchmark(data, Path(out), base, options)


@_with_user_model
def explain(run: Location, data: Any, out: Location, **options: Any) -> dict[str, Any]:
    """Write the masks, the environments, the reasons for any `nodes`, and `report.html`.

    Returns the masks' scores where the truth is known.
    """
    parsed = ExplainOptions.parse(options)
    with importing():
        from inl_scale.apps.diagnostics.report.explain import write_explanation

    return write_explanation(Path(run), data, Path(out), parsed)


@_with_user_model
def check(run: Location, data: Any, out: Location, **options: Any) -> dict[str, Any]:
    """Judge `data` against what the run was trained on, with no labels. Returns what `check.json` holds."""
    parsed = CheckOptions.parse(options)
    with importing():
        from inl_scale.apps.commands.check import check_data

    return check_data(Path(run), data, Path(out), parsed)


def load_model(run: Location, model: Any = None) -> Any:
    """A run's model, with `predict(data)`. A plain network is also an `nn.Module` on `x` and `edge_index`."""
    with importing():
        from inl_scale.apps.commands.loaded import load_model

    with using_model(model):
        return load_model(run)
