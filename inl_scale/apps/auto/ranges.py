"""The settings that each method may try. Every method gets the same number, and the same draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.config.base import Among, Between
from inl_scale.config.run import Config
from inl_scale.methods.table import METHODS, OBJECTIVES
from inl_scale.ops.keys import stream

_SEARCHED = {"linear": ("weight_decay",), "trees": ("shrinkage", "leaves"), "self-training": ()}


def draw(values: Between | Among, random: np.random.Generator) -> float:
    if isinstance(values, Among):
        return random.choice(values.values).item()
    exact = np.exp(random.uniform(np.log(values.low), np.log(values.high)))
    return float(f"{exact:.2g}")


def trial_settings(base: Config, method: str, trial: int) -> dict[str, Any]:
    """What a trial changes. The first changes nothing, and a setting that the user gave is never searched."""
    if trial == 0:
        return {}
    searched = _SEARCHED.get(method if METHODS[method].fitter else "", ("lr", "weight_decay"))
    ranges = {name: Config.search_range_of(name) for name in searched}
    if penalties := METHODS[method].penalties:
        ranges["environments"] = Config.search_range_of("environments")
        ranges["penalty"] = Among(tuple(map(float, penalties)))
        if "penalty_share" in OBJECTIVES[METHODS[method].objective].settings_read and base.penalty is None:
            del ranges["penalty"]
            ranges["penalty_share"] = Config.search_range_of("penalty_share")
    random = stream(base.seed, "trial", trial)
    drawn = {name: draw(values, random) for name, values in ranges.items()}
    return {name: value for name, value in drawn.items() if name not in base.model_fields_set}
