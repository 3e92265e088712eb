"""Settings of the verbs other than `train`."""

from __future__ import annotations

import inspect
from typing import Literal, Self

from pydantic import field_validator, model_validator
from pydantic.fields import FieldInfo

from inl_scale.config.base import Counts, Names, PathOrUri, Settings, setting
from inl_scale.config.methods import Shortcuts
from inl_scale.config.resources import Resources, UserCode
from inl_scale.config.run import Config
from inl_scale.config.sampling import Fanout
from inl_scale.config.schema import ReadingSettings
from inl_scale.config.tasks import MetricName, TaskSettings


class Choosing(Settings):
    shortcuts: Shortcuts = setting(
        "auto",
        "in a run with two models: auto lets the data choose; keep uses the ordinary one, and remove the robust one",
    )


class EvaluateOptions(Resources, Choosing):
    eval_fanout: Fanout = setting((), "neighbours at each hop; -1 takes all (default: as trained)")
    precision: Literal["full", "bfloat16"] = setting(
        "full", "on a CPU, bfloat16 holds layers' tables in half the memory, and is faster"
    )


class Recommending(Settings):
    recommend: int | None = setting(None, "of links: this many targets for each source, the likeliest first", ge=1)
    new: bool = setting(False, "with --recommend: leave out a source's earlier partners, in either direction")

    @model_validator(mode="after")
    def _check_new(self) -> Self:
        if self.new and not self.recommend:
            raise ValueError("--new needs --recommend K: add it")
        return self


class ScoreOptions(EvaluateOptions, Recommending):
    metric: MetricName | None = setting(None, "the score to give (default: the model's)")


class Escaping(Settings):
    escape: bool = setting(True, "put an apostrophe before CSV cells that a spreadsheet would run as formulas")


class PredictOptions(EvaluateOptions, Recommending, Escaping):
    embeddings: PathOrUri | None = setting(
        None, "also write each node's embedding to this file, or beside parts, to this folder/ or URI"
    )
    nodes: Names = setting((), "ids of the only nodes to predict")
    split: str | None = setting(None, "the only split to predict")
    threshold: float | None = setting(
        None, "flag a node from this probability up (default: chosen on validation)", ge=0, le=1
    )
    top: int | None = setting(None, "flag just this many nodes, the likeliest first", ge=1)

    @field_validator("embeddings", mode="before")
    @classmethod
    def _check_is_a_place(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("give the path to write them to, beside `out`, or call model.embed(x, edge_index)")
        return value

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.nodes and self.split:
            raise ValueError("give either --nodes or --split, not both")
        if self.recommend and (self.top or self.threshold is not None or self.embeddings):
            raise ValueError("--recommend takes no --top, --threshold or --embeddings: drop them")
        if self.threshold is not None and self.top:
            raise ValueError("give either --threshold or --top, not both")
        return self


class AutoOptions(Resources, ReadingSettings, TaskSettings):
    minutes: float | None = setting(
        None, "stop by then, with the best so far (default: no limit, and repeatable)", gt=0
    )
    seed: int = setting(0, "seed of everything random", ge=0, lt=2**63)
    shortcuts: Shortcuts = setting(
        "auto", "where a shortcut is found: auto keeps a robust model too; keep or remove keeps one"
    )
    transductive: bool = setting(False, "use the features and edges of every node, and try adapting to them")
    start_from: PathOrUri | None = setting(None, "keep this run's choice of candidates, and train them on DATA")


class CompareOptions(Escaping):
    methods: Names = setting(("erm", "inl"), "methods to compare; erm is always one", min_length=1)
    seeds: int = setting(5, "fresh seeds that each method's chosen settings run on", ge=1)
    trials: int = setting(8, "settings that each method may try; the first is its defaults", ge=1)


class BenchmarkOptions(Settings):
    workers: Counts = setting((1, 2), "the counts of workers to time", min_length=1)
    steps: int = setting(48, "steps to time at each count", ge=1)
    fixed_batch: bool = setting(False, "share --batch-size among the workers, in place of giving it to each")

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if min(self.workers) < 1:
            raise ValueError("--workers needs counts of 1 or more, such as 1,2,4")
        return self


class InProcess(UserCode, Choosing):
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to compute")


class ExplainOptions(InProcess, Escaping):
    nodes: Names = setting((), "ids of the nodes to give reasons for", max_length=100)
    parquet: bool = setting(False, "write the tables as Parquet")


class CheckOptions(InProcess):
    split: str | None = setting(
        None, "the split to judge (default: the test sets, and the unlabelled nodes in no split)"
    )
    strict: bool = setting(False, "exit with status 3 unless the data is familiar")


SETTINGS_OF: dict[str, tuple[type[Settings], ...]] = {
    "train": (Config,),
    "auto": (AutoOptions,),
    "predict": (PredictOptions,),
    "evaluate": (ScoreOptions,),
    "compare": (CompareOptions, Config),
    "benchmark": (Config, BenchmarkOptions),
    "explain": (ExplainOptions,),
    "check": (CheckOptions,),
}
COMMON = ("workers", "device", "epochs", "metric", "shortcuts", "method", "model", "start_from", "storage", "seed")


def grouped_fields(*kinds: type[Settings]) -> dict[str, dict[str, FieldInfo]]:
    """Return the settings under the titles of the classes that declare them. The common ones come first."""
    groups: dict[str, dict[str, FieldInfo]] = {"Common": {}}
    fields = {name: (kind, field) for kind in kinds for name, field in kind.model_fields.items()}
    for name, (kind, field) in fields.items():
        home = next(each for each in kind.__mro__ if name in inspect.get_annotations(each))
        title = vars(home).get("title")
        groups.setdefault(title if title and name not in COMMON else "Common", {})[name] = field
    groups["Common"] = dict(
        sorted(groups["Common"].items(), key=lambda each: each[0] in COMMON and COMMON.index(each[0]) + 1)
    )
    return {title: own for title, own in groups.items() if own}


def fields_of(verb: str) -> dict[str, FieldInfo]:
    return {name: field for own in grouped_fields(*SETTINGS_OF[verb]).values() for name, field in own.items()}
