"""Settings of the network."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import model_validator

from inl_scale.config.base import Among, Between, Names, Settings, setting

ENSEMBLE = "ensemble"  # the default network


class ModelSettings(Settings):
    title = "Network"
    backbone: str = setting(ENSEMBLE, "ensemble, gcn, sage, gat, gcnii, gpr, residual, edge-gated or smoothed")
    members: Names = setting((), "members of the ensemble, such as linear,deep (default: by the data)")
    hidden: int = setting(32, "width of the network (default: by the data; 32 for a named backbone)", ge=1)
    layers: int | None = setting(
        None, "rounds of message passing (default: 2; 10 for gcnii, gpr and smoothed; the hops for edge-gated)", ge=1
    )
    heads: int = setting(4, "attention heads of gat", ge=1)
    dropout: float = setting(0.2, "dropout rate (default: by the data; 0.2 for a named backbone)", ge=0, lt=1)
    neighbour_labels: bool | None = setting(
        None, "read the known labels around each node, never its own or a test node's (default: the ensemble does)"
    )
    dtype: Literal["float32", "float64"] = setting("float32", "type of the weights")
    mask_network: Literal["precomputed", "ego", "own"] = setting(
        "precomputed",
        "what scores the edges (default: own; for a named backbone precomputed, if that table is under 1 GiB)",
    )
    mask_hidden: int = setting(
        32, "width of the mask and clustering networks (default: 16; 32 for a named backbone)", ge=1
    )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.backbone == "gat" and self.hidden % self.heads:
            raise ValueError(f"--hidden {self.hidden} must be a multiple of --heads {self.heads}")
        return self


class TreeSettings(Settings):
    title = "Boosted trees"
    leaves: int = setting(12, "most leaves of each of the boosted trees", ge=2, search=Among((4, 8, 16, 32, 64)))
    shrinkage: float = setting(0.06, "weight of each of the boosted trees", gt=0, search=Between(0.02, 0.2))
