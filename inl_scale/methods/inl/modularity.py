"""The library's `ModularityEnvironments` and `Corrections`, as a source of environments that checkpoints can hold."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from inl_scale.invariance.corrections import Corrections
from inl_scale.invariance.guard import Verdict, look_for_a_shortcut
from inl_scale.invariance.modularity import ModularityEnvironments
from inl_scale.methods.context import Context, HeldOut
from inl_scale.methods.method import Proposal, Proposer
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Architecture, Predictor


class Modularity(EnvironmentSource):
    follows_the_model = True
    reads_one_graph = True
    keeps_rare_environments = False
    settings_read = ("environments", "cluster_steps", "balance", "mask_hidden", "as_published")
    clustering: ModularityEnvironments

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        schema = context.view.schema
        sizes = schema.width, max(2, self.count), config.mask_hidden
        found = ModularityEnvironments(
            *sizes, config.balance, layers=min(2, len(config.fanout)), mean=schema.scaling.mean
        )
        vars(self)["clustering"] = found.to(context.group.device, context.view.dtype)  # its state is in the next two
        self.network = found.network
        self.optimizer = found.optimizer
        self.corrections: Corrections | None = None
        self.can_cluster = self.count > 1 and context.view.num_entries > 0

    def correct(self, model: Predictor) -> None:
        context = self.context
        if context.config.as_published or not self.can_cluster:
            return
        earlier = context.earlier_findings
        if context.earlier_environments is None:
            verdict = look_for_a_shortcut(context.seeds, self.count)
        elif earlier["on"]:
            verdict = Verdict.resumed(context.seeds, earlier["reason"], context.earlier_environments.numpy())
        else:
            verdict = Verdict(earlier["reason"])
        self.corrections = Corrections(context.loader, model, seeds=context.seeds, verdict=verdict)
        if shortcut := verdict.shortcut:
            self.count = len(shortcut.shares.offsets)
            context.node_loss = context.node_loss.without(shortcut.shares, shortcut.table)

    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        if not self.can_cluster:
            return {}
        clustering = self.clustering
        clustering.refreshes = epoch - 1  # a resumed run has made none
        self.table.copy_(clustering.refresh(self.context.loader, model, self.context.config.cluster_steps))
        return clustering.figures

    def price(self) -> Tensor | None:
        return self.corrections.price() if self.corrections and self.corrections.are_on else None


class Guard(Proposer):
    """It reports the guard's verdict, and keeps validation from rewarding a shortcut."""

    def propose(self, plain: Architecture, source: EnvironmentSource, context: Context, valid: HeldOut) -> Proposal:
        if not isinstance(source, Modularity) or source.corrections is None:
            return super().propose(plain, source, context, valid)
        verdict = source.corrections.verdict
        findings = {"on": verdict.is_shortcut, "reason": verdict.reason}
        if not (verdict.is_shortcut and len(valid.nodes)):
            return Proposal({}, super().propose(plain, source, context, valid).valid_weight, findings)
        weight = context.group.share_object(verdict.weights_of(valid.read, valid.label_columns))
        return Proposal({}, weight, findings)

    def outcome(
        self, proposal: Proposal, chosen: str, scores: dict[str, float | None], plain_result: dict[str, Any]
    ) -> dict[str, Any]:
        return {"corrections": proposal.findings} if proposal.findings else {}

    def describe(self, result: dict[str, Any]) -> str | None:
        found = result.get("corrections")
        return found and Verdict.in_words(found["reason"], found["on"])
