"""From the detector's proposals to the recipe of a run's robust model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inl_scale.invariance.detector import (
    LatentEnvironments,
    LinearAssignment,
    assignment_by,
    find_latent_environments,
    find_unstable_features,
)
from inl_scale.invariance.fixed_edges import FixedEdges
from inl_scale.invariance.label_priors import independence_weights
from inl_scale.methods.context import Context
from inl_scale.methods.environments import known_environments
from inl_scale.methods.label_priors import known_priors
from inl_scale.models.predictor import BACKBONES
from inl_scale.ops.sparse import Matrix
from inl_scale.tasks.task import listing

MOST_NAMED = 20  # features


@dataclass
class HeldOut:
    """The labelled validation nodes."""

    x: Matrix
    label_columns: np.ndarray
    domains: np.ndarray | None


@dataclass
class Proposal:
    """How the robust model differs from the ordinary one. Checkpoints hold it, so a run searches only once."""

    masks: dict[str, Any] = field(default_factory=dict)  # changes to the architecture
    buffers: dict[str, np.ndarray] = field(default_factory=dict)  # of those masks
    table: np.ndarray | None = None  # environments of the training nodes, whose label priors leave its loss
    valid_weight: np.ndarray | None = None
    assignment: LinearAssignment | None = None  # of new nodes to environments; without it, they go by `env`
    findings: dict[str, Any] = field(default_factory=dict)

    def mask_features(self, kept_share: np.ndarray, directions: np.ndarray | None = None) -> None:
        self.buffers["feature_mask.gate"] = kept_share * self.buffers.get("feature_mask.gate", 1.0)
        self.masks["feature_mask"] = "fixed"
        if directions is not None:
            self.buffers["feature_mask.directions"] = directions
            self.masks["projected_directions"] = directions.shape[1]

    def mask_edges(self, edges: FixedEdges) -> None:
        reader = np.hstack(edges.readers)
        self.masks |= {"edge_mask": "similarity", "similarity_widths": tuple(each.shape[1] for each in edges.readers)}
        self.masks["weighted_means"] = True
        self.buffers["edge_mask.network.reader"] = reader
        self.buffers["edge_mask.network.center"] = edges.center @ reader
        self.buffers["edge_mask.log_odds"] = edges.log_odds


def _columns_of(context: Context, inputs: np.ndarray) -> list[str]:
    """Return the user's own names for a mask of inputs."""
    schema = context.view.schema
    positions = np.array(schema.inputs)[inputs]
    is_word = schema.features.of_kind("word")
    names = (("" if is_word[at] else schema.features.columns[at]) or schema.features.names[at] for at in positions)
    return list(dict.fromkeys(names))


def _add_latent(proposal: Proposal, found: LatentEnvironments, context: Context, valid: HeldOut | None) -> None:
    config = context.config
    if config.feature_mask:
        proposal.mask_features(found.features.kept_share, found.features.directions)
    if found.edges and config.edge_mask and BACKBONES[config.backbone].reads_edge_weights:
        proposal.mask_edges(found.edges)
    proposal.table = found.table
    proposal.assignment = found.assignment
    if valid:
        proposal.valid_weight = independence_weights(
            found.of_labelled(valid.x, valid.label_columns), valid.label_columns
        )
    proposal.findings["environments"] = {
        "sizes": np.bincount(found.table).tolist(),
        "summary": found.describe(),
        "columns": _columns_of(context, found.features.kept_share < 0.5)[:MOST_NAMED],
        "projected_directions": found.features.directions.shape[1],
        "variant_edge_share": 1 - found.edges.real_share if found.edges else 0.0,
    }


def _add_unstable(proposal: Proposal, unstable: np.ndarray, context: Context) -> None:
    proposal.mask_features(1.0 - unstable)
    if proposal.table is None:
        proposal.assignment = assignment_by(context.seeds, unstable)
    names = _columns_of(context, unstable)
    proposal.findings["unstable_features"] = {"count": len(names), "columns": names[:MOST_NAMED]}


def _add_label_priors(proposal: Proposal, table: np.ndarray, valid: HeldOut | None) -> None:
    proposal.table = table
    if valid and valid.domains is not None:
        proposal.valid_weight = independence_weights(valid.domains, valid.label_columns)
    proposal.findings["label_priors"] = {"groups": int(table.max()) + 1}


def propose(context: Context, valid: HeldOut | None, is_strict: bool) -> Proposal | None:
    """Run the detector. `is_strict` is for a run of one model, which a false alarm would harm."""
    config = context.config
    seeds = context.seeds
    proposal = Proposal()
    priors = (
        None if config.even_shares is not None else known_priors(context.view.schema.task, seeds.y, context.domains)
    )
    latent = find_latent_environments(seeds)
    if latent and (is_strict and not latent.is_beyond_doubt):
        latent = None
    # The user's own groups are the better account of a bias, unless the edges follow the latent ones too.
    if latent and (not priors or (latent.edges and latent.is_beyond_doubt)):
        _add_latent(proposal, latent, context, valid)
    elif priors:
        _add_label_priors(proposal, priors[1], valid)
    held_out = (valid.x, valid.label_columns) if valid else None
    unstable = find_unstable_features(seeds, known_environments(context.domains), held_out)
    if unstable.any() and not unstable.all() and config.feature_mask:
        _add_unstable(proposal, unstable, context)
    proposal.valid_weight = context.group.share_object(proposal.valid_weight)
    return proposal if proposal.findings else None


def describe_findings(findings: dict[str, Any]) -> str:
    sentences = []
    if found := findings.get("environments"):
        sentences.append(found["summary"])
        sentences += [f"Their columns are {listing(found['columns'])}."] if found["columns"] else []
        if share := found["variant_edge_share"]:
            sentences.append(f"About {share:.0%} of the edges follow the environments.")
    if found := findings.get("label_priors"):
        sentences.append(f"The label prior differs among the {found['groups']:,} groups of env.")
    if found := findings.get("unstable_features"):
        sentences.append(f"The association with the label is unstable for {listing(found['columns'])}.")
    return " ".join(sentences)
