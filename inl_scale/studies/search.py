"""The settings that each method may try. Every method gets the same number, and the same draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.config import Config
from inl_scale.methods import METHODS
from inl_scale.ops.keys import stream

LEARNING_RATES = (2e-3, 3e-2)
WEIGHT_DECAYS = (1e-5, 1e-2)
ENVIRONMENTS = (2, 3, 4)


def trial_settings(base: Config, method: str, trial: int) -> dict[str, Any]:
    """What a trial changes. The first changes nothing, and a setting that the user gave is never searched."""
    if trial == 0:
        return {}
    random = stream(base.seed, "trial", trial)
    row = METHODS[method]
    drawn: dict[str, Any] = {
        name: float(f"{np.exp(random.uniform(*np.log(limits))):.2g}")
        for name, limits in (("lr", LEARNING_RATES), ("weight_decay", WEIGHT_DECAYS))
    }
    if row.penalties:
        drawn |= {"environments": int(random.choice(ENVIRONMENTS)), "penalty": float(random.choice(row.penalties))}
    return {name: value for name, value in drawn.items() if name not in base.model_fields_set}
