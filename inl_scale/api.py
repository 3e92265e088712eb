"""The verbs of the command line, as functions. Keyword arguments are the flags, with underscores.

Each function imports what it needs when it is called, so that a bad setting is reported before torch has loaded.
"""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, cast

from inl_scale.apps.commands import keywords
from inl_scale.apps.commands.results import Benchmark, Check, Comparison, Evaluation, Info
from inl_scale.apps.commands.settings import (
    AutoOptions,
    BenchmarkOptions,
    CheckOptions,
    CompareOptions,
    ExplainOptions,
    PredictOptions,
    ScoreOptions,
    fields_of,
)
from inl_scale.apps.datasets.catalog import GENERATORS, IMPORTS
from inl_scale.config.base import Settings, describe
from inl_scale.config.run import is_run_config, load_config
from inl_scale.utils.console import notice
from inl_scale.utils.errors import choose
from inl_scale.utils.machine import is_follower, under_torchrun
from inl_scale.utils.registry import using_model, using_recipe
from inl_scale.utils.start_up import importing

if TYPE_CHECKING:
    from inl_scale.apps.commands.auto import AutoRun
    from inl_scale.apps.commands.loaded import Pipeline
    from inl_scale.apps.commands.train import OnEpoch, Run
    from inl_scale.inference.module import GraphModule

Location = str | PathLike[str]
P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=Settings)
_UNDER_STORAGE = "and pass the URI of its parent as --storage, which keeps a copy"


def _verb(function: Callable[P, T]) -> Callable[P, T]:
    """Set aside the arguments that are code, which no settings can hold, and show the settings in `help`."""

    @wraps(function)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> T:
        model = options.get("model")
        if not isinstance(model, str):
            options.pop("model", None)
        with using_model(model), using_recipe(options):
            return function(*arguments, **options)

    fields = fields_of(function.__name__)
    lines = (
        textwrap.fill(f"{name}: {describe(field)}.", 112, subsequent_indent="    ") for name, field in fields.items()
    )
    wrapped.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n{textwrap.indent(chr(10).join(lines), '    ')}"
    signature = inspect.signature(function)
    named = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for name, each in fields.items()
    ]
    vars(wrapped)["__signature__"] = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *named])
    return wrapped


def _local(out: Location, instead: str = "and upload it afterwards") -> Path:
    from inl_scale.utils.uris import local_path

    return local_path(out, "--out", instead)


def _fetched(run: Location) -> Path:
    from inl_scale.utils.uris import local_run

    return local_run(run)


def _taken(kind: type[S], settings: dict[str, Any]) -> S:
    return kind.parse({name: settings.pop(name) for name in kind.model_fields if name in settings})


def _when_written(result: T) -> T:
    """Under torchrun, no rank returns before the first has written its files."""
    if under_torchrun():
        from inl_scale.engines.torchrun import wait_for_the_first

        wait_for_the_first()
    return result


def import_graph(name: str, out: Location, **options: Any) -> Path:
    """Write a store, the memory-mapped form of a graph that every other verb reads fastest.

    Args:
        name: `tables` for your own, `linked` for a YAML file of linked tables, or a data set such as `ogbn-proteins`.
        out: The folder of the store.
        **options: The flags of `inl-scale import NAME --help`. `nodes` and `edges` may be tables in memory.

    Returns:
        The store's path.

    Example:
        >>> store = inl_scale.import_graph("tables", folder / "store", nodes=nodes, edges=edges)
    """
    from inl_scale.apps.tables.in_memory import spooled

    path = _local(out)
    if not is_follower():
        with spooled(options) as with_files:
            store = choose(IMPORTS, name, "data set")(path, with_files)
        for warning in store.manifest.report.warnings:
            notice(warning)
    return _when_written(path)


def generate(name: str, out: Location, **options: Any) -> Path:
    """Write the store of a generated graph, for trying methods and timing hardware with no download.

    Args:
        name: The generator, such as `shift`, `proteins-like` or `papers-like`.
        out: The folder of the store.
        **options: The flags of `inl-scale generate NAME --help`.

    Returns:
        The store's path.
    """
    path = _local(out)
    if not is_follower():
        choose(GENERATORS, name, "generator")(path, options)
    return _when_written(path)


def info(data: Any, run: Location | None = None) -> Info:
    """Describe a graph, and warn of whatever in it will hurt training.

    Args:
        data: A graph, as for `train`.
        run: A run's folder or URI. Tables are then read as that run's were.

    Returns:
        Its sizes, what became of each column, figures for each split, and `warnings`.

    Example:
        >>> inl_scale.info((nodes, edges))["classes"]
        ['churned', 'stayed']
    """
    from inl_scale.apps.tables.describe import describe
    from inl_scale.apps.tables.opening import opened
    from inl_scale.apps.tables.recipe import Reading

    reading = None
    if run is not None:
        from inl_scale.inference.saved import load_schema

        reading = Reading(load_schema(_fetched(run)))
    with opened(data, reading) as store:
        return cast(Info, describe(store))


@_verb
def train(
    data: Any,
    out: Location,
    *,
    config: Location | None = None,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
    **settings: Unpack[keywords.Train],
) -> Run:
    """Train a graph neural network on sampled ego-graphs, by default with INL, and score it on every split.

    Args:
        data: The path or URI of a store, a folder of `nodes` and `edges` tables, `(nodes, edges)` as pandas, Polars
            or Arrow tables, a PyG `Data` or `HeteroData`, or the YAML file of linked tables.
        out: The run's folder, which gets the model, its settings, its metrics and its checkpoints.
        config: A YAML file of settings, which keyword arguments override.
        resume: Whether to continue the run in `out`, or its copy under `storage`.
        on_epoch: A function that is called with each line of `metrics.jsonl`.
        **settings: The flags of `inl-scale train`. Four may be code: `model` builds your own network from
            (in_channels, out_channels), `optimizer` gets the parameter groups, `scheduler` gets the optimiser, and
            `loss` gets the seeds' logits and labels.

    Returns:
        The run, with its `scores` by split and its `model`.

    Example:
        >>> run = inl_scale.train((nodes, edges), folder / "run", epochs=10, quiet=True)
        >>> run.metric, list(run.scores)
        ('roc-auc', ['train', 'valid', 'test'])
    """
    resolved = load_config(config, dict(settings))
    path = _local(out, _UNDER_STORAGE)
    with importing():
        from inl_scale.apps.commands.train import train_on

    return _when_written(train_on(data, path, resolved, resume, on_epoch))


@_verb
def auto(data: Any, out: Location, *, resume: bool = False, **options: Unpack[keywords.Auto]) -> AutoRun:
    """Train the default network, boosted trees and linear models, and keep the best or their blend.

    Args:
        data: A graph, as for `train`.
        out: The run's folder.
        resume: Whether to continue the run in `out`, or its copy under `storage`.
        **options: The flags of `inl-scale auto`.

    Returns:
        The run, with its `scores` by split, its `candidates` and its `model`.
    """
    parsed = AutoOptions.parse(dict(options))
    path = _local(out, _UNDER_STORAGE)
    with importing():
        from inl_scale.apps.commands.auto import auto_on

    return auto_on(data, path, parsed, resume)


@_verb
def predict(run: Location, data: Any, out: Location | None = None, **options: Unpack[keywords.Predict]) -> Any:
    """Predict every node of a graph, or some of them.

    Args:
        run: The folder or URI of a run of `train` or `auto`.
        data: A graph, as for `train`. It needs no labels.
        out: A CSV or Parquet file; or `folder/` or a URI, for Parquet parts from each worker.
        **options: The flags of `inl-scale predict`.

    Returns:
        The path that was written. With no `out`, a table of the same library as those in `data`, or else Arrow's.

    Example:
        >>> inl_scale.predict(trained, (nodes, edges), split="test").columns.tolist()
        ['id', 'prediction', 'p_churned', 'p_stayed']
    """
    parsed = PredictOptions.parse(dict(options))
    with importing():
        from inl_scale.apps.commands.applying import load_saved
        from inl_scale.apps.commands.predict import prediction_table, write_predictions

    if out is None:
        return prediction_table(load_saved(_fetched(run), parsed.changed(shortcuts="auto")), data, parsed)
    if "://" not in str(out):
        _local(out)
    write_predictions(_fetched(run), data, out if isinstance(out, str) else Path(out), parsed)
    return _when_written(out if "://" in str(out) else Path(out))


@_verb
def evaluate(run: Location, data: Any, **options: Unpack[keywords.Evaluate]) -> Evaluation:
    """Score a run's model on each split of a graph that has labels.

    Args:
        run: The folder or URI of a run of `train` or `auto`.
        data: A graph, as for `train`.
        **options: The flags of `inl-scale evaluate`.

    Returns:
        The `metric`, its `scores` by split, and those of a constant answer.

    Example:
        >>> inl_scale.evaluate(trained, (nodes, edges), metric="accuracy")["scores"]["test"] > 0.8
        True
    """
    parsed = ScoreOptions.parse(dict(options))
    with importing():
        from inl_scale.apps.commands.applying import score_splits

    return cast(Evaluation, score_splits(_fetched(run), data, parsed))


@_verb
def compare(
    data: Any, out: Location, *, config: Location | None = None, **settings: Unpack[keywords.Compare]
) -> Comparison:
    """Tune several methods with equal budgets, and compare each with ERM over fresh seeds.

    Args:
        data: A graph with validation and test nodes, as for `train`.
        out: The study's folder. The same call resumes it.
        config: A YAML file of settings, which keyword arguments override.
        **settings: The flags of `inl-scale compare`.

    Returns:
        What `summary.json` holds.
    """
    given: dict[str, Any] = dict(settings)
    options = _taken(CompareOptions, given)
    base = load_config(config, given)
    path = _local(out, _UNDER_STORAGE)
    with importing():
        from inl_scale.apps.commands.compare import run_comparison
        from inl_scale.methods.table import as_asked

    with using_model(base.model):
        return cast(
            Comparison, run_comparison(data, path, as_asked(base, given) if is_run_config(config) else base, options)
        )


@_verb
def benchmark(
    data: Any = None,
    out: Location = "benchmark",
    *,
    config: Location | None = None,
    **settings: Unpack[keywords.Benchmark],
) -> Benchmark:
    """Time training steps at several numbers of workers.

    Args:
        data: A graph, as for `train`. By default it is a generated one with the shape of OGB-Proteins.
        out: The folder for the report.
        config: A YAML file of settings, which keyword arguments override.
        **settings: The flags of `inl-scale benchmark`.

    Returns:
        What `benchmark.json` holds.
    """
    given: dict[str, Any] = dict(settings)
    options = _taken(BenchmarkOptions, given)
    base = load_config(config, given)
    path = _local(out, _UNDER_STORAGE)
    with importing():
        from inl_scale.apps.commands.benchmark import run_benchmark

    with using_model(base.model):
        return cast(Benchmark, run_benchmark(data, path, base, options))


@_verb
def explain(run: Location, data: Any, out: Location, **options: Unpack[keywords.Explain]) -> dict[str, float]:
    """Write a model's masks, its environments, the reasons for the predictions of any `nodes`, and a report.

    Args:
        run: The folder or URI of a run of `train` or `auto`.
        data: A graph, as for `train`.
        out: The folder for the tables and `report.html`.
        **options: The flags of `inl-scale explain`.

    Returns:
        The masks' scores, on a generated graph whose truth is known. Otherwise it is empty.
    """
    parsed = ExplainOptions.parse(dict(options))
    path = _local(out)
    with importing():
        from inl_scale.apps.diagnostics.report.explain import write_explanation

    return write_explanation(_fetched(run), data, path, parsed)


@_verb
def check(run: Location, data: Any, out: Location, **options: Unpack[keywords.Check]) -> Check:
    """Judge whether a model is safe to use on new data, with no labels.

    Args:
        run: The folder or URI of a run of `train` or `auto`.
        data: A graph, as for `train`.
        out: The folder for `check.json` and `report.html`.
        **options: The flags of `inl-scale check`.

    Returns:
        The `verdict`, a finding for each column, and the range of the score to expect.

    Example:
        >>> inl_scale.check(trained, (nodes.assign(spend=100 * nodes.spend), edges), folder / "checked")["verdict"]
        'broken'
    """
    parsed = CheckOptions.parse(dict(options))
    path = _local(out)
    with importing():
        from inl_scale.apps.commands.check import check_data

    return cast(Check, check_data(_fetched(run), data, path, parsed))


def load_model(run: Location, model: Any = None) -> GraphModule | Pipeline:
    """Load a run's model, to predict with it again and again in this process.

    Args:
        run: The folder or URI of a run of `train` or `auto`.
        model: The function that builds your own network, if the run was trained with one.

    Returns:
        A model with `predict(data)`. A single network is also an `nn.Module` on `x` and `edge_index`.

    Example:
        >>> new = nodes[:1].assign(id="new"), edges[:1].assign(source="new")
        >>> inl_scale.load_model(trained).predict((nodes, edges), added=new).id.tolist()
        ['new']
    """
    with importing():
        from inl_scale.apps.commands.loaded import load_model

    with using_model(model):
        return load_model(_fetched(run))
