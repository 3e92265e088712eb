"""Settings of batches and their sampling."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from inl_scale.config.base import Counts, Settings, setting


def _checked(fanout: tuple[int, ...]) -> tuple[int, ...]:
    if any(count < 1 and count != -1 for count in fanout):
        raise ValueError("give positive counts, or -1 for all neighbours, such as 25,10")
    return fanout


Fanout = Annotated[Counts, AfterValidator(_checked)]


class SamplingSettings(Settings):
    title = "Batches and sampling"
    batch_size: int = setting(
        1024, "seed nodes in a step, over all workers (default: by the data; 1024 for a named backbone)", ge=1
    )
    micro_batch: int = setting(
        256, "most seed nodes sampled together (default: 256; on a small graph, up to half of a batch)", ge=1
    )
    fanout: Fanout = setting(
        (25, 10),
        "neighbours sampled at each hop; -1 takes all (default: 15,10; 25,10 for a named backbone)",
        min_length=1,
    )
    eval_fanout: Fanout = setting(
        (), "neighbours at each hop in validation and prediction (default: all in prediction)"
    )
    sampling: Literal["auto", "uniform", "layer", "latest"] = setting(
        "auto",
        "layer: a batch's nodes tend to share neighbours, as suits a large, dense graph; latest: for rows with times",
    )
    sampler: Literal["compiled", "pyg-lib", "torch-sparse"] = setting("compiled", "neighbour sampler")

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.sampling not in ("auto", "uniform") and self.sampler != "compiled":
            raise ValueError(f"--sampler {self.sampler} has no --sampling {self.sampling}: drop one of them")
        return self
