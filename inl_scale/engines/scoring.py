"""The jobs that apply a trained model, which workers share as they do training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.predictions import embedding_rows, predict_all, prediction_rows
from inl_scale.inference.saved import SavedModel
from inl_scale.models.blend import AnyModel
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Link, Rows


@dataclass
class EvaluationJob:
    model: bytes
    standardize_domains: bool | None
    resident: bool | None

    def open(self, store: Store, group: Group) -> tuple[Evaluator, AnyModel]:
        saved = SavedModel.from_bytes(self.model)
        standardize = saved.standardize_domains if self.standardize_domains is None else self.standardize_domains
        return Evaluator(store, group, saved.transductive, standardize, self.resident), saved.model

    def __call__(self, store: Store, group: Group, link: Link) -> Any:
        evaluator, model = self.open(store, group)
        return evaluator.results(model)


@dataclass
class PredictionJob(EvaluationJob):
    embeddings: bool

    def __call__(self, store: Store, group: Group, link: Link) -> None:
        evaluator, model = self.open(store, group)
        tables = predict_all(evaluator, model, self.embeddings)
        if group.rank == 0:
            for chunk in prediction_rows(store, model.schema, tables[0]):
                link.send(Rows("predictions", chunk))
            for chunk in embedding_rows(store, tables[1]) if self.embeddings else ():
                link.send(Rows("embeddings", chunk))
