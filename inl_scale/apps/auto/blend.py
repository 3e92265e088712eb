"""A mean of models, with one set of weights for nodes that have known labels in reach and one for the rest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.known_labels import HOPS
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import CPU
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import model_from
from inl_scale.models.backbone import State
from inl_scale.models.model import LocalModel, Record
from inl_scale.models.predictor import Predictor
from inl_scale.ops.memory import scratch
from inl_scale.utils.tensor_file import prefixed, section


@dataclass
class Member:
    name: str
    model: LocalModel
    attached: float  # its weights
    apart: float
    retrained: LocalModel | None = None  # on validation's nodes too; it takes half of the weight

    @property
    def models(self) -> list[LocalModel]:
        return [self.model] if self.retrained is None else [self.model, self.retrained]


@dataclass
class Blend:
    schema: Schema  # how tables are read, and the task with the blend's own thresholds
    members: list[Member]

    @property
    def models(self) -> list[LocalModel]:
        return [model for member in self.members for model in member.models]

    @property
    def reads_labels(self) -> bool:
        """Or at least, where they are."""
        return any(member.model.reads_labels or member.attached != member.apart for member in self.members)

    @property
    def description(self) -> str:
        return ", ".join(member.name for member in self.members)

    @property
    def hops_needed(self) -> int | None:
        members = [each.hops_needed for each in self.models]
        return None if None in members else max((HOPS[-1] + 1) * self.reads_labels, *(each or 0 for each in members))

    @property
    def network(self) -> Predictor | None:
        """The network with the most weight."""
        by_weight = sorted(self.members, key=lambda member: -(member.attached + member.apart))
        return next((member.model.network for member in by_weight if member.model.network), None)

    def member_weights(self, evaluator: Evaluator, split: str | None, nodes: np.ndarray) -> Tensor:
        """[models, nodes]. A validation node is never predicted by a model that trained on it."""
        attached = torch.ones(len(nodes), dtype=torch.bool)
        if self.reads_labels:
            attached = evaluator.attached(self.members[0].model, split, nodes)
        retrained_share = torch.from_numpy(np.where(_are_of_validation(evaluator.store, nodes), 0, 0.5))
        rows = []
        for member in self.members:
            weight = torch.tensor([member.apart, member.attached], dtype=torch.float64)[attached.long()]
            rows += [weight] if member.retrained is None else [weight * (1 - retrained_share), weight * retrained_share]
        return torch.stack(rows)

    def rows(self, evaluator: Evaluator, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        total = scratch((len(nodes), len(self.schema.task.classes)), torch.float64, CPU).zero_()
        for model, weight in zip(self.models, self.member_weights(evaluator, split, nodes)):
            counts = weight > 0
            if counts.any():
                total[counts] += weight[counts, None] * evaluator.rows(model, split, nodes[counts.numpy()])[0].cpu()
        total = self.schema.task.recalibrate(total)
        network = self.network
        return (total, evaluator.rows(network, split, nodes, True)[1]) if network and embeddings else (total,)

    def to_record(self) -> tuple[dict[str, Tensor], Record]:
        tensors: dict[str, Tensor] = {}
        records = []
        for number, member in enumerate(self.members):
            own_tensors, own_record = member.model.to_record()
            tensors |= prefixed(own_tensors, f"{number}.")
            if member.retrained is not None:
                # It shares the member's record, but for the architecture: validation may bring more categories.
                retrained_tensors, retrained_record = member.retrained.to_record()
                tensors |= prefixed(retrained_tensors, f"retrained.{number}.")
                own_record |= {"retrained_architecture": retrained_record.get("architecture")}
            records.append(own_record | {"name": member.name, "attached": member.attached, "apart": member.apart})
        return tensors, {"schema": self.schema.model_dump(), "members": records}

    @classmethod
    def from_record(cls, tensors: dict[str, Tensor], record: Record) -> Blend:
        members = []
        for number, own in enumerate(record["members"]):
            member = Member(own["name"], model_from(section(tensors, f"{number}."), own), own["attached"], own["apart"])
            if retrained := section(tensors, f"retrained.{number}."):
                changes = {"example_outputs": None}
                if own.get("retrained_architecture"):
                    changes["architecture"] = own["retrained_architecture"]
                model = model_from(retrained, own | changes)
                model.schema = member.model.schema
                member.retrained = model
            members.append(member)
        return cls(Schema.model_validate(record["schema"]), members)


def _are_of_validation(store: Store, nodes: np.ndarray) -> np.ndarray:
    """A link's negatives go with it, in whatever split they lie."""
    if (link := store.arrays.get("link_row")) is None:
        return store.are_in(VALID, nodes)
    return np.isin(link[nodes], link[store.members(VALID)])
