"""Settings of INL, and of GIL, which shares its penalty."""

from __future__ import annotations

from inl_scale.settings import Among, Settings, setting


class InlSettings(Settings):
    as_published: bool = setting(False, "inl as in the paper, with no guard and no corrections")
    penalty_share: float = setting(
        0.1,
        "with no --penalty, lambda adapts so that the penalty's gradient is this share of the risk's",
        gt=0,
        search=Among((0.03, 0.1, 0.3, 1.0)),
    )
    penalty_every: int | None = setting(
        None, "take the penalty on every Nth step, at N times the weight (default: 8, or an epoch's steps)", ge=1
    )
    unbiased_penalty: bool = setting(False, "estimate the gradient variance from two halves of the batch")
    cluster_steps: int = setting(20, "clustering steps in an epoch", ge=0)
    balance: float = setting(0.5, "weight of the term that keeps clusters filled; 0 is the paper's loss", ge=0)
    keep_edges: float = setting(0.7, "share of the edges that gil keeps", gt=0, le=1)
