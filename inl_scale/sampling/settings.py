"""Settings of batches and their sampling."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import model_validator

from inl_scale.settings import Counts, Settings, setting


class SamplingSettings(Settings):
    batch_size: int = setting(1024, "seed nodes in a step, over all workers", ge=1)
    micro_batch: int = setting(256, "most seed nodes sampled together", ge=1)
    fanout: Counts = setting((25, 10), "neighbours sampled at each hop; -1 takes all", min_length=1)
    sampler: Literal["compiled", "pyg-lib", "torch-sparse"] = setting("compiled", "neighbour sampler")

    @model_validator(mode="after")
    def _check_fanout(self) -> Self:
        if any(count < 1 and count != -1 for count in self.fanout):
            raise ValueError("--fanout takes positive counts, or -1 for all neighbours, such as 25,10")
        return self
