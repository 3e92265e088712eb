"""What the ogb package says of its node data sets."""

from __future__ import annotations

import csv
import importlib.resources
import sys
from dataclasses import dataclass

from inl_scale.importing.from_ogb import METRICS


@dataclass
class OgbEntry:
    url: str
    split: str
    metric: str


def entry_of(name: str) -> OgbEntry:
    if "ogb" not in sys.modules:  # with `outdated` in reach, importing ogb asks the network for newer releases
        hidden = sys.modules.get("outdated")
        sys.modules["outdated"] = None  # type: ignore[assignment]
        importlib.import_module("ogb")
        sys.modules.pop("outdated")
        sys.modules.update({"outdated": hidden} if hidden else {})
    table = (importlib.resources.files("ogb") / "nodeproppred" / "master.csv").read_text()
    facts = {row[""]: row[name] for row in csv.DictReader(table.splitlines())}
    return OgbEntry(facts["url"], facts["split"], METRICS[facts["eval metric"]])
