"""Settings of INL, and of GIL, which shares its penalty."""

from __future__ import annotations

from inl_scale.settings import Settings, setting


class InlSettings(Settings):
    unbiased_penalty: bool = setting(False, "estimate the gradient variance from two halves of the batch")
    cluster_steps: int = setting(20, "clustering steps in an epoch", ge=0)
    balance: float = setting(0.5, "weight of the term that keeps clusters filled; 0 is the paper's loss", ge=0)
    keep_edges: float = setting(0.7, "share of the edges that gil keeps", gt=0, le=1)
