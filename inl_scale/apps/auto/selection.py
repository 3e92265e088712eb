"""The one rule by which validation chooses: among `compare`'s trials or `auto`'s models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from inl_scale.config.tasks import merit
from inl_scale.tasks.noise import standard_error

Name = TypeVar("Name")


@dataclass
class Standing:
    """A model's score on validation, reweighted where that holds a shortcut."""

    score: float | None = None
    by_fold: list[float | None] = field(default_factory=list)


def clearly_better(one: Standing, other: Standing, metric: str, errors: float = 1) -> bool:
    """By more than so many standard errors."""
    noise = standard_error(one.by_fold, other.by_fold)
    if noise is None or one.score is None or other.score is None:
        return False
    return merit(one.score, metric) - merit(other.score, metric) > errors * noise


def unbeaten(standings: Mapping[Name, Standing], metric: str) -> list[Name]:
    """Those that no other clearly beats, in their order."""
    rivals = standings.values()
    return [name for name, own in standings.items() if not any(clearly_better(each, own, metric) for each in rivals)]


def choose(standings: Mapping[Name, Standing], metric: str) -> Name:
    """`standings` are in order of preference, which settles a draw."""
    return unbeaten(standings, metric)[0]


def best_first(standings: Mapping[Name, Standing], metric: str) -> dict[Name, Standing]:
    """The order of preference among models that differ in nothing but their scores."""
    scored = {name: merit(own.score, metric) for name, own in standings.items() if own.score is not None}
    return {name: standings[name] for name in sorted(scored, key=scored.__getitem__, reverse=True)}
