"""Every setting of a training run."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import model_validator

from inl_scale.errors import InputError
from inl_scale.importing.options import ReadingSettings
from inl_scale.settings import Counts, Names, Settings, setting
from inl_scale.tasks.settings import MetricName, TaskSettings


class Resources(Settings):
    """Where a job runs. None of this changes the result, so a resumed run may change it."""

    workers: int = setting(1, "DDP workers; 1 runs in-process unless RAY_ADDRESS is set", ge=1)
    min_workers: int | None = setting(None, "go on with as few as this many workers when nodes are lost", ge=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to compute")
    cpus_per_worker: int | None = setting(None, "threads of a worker (default: its share of the machine)", ge=1)
    gpus_per_worker: float = setting(1, "GPUs that Ray reserves for a CUDA worker", gt=0, le=1)
    resident: bool | None = setting(None, "keep the graph on the GPU (default: when it fits)")
    max_failures: int = setting(3, "times that Ray restarts the workers after a loss", ge=0)
    wait_for_workers: float = setting(0, "seconds to wait for a cluster that autoscales", ge=0)
    storage: str | None = setting(None, "shared path or URI for Ray's checkpoints and a copy of the run")
    plugins: Names = setting((), "modules to import first, which register backbones or methods")
    quiet: bool = setting(False, "show no progress")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"--min-workers {self.min_workers} exceeds --workers {self.workers}: lower it")
        return self


class Config(TaskSettings, ReadingSettings, Resources):
    method: str = setting("inl-plus", "erm, irm, vrex, groupdro, eerm, gil, inl or inl-plus")
    backbone: str = setting("gcn", "gcn, sage, gat, gcnii or gpr")
    hidden: int = setting(32, "width of the backbone and the head", ge=1)
    layers: int | None = setting(None, "rounds of message passing (default: 2; 10 for gcnii and gpr)", ge=1)
    heads: int = setting(4, "attention heads of gat", ge=1)
    dropout: float = setting(0.2, "dropout rate", ge=0, lt=1)

    epochs: int = setting(100, "most passes over the training nodes", ge=1)
    patience: int = setting(20, "stop after this many epochs with no better validation score; 0: never", ge=0)
    seed: int = setting(0, "seed of everything random", ge=0, lt=2**63)
    lr: float = setting(0.01, "Adam's learning rate", gt=0)
    weight_decay: float = setting(1e-3, "L2 weight decay", ge=0)
    batch_size: int = setting(1024, "seed nodes in a step, over all workers", ge=1)
    micro_batch: int = setting(256, "most seed nodes sampled together", ge=1)
    fanout: Counts = setting((25, 10), "neighbours sampled at each hop; -1 takes all", min_length=1)
    sampler: Literal["compiled", "pyg-lib", "torch-sparse"] = setting("compiled", "neighbour sampler")
    dtype: Literal["float32", "float64"] = setting("float32", "type of the weights")
    precision: Literal["full", "tf32", "bfloat16"] = setting("full", "faster float32 products")
    transductive: bool = setting(False, "let training see the features and edges of every node")

    standardize_domains: bool = setting(False, "when scoring, match each domain's features to training's")

    environments: int = setting(3, "K, the number of environments; inl-plus finds its own", ge=1)
    environment_source: str | None = setting(
        None, "class-conditional, modularity, kmeans, known, random or single (default: the method's)"
    )
    objective: str | None = setting(None, "what to minimise (default: the method's)")
    penalty: float | None = setting(None, "lambda; eerm's beta; groupdro's step (default: the method's)", ge=0)
    unbiased_penalty: bool = setting(False, "estimate the gradient variance from two halves of the batch")
    edge_mask: bool = setting(True, "use the method's edge mask")
    feature_mask: bool = setting(True, "use the method's feature mask")
    mask_network: Literal["precomputed", "ego"] = setting("precomputed", "what scores the edges")
    mask_hidden: int = setting(32, "width of the mask and clustering networks", ge=1)
    cluster_steps: int = setting(20, "clustering steps in an epoch", ge=0)
    balance: float = setting(0.5, "weight of the term that keeps clusters filled; 0 is the paper's loss", ge=0)
    keep_edges: float = setting(0.7, "share of the edges that gil keeps", gt=0, le=1)
    flips: int = setting(5, "edge flips that an eerm editor draws for a node", ge=1)
    editor_steps: int = setting(1, "steps of eerm's editors before each step of the model", ge=0)
    editor_lr: float = setting(0.005, "learning rate of eerm's editors", gt=0)

    recompute: bool = setting(False, "run the forward pass twice, to hold one micro-batch at a time")
    checkpoint_epochs: int = setting(1, "epochs between checkpoints", ge=1)
    checkpoint_seconds: float = setting(600, "seconds between checkpoints within an epoch", ge=0)
    keep_checkpoints: int = setting(3, "checkpoints to keep", ge=1)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if any(count < 1 and count != -1 for count in self.fanout):
            raise ValueError("--fanout takes positive counts, or -1 for all neighbours, such as 25,10")
        if self.backbone == "gat" and self.hidden % self.heads:
            raise ValueError(f"--hidden {self.hidden} must be a multiple of --heads {self.heads}")
        if self.precision != "full" and self.dtype != "float32":
            raise ValueError(f"--precision {self.precision} needs --dtype float32")
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that decide the weights at each step, which a resumed run must share."""
        free = {"epochs", "patience", "recompute", "checkpoint_epochs", "checkpoint_seconds", "keep_checkpoints"}
        return self.model_dump(mode="json", exclude=free | set(Resources.model_fields))

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, default_flow_style=None)


def overlaid(saved: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A run's config holds what its method and backbone imply. That must not carry over to others."""
    resolved = "objective" in saved
    for name, implied in (("method", ("objective", "environment_source", "penalty")), ("backbone", ("layers",))):
        if resolved and name in saved and overrides.get(name, saved[name]) != saved[name]:
            saved = {key: value for key, value in saved.items() if key not in implied}
    return saved | overrides


def load_config(file: str | Path | None, overrides: dict[str, Any]) -> Config:
    """Settings from a YAML file, if any, with `overrides` on top."""
    if file is None:
        return Config.parse(overrides)
    try:
        saved = yaml.safe_load(Path(file).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(saved, dict):
        raise InputError(f"{file} must hold lines of the form 'setting: value'")
    named = {str(key).replace("-", "_"): value for key, value in saved.items()}
    return Config.parse(overlaid(named, overrides), origin=f"with {file}: ")


class EvaluateOptions(Resources):
    standardize_domains: bool | None = setting(None, "match each domain's features to training's (default: as trained)")


class ScoreOptions(EvaluateOptions):
    metric: MetricName | None = setting(None, "the score to give (default: the model's)")


class Escaping(Settings):
    escape: bool = setting(True, "put an apostrophe before CSV cells that a spreadsheet would run as formulas")


class PredictOptions(EvaluateOptions, Escaping):
    embeddings: Path | None = setting(None, "also write each node's embedding to this CSV or Parquet file")


class CompareOptions(Escaping):
    methods: Names = setting(("erm", "inl-plus"), "methods to compare; erm is always one", min_length=1)
    seeds: int = setting(5, "fresh seeds that each method's chosen settings run on", ge=1)
    trials: int = setting(8, "settings that each method may try; the first is its defaults", ge=1)


class ExplainOptions(Escaping):
    nodes: Names = setting(
        (), "ids of the nodes whose ego-graphs are drawn (default: three typical ones)", max_length=24
    )
    parquet: bool = setting(False, "write the tables as Parquet")
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to compute")
    plugins: Names = setting((), "modules to import first, which register backbones or methods")
