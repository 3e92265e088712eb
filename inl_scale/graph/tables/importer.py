"""`import tables`: a node table and an edge table become a store."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from inl_scale.console import notice
from inl_scale.errors import InputError
from inl_scale.graph.build import Nodes, check_destination, write_store
from inl_scale.graph.schema import Schema
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import TRAIN, Store, has_label
from inl_scale.graph.tables.columns import ColumnKind, column_kind, encode, numbered, read_matrix, side_by_side
from inl_scale.graph.tables.edges import EdgeTable
from inl_scale.graph.tables.ids import distinct_rows, read_ids
from inl_scale.graph.tables.labels import label_columns, read_labels
from inl_scale.graph.tables.numbers import decimal_mark
from inl_scale.graph.tables.options import TableOptions
from inl_scale.graph.tables.reader import read_sheets
from inl_scale.graph.tables.sheet import Sheet, column_key
from inl_scale.graph.tables.shifts import from_column, from_shift

MOST_DOMAINS = 100
_OF_THESE_FILES = {"nodes", "edges", "features", "delimiter", "skip_rows"}


@dataclass
class _Import:
    """With `model`, the tables are read for that model: by its columns, and labels and splits may be absent."""

    options: TableOptions
    model: Schema | None
    sheet: Sheet

    def named(self, given: str | None, default: str) -> str | None:
        return self.sheet.find(given or default) if self.model else self.sheet.optional(given, default)

    def splits(self, edges: EdgeTable, labelled: np.ndarray, ids_hash: str) -> tuple[Splits, str | None]:
        """The splits, and the node column that they came from."""
        options, sheet = self.options, self.sheet
        if options.split_by:
            name = sheet.find(options.split_by)
            if name is None and edges.time and column_key(edges.time) == column_key(options.split_by):
                firsts = Sheet(sheet.path, pa.table({edges.time: edges.first_times()}), sheet.rows, sheet.files)
                return from_shift(firsts, edges.time, options, not self.model), None
            if name or not self.model:
                name = sheet.require(options.split_by, "--split-by")
                return from_shift(sheet, name, options, not self.model), name
        elif name := self.named(options.split, "split"):
            return from_column(sheet, name), name
        if self.model and self.model.origin.get("ids") != ids_hash:
            return Splits.of({"test": np.arange(len(sheet))}, len(sheet)), None
        if labelled.any() and not self.model:
            notice(
                f"{sheet.path} has no split, so a random one is used. It measures no shift: state one with --split-by."
            )
        return Splits.random(labelled, options.seed), None

    def kinds(self, taken: set[str | None], training: np.ndarray) -> dict[str, ColumnKind]:
        """The kind of each feature column, under the name that its features will carry."""
        sheet, options = self.sheet, self.options
        if self.model:
            kinds = self.model.origin.get("kinds")
            if kinds is None:  # the model's store did not come from tables
                kinds = {} if options.features else {feature.name: "number" for feature in self.model.features}
            for column in kinds:
                if sheet.find(column) is None:
                    raise InputError(f"{sheet.path} lacks the column '{column}' that the model was trained on: add it")
            return kinds
        categorical = {sheet.require(name, "--categorical") for name in options.categorical}
        names = [name for name in sheet.names if name not in taken and not _is_row_index(name)]
        return {name: "category" if name in categorical else column_kind(sheet, name, training) for name in names}


def _is_row_index(name: str) -> bool:
    """Spreadsheets and pandas leave such columns behind."""
    return name.startswith(("(unnamed ", "Unnamed: ", "__index_level_"))


def _read_nodes(options: TableOptions) -> Sheet:
    sheet = Sheet.joined(list(read_sheets(options.nodes, options.id, options, options.skip_rows)))
    if sheet.find(options.id) is None and sheet.names[0] == "1":
        first = ", ".join(str(column[0]) for column in sheet.table.columns[:8])
        raise InputError(
            f"{options.nodes} has no header with the column '{options.id}'; it starts with '{first}': "
            "name the id column with --id, or set --delimiter or --skip-rows"
        )
    if not len(sheet):
        raise InputError(f"{options.nodes} has no rows: export it again")
    return sheet


def import_tables(options: TableOptions, out: Path, model: Schema | None = None) -> Store:
    check_destination(out)
    whole = _read_nodes(options)
    id_column, ignored = whole.require(options.id, "--id"), {whole.find(name) for name in options.ignore}
    ids = read_ids(whole, id_column)
    keep = distinct_rows(
        whole, id_column, [name for name in whole.names if name not in ignored and not _is_row_index(name)]
    )
    if not keep.all():
        notice(f"{options.nodes}: dropped {(~keep).sum():,} rows that repeat an earlier one.")
    sheet, ids = whole.keeping(keep), ids.filter(keep)
    job = _Import(options, model, sheet)
    if (
        model
        and options.edge_time
        and options.split_by
        and options.split_by != options.edge_time
        and not sheet.find(options.split_by)
    ):
        options = options.changed(edge_time=None)
    edges = EdgeTable(options, ids)
    for name in () if model else options.ignore:
        if not edges.sample.find(name):
            sheet.require(name, "--ignore")
    labels = [name for name in label_columns(sheet, options.label, not model) if name not in ignored]
    y, classes = read_labels(sheet, labels, multilabel=bool(model and model.task == "multilabel"))
    if not labels and not model:
        notice(f"{options.nodes} has no 'label' column, so this store serves only `predict`. Name one with --label.")
    ids_hash = hashlib.sha256("\n".join(ids.cast(pa.string()).to_pylist()).encode()).hexdigest()
    splits, split_column = job.splits(edges, has_label(y), ids_hash)
    training = splits.member_of == (list(splits.tiers).index(TRAIN) if TRAIN in splits.tiers else -2)

    env_column = job.named(options.env, "env")
    kinds = job.kinds({id_column, split_column, sheet.find("split"), env_column, *labels, *ignored}, training)
    found = {column: str(sheet.find(column)) for column in kinds}
    mark = decimal_mark(sheet, [found[column] for column in kinds if kinds[column] == "number"], options.decimal)
    most = math.inf if model else options.max_categories
    blocks = [
        block for column, kind in kinds.items() for block in encode(sheet, found[column], column, kind, mark, most)
    ]
    if options.features:
        matrix, features = read_matrix(options.features, len(whole))
        blocks.append((matrix if keep.all() else matrix[keep], features))
    nodes = Nodes(ids=ids, splits=splits, y=y, classes=classes)
    nodes.x, nodes.features = side_by_side(blocks)
    if domain_column := env_column or (split_column if options.split_by else None):
        domain, domains = numbered(sheet.text(domain_column))
        if env_column or len(np.unique(domain[training])) <= MOST_DOMAINS:
            nodes.domain, nodes.domains = domain, domains

    if model:
        edge_features = [edges.sample.require(name, "a header") for name in model.origin.get("edge_features", ())]
    else:
        edge_features = edges.numeric_columns() if nodes.x is None else []
    origin = {
        "options": options.model_dump(mode="json", exclude=_OF_THESE_FILES, exclude_defaults=True),
        "kinds": kinds,
        "edge_features": edge_features,
        "weighted": edges.weight is not None,
        "ids": ids_hash,
    }
    if model and model.origin.get("weighted") and edges.weight is None:
        raise InputError(f"{options.edges} lacks the 'weight' column that the model was trained with: add it")
    if model and not model.origin.get("weighted"):
        edges.weight = None
    chunks = edges.chunks(splits, edge_features)
    return write_store(out, nodes, chunks, directed=options.directed, edge_features=edge_features, origin=origin)
