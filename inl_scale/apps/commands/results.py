"""The types of what the verbs return. Each has the keys of the JSON that its command writes."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict


class Evaluation(TypedDict):
    """What `evaluate` returns."""

    metric: str
    scores: dict[str, float | None]
    """The score of each split, or None where the metric is undefined."""
    chance: dict[str, float | None]
    """The score of a constant answer on each split."""
    no_better_than_chance: list[str]
    shortcuts: NotRequired[dict[str, Any]]
    """In a run of two models, the one that each test set got."""


class Info(TypedDict):
    """What `info` returns."""

    nodes: int
    edges: int
    directed: bool
    weighted: bool
    edge_kinds: list[str]
    features: int
    sparse: bool
    multilabel: bool
    task: str
    classes: list[str]
    domains: list[str]
    dropped: dict[str, int]
    bytes: int
    columns: list[dict[str, Any]]
    """What became of each column of the tables."""
    splits: dict[str, dict[str, Any]]
    """The sizes, degrees, homophily and class balance of each split."""
    warnings: list[str]
    import_warnings: int


class Check(TypedDict):
    """What `check` returns."""

    verdict: Literal["familiar", "shifted", "broken"]
    nodes: int
    columns: list[dict[str, Any]]
    """A finding for each column, the most shifted first."""
    model: list[dict[str, Any]]
    metric: str
    valid: float | None
    expected_score: list[float] | None
    """A range that should hold 8 times in 10, or None with a `reason`."""
    reason: str | None
    shortcuts: dict[str, dict[str, Any]]
    """For each group of nodes, the share of a shortcut that is left, and the model that predicts there."""


class Comparison(TypedDict):
    """What `compare` returns."""

    metric: str
    trials: int
    seeds: int
    test_sets: list[str]
    data: str
    sizes: dict[str, int]
    chance: dict[str, float | None]
    methods: dict[str, dict[str, Any]]
    """Each method's scores, chosen settings and runs."""
    failures: list[str]
    verdict: Any


class Benchmark(TypedDict):
    """What `benchmark` returns."""

    rows: list[dict[str, Any]]
    """The throughput and efficiency at each number of workers."""
    data: dict[str, Any]
    steps: int
    fixed_batch: bool
    settings: dict[str, Any]
    hardware: dict[str, Any]
    versions: dict[str, str]
