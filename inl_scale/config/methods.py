"""Settings that choose a method, and those of its parts."""

from __future__ import annotations

from typing import Literal

from inl_scale.config.base import Among, Settings, setting
from inl_scale.utils import applications

Shortcuts = Literal["auto", "keep", "remove"]


class MethodSettings(Settings):
    title = "Method"
    method: str = setting(
        "inl", f"erm, irm, vrex, groupdro, eerm, gil, inl, inl-plus, {', '.join(applications.METHODS)}"
    )
    environments: int = setting(3, "K, the number of environments", ge=1, search=Among((2, 3, 4)))
    environment_source: str | None = setting(
        None, "class-conditional, modularity, kmeans, known, random or single (default: the method's)"
    )
    objective: str | None = setting(None, "what to minimise (default: the method's)")
    penalty: float | None = setting(
        None, "lambda; eerm's beta; groupdro's step (default: the method's; see --penalty-share)", ge=0
    )
    even_shares: bool | None = setting(
        None, "take the label priors of env out of the loss (default: in the robust model, where they differ)"
    )
    shortcuts: Shortcuts = setting(
        "auto",
        "where a shortcut is found: auto trains a model that uses it and one that does not; keep or remove trains one",
    )
    edge_mask: bool = setting(True, "use the method's edge mask")
    feature_mask: bool = setting(True, "use the method's feature mask")


class InlSettings(Settings):
    title = "INL and GIL"
    as_published: bool = setting(False, "inl as in the paper, with no shortcut detector")
    penalty_share: float = setting(
        0.1,
        "with no --penalty, lambda adapts so that the penalty's gradient is this share of the risk's",
        gt=0,
        search=Among((0.03, 0.1, 0.3, 1.0)),
    )
    penalty_every: int | None = setting(
        None, "take the penalty on every Nth step, at N times the weight (default: 8, or an epoch's steps)", ge=1
    )
    cluster_steps: int | None = setting(
        None, "clustering steps in an epoch (default: 20 to 100 in the first, then one for 16 training steps)", ge=0
    )
    balance: float = setting(0.5, "weight of the term that keeps clusters filled; 0 is the paper's loss", ge=0)
    keep_edges: float = setting(0.7, "share of the edges that gil keeps", gt=0, le=1)


class EermSettings(Settings):
    title = "EERM"
    flips: int = setting(5, "edge flips that an eerm editor draws for a node", ge=1)
    editor_steps: int = setting(1, "steps of eerm's editors before each step of the model", ge=0)
    editor_lr: float = setting(0.005, "learning rate of eerm's editors", gt=0)
