"""OGB's node data sets (Hu et al., 2020), read from its raw files in chunks, where its own loader holds them whole."""

from __future__ import annotations

import csv
import importlib.resources
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from inl_scale.apps.datasets.catalog import OgbOptions, ProteinsOptions
from inl_scale.apps.datasets.download import Files, find, reading
from inl_scale.apps.datasets.graphs import checked_edges
from inl_scale.apps.tables.from_ogb import METRICS
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.utils.errors import InputError

YEARS = {
    TRAIN: (0, 2011),
    VALID: (2012, 2014),
    "2015-2016": (2015, 2016),
    "2017-2018": (2017, 2018),
    "2019-2020": (2019, 2020),
}
CHUNK_ROWS = 1 << 20
EDGE_FEATURES = 8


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


def _chunks(path: Path, kind: pa.DataType) -> Iterator[np.ndarray]:
    """A headerless table, `CHUNK_ROWS` rows at a time, so that two files can be read in step."""
    with reading(path):
        options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
        types = dict.fromkeys(pyarrow.csv.open_csv(path, options).schema.names, kind)
        held = []
        count = 0
        for batch in pyarrow.csv.open_csv(
            path, options, convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
        ):
            held.append(np.stack([column.to_numpy() for column in batch.columns], axis=1))
            if not np.isfinite(held[-1]).all():
                raise ValueError("a value is not finite")
            count += len(batch)
            while count >= CHUNK_ROWS:
                chunk, rest = np.split(np.concatenate(held), [CHUNK_ROWS])
                yield chunk
                held = [rest]
                count = len(rest)
        if count:
            yield np.concatenate(held)


class _Raw:
    def __init__(self, name: str, options: OgbOptions) -> None:
        self.entry = entry_of(f"ogbn-{name}")
        url, _, archive = self.entry.url.rpartition("/")
        self.folder = Files(f"ogbn-{name}", url, options).unpacked(archive)

    @cached_property
    def count(self) -> int:
        return int(self.table("num-node-list", pa.int64())[0, 0])

    @property
    def edge_file(self) -> Path:
        return self.path("edge")

    def path(self, *names: str) -> Path:
        return find(self.folder, *(f"{name}.csv.gz" for name in names))

    def table(self, name: str, kind: pa.DataType, *other_names: str) -> np.ndarray:
        return np.concatenate(list(_chunks(self.path(name, *other_names), kind)))

    def per_node(self, name: str, kind: pa.DataType, *other_names: str) -> np.ndarray:
        table = self.table(name, kind, *other_names)
        if len(table) != self.count:
            raise InputError(
                f"{self.path(name, *other_names)} has {len(table):,} rows for {self.count:,} nodes: get it again"
            )
        return table

    def edges(self, with_features: bool) -> Iterator[Edges]:
        features = _chunks(self.path("edge-feat"), pa.float32()) if with_features else ()
        total = 0
        for ends, values in zip_longest(_chunks(self.edge_file, pa.int64()), features):
            if with_features and (ends is None or values is None or values.shape != (len(ends), EDGE_FEATURES)):
                raise InputError(
                    f"{self.path('edge-feat')} does not have {EDGE_FEATURES} numbers for each edge: get it again"
                )
            source, target = checked_edges(ends.T, self.count, self.edge_file)
            yield Edges(source, target, features=values)
            total += len(ends)
        if total != (expected := self.table("num-edge-list", pa.int64())[0, 0]):
            raise InputError(f"{self.edge_file} has {total:,} edges, not {expected:,}: get it again")

    def own_split(self, count: int, transductive: bool = True) -> Splits:
        names = (TRAIN, VALID, "test")
        members = {name: self.table(f"split/{self.entry.split}/{name}", pa.int64())[:, 0] for name in names}
        with reading(self.folder):
            splits = Splits.of(members, count)
        return splits.transductive() if transductive else splits

    def nodes(self, splits: Splits, y: np.ndarray, classes: int, domain: np.ndarray) -> Nodes:
        domains, numbers = np.unique(domain, return_inverse=True)
        names = [str(index) for index in range(classes)]
        return Nodes(
            ids=np.arange(len(y)), splits=splits, y=y, classes=names, domain=numbers, domains=list(map(str, domains))
        )


def arxiv(options: OgbOptions, out: Path) -> Store:
    raw = _Raw("arxiv", options)
    year = raw.per_node("node_year", pa.int64())[:, 0]
    y = raw.per_node("node-label", pa.int64())[:, 0]
    by_year = {name: (first <= year) & (year <= last) for name, (first, last) in YEARS.items()}
    splits = raw.own_split(raw.count) if options.split == "ogb" else Splits.of(by_year, raw.count, staged=True)
    nodes = raw.nodes(splits, y, y.max() + 1, year)
    nodes.x = raw.per_node("node-feat", pa.float32())
    return write_store(out, nodes, raw.edges(with_features=False), metric=raw.entry.metric)


def products(options: OgbOptions, out: Path) -> Store:
    raw = _Raw("products", options)
    y = raw.per_node("node-label", pa.int64())[:, 0]
    splits = raw.own_split(raw.count, transductive=options.split == "ogb")
    classes = [str(index) for index in range(y.max() + 1)]
    nodes = Nodes(ids=np.arange(len(y)), splits=splits, y=y, classes=classes, x=raw.per_node("node-feat", pa.float32()))
    return write_store(out, nodes, raw.edges(with_features=False), metric=raw.entry.metric)


def papers100m(options: OgbOptions, out: Path) -> Store:
    """Its arrays are unpacked beside `out` and mapped, since they come to 80 GB."""
    raw = _Raw("papers100M", options)
    file = find(raw.folder, "data.npz")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".inl-scale-", dir=out.parent) as folder:
        with reading(file), zipfile.ZipFile(file) as packed:
            names = ("node_feat", "edge_index", "node_year")
            x, ends, year = (np.load(packed.extract(f"{name}.npy", folder), mmap_mode="r") for name in names)
        with reading(find(raw.folder, "node-label.npz")) as labels:
            y = np.nan_to_num(np.load(labels)["node_label"].reshape(len(x)), nan=-1).astype(np.int32)
        year = year.reshape(len(x))
        splits = raw.own_split(len(x), transductive=options.split == "ogb")
        if options.split == "shift":  # an unlabelled paper joins the graph in its year
            last_years = [year[splits.member_of == number].max() for number in range(2)]
            splits.context_tier = np.searchsorted(last_years, year).astype(np.int8)
        nodes = raw.nodes(splits, y, y.max() + 1, year)
        nodes.x = x
        chunks = (ends[:, start : start + CHUNK_ROWS] for start in range(0, ends.shape[1], CHUNK_ROWS))
        edges = (Edges(*checked_edges(np.asarray(chunk), len(x), file)) for chunk in chunks)
        return write_store(out, nodes, edges, metric=raw.entry.metric)


def proteins(options: ProteinsOptions, out: Path) -> Store:
    raw = _Raw("proteins", options)
    species = raw.per_node("species", pa.int64(), "node_species")[:, 0]
    y = raw.per_node("node-label", pa.int8())
    splits = raw.own_split(raw.count) if options.split == "ogb" else _by_species(species, options.species)
    names = [f"edge feature {index}" for index in range(EDGE_FEATURES)]
    return write_store(
        out,
        raw.nodes(splits, y, y.shape[1], species),
        raw.edges(with_features=True),
        edge_features=names,
        metric=raw.entry.metric,
    )


def _by_species(species: np.ndarray, order: tuple[int, ...]) -> Splits:
    present = np.unique(species).tolist()
    order = order or tuple(present)
    if sorted(order) != present or len(order) < 6:
        raise InputError(
            f"--species must list six or more species, each of those in the data once: {','.join(map(str, present))}"
        )
    roles = {TRAIN: order[:4], VALID: order[4:5]} | {f"species-{each}": (each,) for each in order[5:]}
    return Splits.of({name: np.isin(species, members) for name, members in roles.items()}, len(species))
