"""The tables of named data sets and generators, with the settings of each. Importing this is quick."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inl_scale.apps.tables.options import LinkedOptions, TableOptions
from inl_scale.config.base import Counts, Settings, setting


class Origin(Settings):
    from_dir: Path | None = setting(None, "folder in the publisher's layout (default: download it)")
    mirror: str | None = setting(None, "address to download from, in place of the publisher's")


class CitationOptions(Origin):
    seed: int = setting(0, "seed of the 60 / 20 / 20 split", ge=0)


class FacebookOptions(Origin):
    training_set: int = setting(1, "which of EERM's three sets of training schools", ge=1, le=3)


class OgbOptions(Origin):
    split: Literal["shift", "ogb"] = setting("shift", "training sees no test node; or OGB's own transductive split")


class ProteinsOptions(OgbOptions):
    species: Counts = setting((), "taxonomy ids: four to train on, one to validate, then tests (default: ascending)")


class BaseOptions(Origin):
    base: str = setting("generated", "generated, cora, citeseer, photo, or the path of a store")
    seed: int = setting(0, "seed of everything random", ge=0)


class ShiftOptions(BaseOptions):
    ratio: float = setting(0.7, "r: the chance that a training node is in its class's environment", ge=0, le=1)
    environments: int = setting(3, "K, the number of true environments", ge=2, le=64)
    recipe: Literal["calibrated", "as-published"] = setting("calibrated", "as-published follows the paper's text")
    signal: Literal["both", "features", "edges", "none"] = setting(
        "both", "where the variant signal lies; none is the clean graph"
    )
    noise: Literal["gaussian", "skewed", "binary"] = setting("gaussian", "distribution of the variant features")
    width: int = setting(64, "number of variant features; fewer make the environments overlap", ge=1, le=4096)
    links: Literal["alike", "random"] = setting(
        "alike", "variant edges join the most alike nodes, or random nodes of one environment"
    )
    rotate: bool = setting(False, "mix the variant features into all columns")
    unequal: bool = setting(False, "make each environment 0.6 times the size of the one before")
    reverse: bool = setting(False, "in the test graph, correlate each class with another environment")
    lasting: bool = setting(False, "keep the shortcut in the test graph, as it is in training")
    regions: bool = setting(False, "instead, 8 features follow the class more in some regions than in others")
    reveal: bool = setting(False, "also give the true environments to training, as `env`")


class EermShiftOptions(BaseOptions):
    gnn: Literal["gcn", "sgc", "gat"] = setting("gcn", "the random network that makes labels and spurious features")
    offset: float = setting(1.0, "deviation of each copy's offset, beside the spurious features' 1", ge=0)


class ProteinsLikeOptions(Settings):
    scale: float = setting(1.0, "multiplies the nodes and the edges", ge=0.002, le=10_000)
    edge_features: bool = setting(False, "give each edge 8 noisy scores, which tell the near neighbours from the far")
    shortcut: bool = setting(False, "add features and edges that follow the labels, except in the test species")
    seed: int = setting(0, "seed of everything random", ge=0)


class PapersLikeOptions(Settings):
    nodes: int = setting(1_000_000, "number of papers", ge=2000, lt=2**31)
    seed: int = setting(0, "seed of everything random", ge=0)


class PaymentsOptions(Settings):
    accounts: int = setting(10_000, "number of accounts", ge=100)
    payments_each: int = setting(30, "mean number of payments of an account", ge=1)
    seed: int = setting(0, "seed of everything random", ge=0)


class EventsOptions(Settings):
    events: int = setting(60_000, "number of transfers", ge=1000)
    task_every: int = setting(1, "the task asks about every so many of them", ge=1)
    seed: int = setting(0, "seed of everything random", ge=0)


@dataclass(frozen=True)
class Maker:
    """`function(options, out)` writes a store. It is named, not imported, so that `--help` stays quick."""

    options: type[Settings]
    function: str
    summary: str

    def __call__(self, out: Path, values: dict[str, Any]) -> Any:
        return pkgutil.resolve_name(f"inl_scale.apps.{self.function}")(self.options.parse(values), out)


IMPORTS = {
    "tables": Maker(TableOptions, "tables.importer:import_tables", "your own node and edge tables"),
    "linked": Maker(LinkedOptions, "relational.importing.importer:import_linked", "your own linked tables, with times"),
    "twitch": Maker(Origin, "datasets.twitch:twitch", "streamers in seven languages"),
    "facebook100": Maker(FacebookOptions, "datasets.facebook:facebook100", "friendships at US universities"),
    "elliptic": Maker(Origin, "datasets.elliptic:elliptic", "Bitcoin transactions over 49 time steps"),
    "ogbn-arxiv": Maker(OgbOptions, "datasets.ogb_raw:arxiv", "citations, split by year"),
    "ogbn-proteins": Maker(ProteinsOptions, "datasets.ogb_raw:proteins", "proteins, split by species"),
    "ogbn-products": Maker(OgbOptions, "datasets.ogb_raw:products", "co-purchases, split by sales rank"),
    "ogbn-papers100M": Maker(OgbOptions, "datasets.ogb_raw:papers100m", "111 million papers, split by year"),
    "webkb": Maker(Origin, "datasets.webkb:webkb", "web pages of three universities"),
    "cora": Maker(CitationOptions, "datasets.unshifted:cora", "citations, with no shift"),
    "citeseer": Maker(CitationOptions, "datasets.unshifted:citeseer", "citations, with no shift"),
    "photo": Maker(CitationOptions, "datasets.unshifted:photo", "Amazon co-purchases, with no shift"),
}

GENERATORS = {
    "shift": Maker(ShiftOptions, "datasets.shift:shift", "a base graph plus variant features and edges (INL)"),
    "eerm-shift": Maker(EermShiftOptions, "datasets.eerm_shift:eerm_shift", "ten copies with spurious features (EERM)"),
    "proteins-like": Maker(ProteinsLikeOptions, "datasets.proteins_like:proteins_like", "the shape of OGB-Proteins"),
    "papers-like": Maker(PapersLikeOptions, "datasets.papers_like:papers_like", "the shape of OGB-Papers100M"),
    "events": Maker(EventsOptions, "relational.events:events", "a raw stream of pairs, with a shortcut that fades"),
    "payments": Maker(PaymentsOptions, "relational.payments:payments", "raw linked tables, with a shortcut that fades"),
}
