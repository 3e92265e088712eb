"""Settings that choose a method, or change one of its parts."""

from __future__ import annotations

from inl_scale.settings import Among, Settings, setting


class MethodSettings(Settings):
    method: str = setting(
        "inl-plus", "erm, irm, vrex, groupdro, eerm, gil, inl, inl-plus, linear, trees or self-training"
    )
    environments: int = setting(
        3, "K, the number of environments; inl-plus finds its own", ge=1, search=Among((2, 3, 4))
    )
    environment_source: str | None = setting(
        None, "class-conditional, modularity, kmeans, known, random or single (default: the method's)"
    )
    objective: str | None = setting(None, "what to minimise (default: the method's)")
    penalty: float | None = setting(
        None, "lambda; eerm's beta; groupdro's step (default: the method's; see --penalty-share)", ge=0
    )
    even_shares: bool | None = setting(
        None, "take the class shares of env out of the loss (default: inl-plus does where they differ)"
    )
    edge_mask: bool = setting(True, "use the method's edge mask")
    feature_mask: bool = setting(True, "use the method's feature mask")
