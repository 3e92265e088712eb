"""A run's model in the caller's own process."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Unpack

from inl_scale.apps.commands import keywords
from inl_scale.apps.commands.predict import prediction_table
from inl_scale.apps.commands.settings import PredictOptions
from inl_scale.inference.module import GraphModule
from inl_scale.inference.pair import both_of
from inl_scale.inference.saved import SavedModel
from inl_scale.models.predictor import Predictor
from inl_scale.utils.registry import USER_MODEL, using_model


class Pipeline:
    """Any saved model, from tables to predictions."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._user_model = USER_MODEL.get()
        self.features = saved.model.schema.features.names
        self.classes = saved.model.schema.task.classes

    @property
    def hops(self) -> int | None:
        return self._saved.model.hops_needed

    def predict(self, data: Any, added: Any = None, **options: Unpack[keywords.Predict]) -> Any:
        """Predict in this process.

        Args:
            data: A graph, as for `inl_scale.train`. A store is the fastest.
            added: The tables `(nodes, edges)` of new nodes, whose edges may end in `data`. They get the answer that
                they would inside it, and it is not changed.
            **options: The flags of `inl-scale predict`, such as `nodes`.

        Returns:
            A table with a row for each of `nodes`, or else for each added node, or else for every node.
        """
        with using_model(self._user_model):
            return prediction_table(self._saved, data, PredictOptions.parse(dict(options)), added)


def load_model(run: str | Path) -> GraphModule | Pipeline:
    """An `nn.Module` too, where the model is one network that reads nothing but `x` and the edges."""
    saved = SavedModel.load(run)
    model = both_of(saved.model)[0]
    if not isinstance(model, Predictor) or not model.is_a_plain_module:
        return Pipeline(saved)
    return GraphModule(model, Pipeline(saved).predict, saved.model.hops_needed)
