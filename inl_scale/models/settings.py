"""Settings of the network."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import model_validator

from inl_scale.settings import Settings, setting


class ModelSettings(Settings):
    backbone: str = setting("gcn", "gcn, sage, gat, gcnii or gpr")
    hidden: int = setting(32, "width of the backbone and the head", ge=1)
    layers: int | None = setting(None, "rounds of message passing (default: 2; 10 for gcnii and gpr)", ge=1)
    heads: int = setting(4, "attention heads of gat", ge=1)
    dropout: float = setting(0.2, "dropout rate", ge=0, lt=1)
    dtype: Literal["float32", "float64"] = setting("float32", "type of the weights")
    mask_network: Literal["precomputed", "ego"] = setting("precomputed", "what scores the edges")
    mask_hidden: int = setting(32, "width of the mask and clustering networks", ge=1)

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.backbone == "gat" and self.hidden % self.heads:
            raise ValueError(f"--hidden {self.hidden} must be a multiple of --heads {self.heads}")
        return self
