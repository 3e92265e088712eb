"""The candidates of `inl-plus`: no gate, a gate on the features, and gates on the features and the edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from inl_scale.invariance.components import SearchSample
from inl_scale.methods.context import Context, HeldOut
from inl_scale.methods.inl_plus.class_conditional import ClassConditional
from inl_scale.methods.inl_plus.edge_gate import EdgeGate, fit_edge_gate
from inl_scale.methods.inl_plus.feature_gate import FeatureGate, fit_feature_gate
from inl_scale.methods.inl_plus.regions import regions_of, unstable_in
from inl_scale.methods.inl_plus.reweighting import validation_weights
from inl_scale.methods.known_shares import even_weights, known_shares
from inl_scale.methods.method import Candidate, Method, Proposal, Proposer
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import BACKBONES, Architecture

INL_PLUS = Method("class-conditional", "mean-risk", gated=True)
UNSTABLE = "unstable features"  # a candidate is named by what it leaves out


@dataclass(frozen=True)
class ShortcutRule:
    """When environments are associated closely enough with the classes for a model to lean on them."""

    least_association: float = 0.15
    least_if_far_apart: float = 0.05  # a model learns environments that are this easy to tell apart first
    far_apart: float = 7  # in deviations of the noise


class Gates(Proposer):
    needs_settled_environments = True
    rule = ShortcutRule()

    def propose(self, plain: Architecture, source: EnvironmentSource, context: Context, valid: HeldOut) -> Proposal:
        proposal = self._against_a_shortcut(plain, source, context, valid)
        if not proposal.findings.get("tied_to_classes"):
            _add_stable_features(proposal, plain, source, context, valid)
        _add_even_shares(proposal, plain, context, valid)
        return proposal

    def _against_a_shortcut(
        self, plain: Architecture, source: EnvironmentSource, context: Context, valid: HeldOut
    ) -> Proposal:
        table = source.table.cpu().numpy()
        findings: dict[str, Any] = {"environment_sizes": np.bincount(table).tolist(), "validation_reweighted": False}
        if len(np.unique(table)) < 2:
            return Proposal(findings=findings | {"environment_sizes": [len(table)]})
        nodes = context.seeds
        sample = source.sample if isinstance(source, ClassConditional) else SearchSample(nodes)
        mixture = sample.mixture_of(table, source.count)
        # One worker's figures decide for all, so that rounding can never send them different ways.
        share = context.group.share_object
        association = share(sample.fitter.association(mixture).better_guesses[0])
        far_apart = share(bool(mixture.nearest()[0] >= self.rule.far_apart))
        weight = share(validation_weights(valid, sample, mixture))
        is_shortcut = bool(association >= (self.rule.least_if_far_apart if far_apart else self.rule.least_association))
        findings |= {"tied_to_classes": is_shortcut, "real_communities": False}
        # Other environments may still bring noisy edges, but only validation that is like training can show it.
        if not len(valid.nodes) or not (is_shortcut or weight is not None):
            return Proposal(findings=findings)

        feature_gate = fit_feature_gate(nodes, table, source.count)
        edge_gate = fit_edge_gate(nodes, table, feature_gate)
        # A graph's own topics also go with its classes. They lie close together, in the same columns as the classes.
        are_topics = edge_gate.cuts_real_edges if edge_gate else feature_gate.mixed and not far_apart
        if are_topics:
            edge_gate = None
            is_shortcut = is_shortcut and far_apart
            findings["real_communities"] = True
        others = _candidates(plain, context, feature_gate, edge_gate, is_shortcut)
        reweighted = bool(is_shortcut and others and weight is not None)
        findings |= {
            "features_gated_out": int((feature_gate.kept_share < 0.5).sum()),
            "directions_projected_out": feature_gate.directions.shape[1],
            "variant_edge_share": 1 - edge_gate.real_share if edge_gate else 0,
            "validation_reweighted": reweighted,
            "corroborated": far_apart or edge_gate is not None,
        }
        return Proposal(others, weight if reweighted else None, findings)

    # The files call a candidate a "strength" of gating.

    def epoch_figures(self, leader: str, scores: dict[str, float | None]) -> dict[str, Any]:
        return {"strength": leader, "valid_by_strength": scores}

    def describe_epoch(self, line: dict[str, Any]) -> str:
        return f" (gated: {line['strength']})" if "strength" in line else ""

    def outcome(
        self, proposal: Proposal, chosen: str, scores: dict[str, float | None], plain_result: dict[str, Any]
    ) -> dict[str, Any]:
        choice = self.epoch_figures(chosen, scores) | {"erm_by_the_same_rule": plain_result["scores"]}
        return {"gating": proposal.findings | choice}

    def describe(self, result: dict[str, Any]) -> str | None:
        if "gating" not in result:
            return None
        findings = result["gating"]
        scores = findings["valid_by_strength"]
        sentences = [_about_environments(findings)]
        if findings.get("uneven_shares"):
            sentences.append("The groups in env differ in their class shares, which the other models are not taught.")
        if count := findings.get("unstable_count"):
            names = ", ".join(findings["unstable_features"]) + ", ..." * (count > len(findings["unstable_features"]))
            sentences.append(f"The tie to the label differs by region for {count:,} features: {names}.")
            if UNSTABLE not in scores:
                sentences.append("Only validation from another region could justify leaving them out.")
        if len(scores) == 1:
            return " ".join([*sentences, "It gated nothing, and so trained as plain ERM does."])
        kind = "reweighted, since it looks like the training data" if findings["validation_reweighted"] else "as it is"
        listed = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
        return " ".join([*sentences, f"Validation ({kind}) by what is gated: {listed}. Gated: {findings['strength']}."])

    def own_history(self, history: list[dict[str, Any]], result: dict[str, Any]) -> list[dict[str, Any]]:
        if not history or "strength" not in history[0] or "gating" not in result:
            return history
        kept = result["gating"]["strength"]
        lines = []
        for line in history:
            if kept in line["valid_by_strength"]:
                loss = line["loss"] if line["strength"] == kept else None
                lines.append(line | {"valid": line["valid_by_strength"][kept], "loss": loss})
        return lines


def _about_environments(findings: dict[str, Any]) -> str:
    sizes = findings["environment_sizes"]
    if len(sizes) < 2:
        return "inl-plus found no clear environments."
    listed_sizes = ", ".join(f"{size:,}" for size in sizes)
    tied = "tied" if findings["tied_to_classes"] else "hardly tied"
    text = f"inl-plus found {len(sizes)} environments, of {listed_sizes} nodes, which are {tied} to the labels."
    if findings["real_communities"]:
        text += " They are communities or topics of the real graph."
    if {"features", "features and edges", "edges"} & findings["valid_by_strength"].keys():
        text += (
            f" They explain {findings['features_gated_out']:,} features, {findings['directions_projected_out']} "
            f"directions among the rest, and {findings['variant_edge_share']:.0%} of the edges."
        )
    return text


def _add_stable_features(
    proposal: Proposal, plain: Architecture, source: EnvironmentSource, context: Context, valid: HeldOut
) -> None:
    """Validation from the training regions prefers an unstable feature, so then it is only named."""
    table = regions_of(context)
    if table is None or len(np.unique(table)) < 2:
        return
    unstable, findings = unstable_in(context, table)
    proposal.findings |= findings
    if not unstable.any() or unstable.all() or not len(valid.nodes) or not context.config.feature_mask:
        return
    sample = source.sample if isinstance(source, ClassConditional) else SearchSample(context.seeds)
    mixture = sample.mixture_of(table, int(table.max()) + 1)
    if context.group.share_object(validation_weights(valid, sample, mixture) is None):
        gated = plain.model_copy(update={"feature_mask": "fixed", "projected_directions": 0})
        proposal.others[UNSTABLE] = Candidate(gated, {"feature_mask.gate": 1.0 - unstable})


def _add_even_shares(proposal: Proposal, plain: Architecture, context: Context, valid: HeldOut) -> None:
    """Where edges confirm an inferred shortcut, its gates do more."""
    if context.config.even_shares is False or any(name.endswith("edges") for name in proposal.others):
        return
    if not known_shares(valid.task, context.node_loss.y.cpu().numpy(), context.domains):
        return
    if (weight := even_weights(valid.task, valid.targets, valid.domains)) is not None:
        proposal.valid_weight = weight
        proposal.findings["validation_reweighted"] = True
    if context.config.even_shares:  # then the plain model has them out too
        return
    proposal.findings["uneven_shares"] = True
    proposal.others["class shares"] = Candidate(plain)  # last, so that it wins a draw with inferred gates


def _candidates(
    plain: Architecture, context: Context, features: FeatureGate, edges: EdgeGate | None, is_shortcut: bool
) -> dict[str, Candidate]:
    config = context.config
    gates_features = config.feature_mask and features.variant.shape[1] > 0
    gates_edges = config.edge_mask and BACKBONES[config.backbone].reads_edge_weights
    candidates = {}
    base = _with_feature_gate(plain, features) if gates_features else Candidate(plain)
    if gates_features and is_shortcut:
        candidates["features"] = base
    if edges and gates_edges:
        candidates["features and edges" if gates_features else "edges"] = _with_edge_gate(base, edges)
    return candidates


def _with_feature_gate(plain: Architecture, gate: FeatureGate) -> Candidate:
    changes = {"feature_mask": "fixed", "projected_directions": gate.directions.shape[1]}
    buffers = {"feature_mask.gate": gate.kept_share, "feature_mask.directions": gate.directions}
    return Candidate(plain.model_copy(update=changes), buffers)


def _with_edge_gate(base: Candidate, gate: EdgeGate) -> Candidate:
    reader = np.hstack(gate.readers)
    changes = {"edge_mask": "similarity", "similarity_widths": tuple(each.shape[1] for each in gate.readers)}
    buffers = {
        "edge_mask.network.reader": reader,
        "edge_mask.network.center": gate.center @ reader,
        "edge_mask.log_odds": gate.log_odds,
    }
    return Candidate(base.architecture.model_copy(update=changes), base.buffers | buffers)
