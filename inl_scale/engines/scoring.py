"""The jobs that apply a trained model."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.parts import Parts
from inl_scale.inference.predictions import chosen_nodes, embedding_rows, in_chunks, prediction_rows
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Channel, Predicted


@dataclass
class EvaluationJob:
    model: bytes
    resident: bool | None

    def __call__(self, store: Store, group: Group, channel: Channel) -> Any:
        saved = SavedModel.from_bytes(self.model)
        return Evaluator.of(saved, store, group, self.resident).results(saved.model)


@dataclass
class PredictionJob(EvaluationJob):
    """Each worker predicts its own share of the nodes from their neighbourhoods, so no table passes between them."""

    nodes: np.ndarray | None  # in the order to write; None for all
    embeddings: bool = False
    parts: Sequence[Parts] = ()  # for the predictions and any embeddings; otherwise the first worker passes all rows on

    def __call__(self, store: Store, group: Group, channel: Channel) -> str:
        """Returns the name of this attempt, which its parts carry."""
        attempt = group.share_object(secrets.token_hex(4))
        saved = SavedModel.from_bytes(self.model)
        evaluator = Evaluator.of(saved, store, group.alone(), self.resident)
        nodes = chosen_nodes(store, (), None) if self.nodes is None else self.nodes
        chunks = in_chunks(evaluator, saved.model, np.array_split(nodes, group.size)[group.rank], self.embeddings)
        if self.parts:
            with ExitStack() as stack:
                writers = [stack.enter_context(each.writer(attempt, group.rank)) for each in self.parts]
                for own, rows in chunks:
                    writers[0](prediction_rows(store, saved.model, own, rows[0]))
                    if self.embeddings:
                        writers[1](embedding_rows(store, own, rows[1]))
            group.any(False)  # waits for every part
            return attempt
        start = 0
        for own, rows in group.relayed(chunks):
            channel.send(Predicted(start, own, rows))
            start += len(own)
        return attempt
