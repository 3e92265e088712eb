"""The defaults that follow the size of the data."""

from __future__ import annotations

from inl_scale.config.run import Config
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.store import Store
from inl_scale.loader.plan import step_count

PENALTY_EVERY = 8


def sized_for(store: Store, config: Config) -> Config:
    """Fill in the sizes that `config` leaves open."""
    steps = step_count(len(store.labelled(TRAIN)), config.batch_size)
    return config.changed(penalty_every=config.penalty_every or min(PENALTY_EVERY, steps))
