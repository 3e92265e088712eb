"""The protocol by which an application extends a store with data of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Protocol

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny

from inl_scale.utils import applications


class StoreKind(Protocol):
    """A kind of store that holds more than one graph, and so brings its own sampling and its own network.

    The manifest, the store and the schema each keep the kind's part in their `extension`. The arguments are typed
    loosely here, since most of their classes lie in higher layers.
    """

    manifest_record: type[BaseModel]
    schema_record: type[BaseModel]

    def open(self, record: Any, arrays: Mapping[str, np.ndarray]) -> object:
        """Return the store's extension, from the manifest's record and the mapped arrays."""

    def is_consistent(self, record: Any, arrays: Mapping[str, np.ndarray]) -> bool:
        """Return whether every index in the kind's arrays is in range."""

    def fit_schema(self, store: Any, settings: Any) -> BaseModel:
        """Return the schema's extension, fitted on what training sees."""

    def check_conventions(self, schema: Any, store: Any) -> None:
        """Raise an `InputError` unless a model with this schema can read the store."""

    def grow(self, record: Any, fresh: Any) -> BaseModel:
        """Extend the schema's record by the new categories in `fresh`."""

    def new_model(self, architecture: Any, schema: Any) -> Any:
        """Build the `Predictor` that reads such a store."""

    def new_source(self, store: Any, view: Any, model: Any, device: Any) -> Any:
        """Build the loader's source for training."""

    def more_scores(self, evaluator: Any, model: Any, split: str) -> dict[str, float | None]:
        """Return any scores of a held-out split besides the task's metric."""


def store_kind() -> StoreKind:
    return applications.load(applications.STORE_KIND)


def _parsed_as(record_type: str) -> BeforeValidator:
    return BeforeValidator(lambda record: record and getattr(store_kind(), record_type).model_validate(record))


_STORED = Field(alias=applications.STORE_KIND_KEY)
ManifestExtension = Annotated[SerializeAsAny[BaseModel] | None, _parsed_as("manifest_record"), _STORED]
SchemaExtension = Annotated[SerializeAsAny[BaseModel] | None, _parsed_as("schema_record"), _STORED]
