"""The one table through which the core reaches the applications. Each entry is imported when it is first needed."""

from __future__ import annotations

import pkgutil
from importlib.util import find_spec
from typing import Any

from inl_scale.utils.errors import InputError

PACKAGE = "inl_scale.apps"
# A `StoreKind`, and the key under which a manifest and a schema hold its record.
STORE_KIND = "relational.kind:LINKED_TABLES"
STORE_KIND_KEY = "linked"
# Classes of `Model`, by a key that only their saved records have.
MODEL_KINDS = {"members": "auto.blend:Blend", "tabular": "auto.tabular_models:TabularModel"}
# Rows for the table of methods.
METHODS = {
    "linear": "auto.methods:LINEAR",
    "trees": "auto.methods:TREES",
    "self-training": "auto.methods:SELF_TRAINING",
}
# Callbacks that add attachments to a fitted model.
AFTER_FIT = ("diagnostics.attachment:attach_profile", "relational.kind:attach_rankers")
# A context manager that opens whatever a user gives as DATA.
DATA_READER = "tables.opening:opened"


def are_installed() -> bool:
    return find_spec(PACKAGE) is not None


def load(entry: str) -> Any:
    """Import an entry of this table."""
    if not are_installed():
        raise InputError(
            f"this needs {PACKAGE}.{entry}, and this copy of inl-scale has only the core: install it whole"
        )
    return pkgutil.resolve_name(f"{PACKAGE}.{entry}")
