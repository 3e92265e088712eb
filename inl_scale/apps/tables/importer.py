"""`import tables`: a node table and an edge table become a store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from inl_scale.apps.tables import column_report, shifts
from inl_scale.apps.tables.columns import ColumnEncoder, Encoded, numbered, side_by_side
from inl_scale.apps.tables.edges import EdgeTable
from inl_scale.apps.tables.ids import IdIndex
from inl_scale.apps.tables.judging import ColumnJudge
from inl_scale.apps.tables.kinds import ColumnKind, Unused
from inl_scale.apps.tables.labels import Labels, label_columns, read_labels
from inl_scale.apps.tables.matrix import read_matrix, with_empty_rows, with_offsets
from inl_scale.apps.tables.node_table import NodeTable
from inl_scale.apps.tables.numbers import decimal_mark
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.recipe import Reading, Recipe
from inl_scale.apps.tables.sheet import column_key
from inl_scale.apps.tables.spelling import Spelling, no_and_yes_by_column
from inl_scale.apps.tables.splits import invented_splits, stated_splits
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.manifest import TRAIN, ColumnReport, ImportReport
from inl_scale.graph.splits import SplitRule, Splits
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import check_destination
from inl_scale.tasks.table import has_label
from inl_scale.utils.compat import ReadingRules
from inl_scale.utils.errors import InputError
from inl_scale.utils.outputs import check_not_an_input

MOST_DOMAINS = 100
_ANOTHER_SPLIT = Unused("another column gives the split", "--split")
_OF_THESE_FILES = {"nodes", "edges", "features", "delimiter", "skip_rows"}


def import_tables(options: TableOptions, out: Path, reading: Reading | None = None) -> Store:
    check_destination(out)
    check_not_an_input(out, options.paths())
    return _Import(options, reading).write(out)


class _Import:
    def __init__(self, options: TableOptions, reading: Reading | None) -> None:
        self.reading = reading
        self.earlier = reading.recipe if reading else None
        self.lenient = bool(reading and reading.to_apply)  # labels and splits may be absent
        self.reports: dict[str, ColumnReport] = {}  # of the node table's columns
        self.report = ImportReport()
        self.split_rule: SplitRule | None = None
        self.spelling = dict(self.earlier.spelling) if self.earlier else {"nodes": Spelling(), "edges": Spelling()}
        self.node_spelling = self.spelling.get("nodes", Spelling())
        self.nodes = NodeTable(options, self.earlier.rules if self.earlier else ReadingRules())
        self.report.warnings += self.nodes.warnings
        self.options = self._applicable(options)
        self.edges = EdgeTable(self.options, self.nodes.ids)
        if self.options.edge_summaries is None and not reading and self.edges.numeric_columns():
            self.options = self.edges.options = self.options.changed(edge_summaries=True)
        if self.options.unknown_ends == "add":
            self.nodes.add(self.edges.unknown_ids())
            self.edges.index = IdIndex(self.nodes.ids)
        self.sheet = self.nodes.sheet
        self.report.added_nodes = self.nodes.added
        if not len(self.sheet):
            raise InputError(f"{options.edges} has no edges, and there is no node table: export it again")
        self._assign(self.nodes.id_column, "the id", "--id")
        for name in options.ignore:
            if column := self.sheet.find(name):
                self.reports.setdefault(
                    column, column_report.unused_report("nodes", column, Unused("ignored", "--ignore"))
                )
            elif not reading and not self.edges.sample.find(name):
                self.sheet.require(name, "--ignore")

    def _applicable(self, options: TableOptions) -> TableOptions:
        if options.nodes is None:
            options = options.changed(unknown_ends="add")
        has_no_times = options.split_by != options.edge_time and not self.nodes.sheet.find(options.split_by or "")
        return options.changed(edge_time=None) if self.lenient and has_no_times else options

    def _assign(self, column: str | None, role: str, change: str) -> None:
        if column:
            self.reports.setdefault(column, column_report.role_report("nodes", column, role, change))

    def write(self, out: Path) -> Store:
        options = self.options
        labels = self._labels()
        splits, shift_column = self._splits(has_label(labels.values))
        self._place_added_nodes(splits)
        nodes = Nodes(ids=self.nodes.ids, splits=splits, y=labels.values, classes=labels.classes)
        self._read_domains(nodes, shift_column)
        seen = splits.seen_in_training()
        kinds = self._earlier_kinds(self.earlier) if self.earlier else self._judged_kinds(seen)
        nodes.x, nodes.features = side_by_side(self._column_features(kinds, seen) + self._matrix_features(seen))
        edge_features = self._edge_features(nodes_have_features=nodes.x is not None)

        if self.earlier:
            self.edges.kind_column = self.earlier.kind_column
            self.edges.kinds = self.earlier.edge_kinds
        else:
            self.edges.find_kinds(splits)
        rules = self.sheet.rules
        unsaid = _OF_THESE_FILES if options.edge_summaries else {*_OF_THESE_FILES, "edge_summaries"}
        recipe = Recipe(
            options=options.model_dump(mode="json", exclude=unsaid, exclude_defaults=True),
            kinds=kinds,
            edge_features=edge_features,
            weighted=self.edges.weight is not None,
            ids="" if rules.goes_by_ids else self.nodes.ids_hash(),
            listed_labels=labels.listed,
            as_format_1=bool(self.earlier and self.earlier.as_format_1),
            format=self.earlier.format if self.earlier else rules.format,
            split=self.split_rule,
            spelling=self.spelling,
            kind_column=self.edges.kind_column,
            edge_kinds=self.edges.kinds,
        )
        edge_reports, edge_warnings = column_report.edge_reports(self.edges, edge_features)
        self.report.columns = [
            self.reports[name] for name in self.sheet.names if name in self.reports and options.nodes
        ]
        self.report.columns += edge_reports
        if not self.reading:
            self.report.warnings += edge_warnings
        for path in options.paths():
            self.report.sources += [str(path.resolve()), os.path.relpath(path.resolve(), out.resolve())]
        return write_store(
            out,
            nodes,
            self._edge_chunks(splits, edge_features),
            directed=options.directed,
            edge_features=edge_features,
            edge_attr=[name for name in edge_features if name != self.edges.weight],
            edge_summaries=bool(options.edge_summaries),
            edge_kinds=self.edges.kinds,
            rules=rules,
            origin=recipe.model_dump(mode="json"),
            report=self.report,
        )

    def _edge_chunks(self, splits: Splits, features: list[str]) -> Iterator[Edges]:
        yield from self.edges.chunks(splits, features)
        self.report.warnings += dict.fromkeys(self.edges.warnings)  # the edges may have been read twice
        self.report.dropped = dict(+self.edges.dropped)

    def _labels(self) -> Labels:
        columns = label_columns(self.sheet, self.options.label, required=not self.lenient)
        columns = [name for name in columns if name not in self.nodes.ignored]
        for name in columns:
            self._assign(name, "the label", "--label, --unlabelled")
        options = self.options
        model = self.reading.schema.task if self.reading else None
        usual_mark = self.node_spelling.decimal
        labels = read_labels(self.sheet, columns, options.unlabelled, options.task, options.decimal, model, usual_mark)
        if not self.reading:
            self.node_spelling.decimal = labels.decimal_mark
            self.report.warnings += labels.warnings
            if not columns and self.options.nodes:
                self.report.warnings.append(f"{self.sheet.path} has no 'label' column. Name one with --label.")
        return labels

    def _splits(self, labelled: np.ndarray) -> tuple[Splits, str | None]:
        """The splits, and the node column that states the shift, if one does."""
        options = self.options
        sheet = self.sheet
        if self._is_split_by_the_edges():
            assert self.edges.time
            first_times = sheet.with_only(self.edges.time, self.edges.first_times())
            return shifts.from_shift(first_times, self.edges.time, options, not self.lenient), None
        if stated := stated_splits(sheet, options, self.lenient, self.report, sheet.rules.reads_split_masks):
            for column, role in stated.roles.items():
                self._assign(column, *role)
            return stated.splits, stated.shift_column
        if labelled.any() and not self.lenient:
            self.report.warnings.append(
                f"{sheet.path} has no split, so a random one is used. It measures no shift: state one with --split-by."
            )
        are_the_same_rows = bool(self.earlier and self.earlier.ids and self.earlier.ids == self.nodes.ids_hash())
        is_by_rows = bool(self.reading and self.reading.was_split_by_rows and are_the_same_rows)
        splits, self.split_rule = invented_splits(
            self.nodes.ids, labelled, SplitRule(seed=options.seed), self.reading, self.report, is_by_rows=is_by_rows
        )
        return splits, None

    def _is_split_by_the_edges(self) -> bool:
        split_by = self.options.split_by
        edge_time = self.options.edge_time
        if not (split_by and edge_time and self.edges.time) or column_key(edge_time) != column_key(split_by):
            return False
        column = self.sheet.find(split_by)
        return column is None or column in self.reports  # a column number may name the nodes' id or label too

    def _place_added_nodes(self, splits: Splits) -> None:
        """An end that the node table lacks joins the graph with its first edge."""
        first_added = len(self.sheet) - self.nodes.added
        if not self.nodes.added or splits.tier_count == 1:
            return
        tier = splits.node_tiers()
        tier[first_added:][splits.member_of[first_added:] < 0] = 0
        earliest = np.full(len(tier), splits.tier_count - 1, np.int8)
        for edges in self.edges.chunks(splits, []):
            visible_from = np.maximum(tier[edges.source], tier[edges.target])
            if edges.tier is not None:
                visible_from = np.maximum(visible_from, edges.tier.astype(np.int8))
            np.minimum.at(earliest, edges.source, visible_from)
            np.minimum.at(earliest, edges.target, visible_from)
        splits.context_tier = np.concatenate([tier[:first_added], earliest[first_added:]])

    def _read_domains(self, nodes: Nodes, shift_column: str | None) -> None:
        env_column = self.sheet.optional(self.options.env, "env", self.lenient)
        self._assign(env_column, "the known environment", "--env")
        if column := env_column or shift_column:
            domain, domains = numbered(self.sheet.text(column))
            if env_column or len(np.unique(domain[nodes.splits.mask_of(TRAIN)])) <= MOST_DOMAINS:
                nodes.domain = domain
                nodes.domains = domains

    def _earlier_kinds(self, recipe: Recipe) -> dict[str, ColumnKind]:
        assert self.reading
        kinds = recipe.kinds
        if kinds is None:  # the model's store did not come from tables
            kinds = {} if self.options.features else dict.fromkeys(self.reading.schema.features.names, "number")
        for column in kinds:
            if self.sheet.find(column) is None:
                raise InputError(f"{self.sheet.path} lacks the column '{column}' that the model was trained on: add it")
        return kinds

    def _judged_kinds(self, seen: np.ndarray) -> dict[str, ColumnKind]:
        of_the_nodes = [
            name for name in self.options.categorical if self.sheet.find(name) or not self.edges.sample.find(name)
        ]
        judge = ColumnJudge(self.sheet, self.options.changed(categorical=of_the_nodes), seen)
        kinds = {}
        for name in self.sheet.names:
            if name in self.reports:
                continue
            kind = _ANOTHER_SPLIT if name == self.sheet.find("split") else judge.kind_of(name)
            if isinstance(kind, Unused):
                self.reports[name] = judge.leave_out("nodes", name, kind, self.report)
            else:
                kinds[name] = kind
        return kinds

    def _column_features(self, kinds: dict[str, ColumnKind], seen: np.ndarray) -> list[Encoded]:
        """`kinds` are by the name that a column's features carry, which this table may spell another way."""
        found = {column: str(self.sheet.find(column)) for column in kinds}
        numeric = [found[column] for column, kind in kinds.items() if kind == "number"]
        spelling = self.node_spelling
        mark = decimal_mark(self.sheet, numeric, self.options.decimal, spelling.decimal if self.reading else None)
        if not self.reading:
            spelling.decimal = mark or spelling.decimal
            spelling.no_and_yes = no_and_yes_by_column(self.sheet, kinds)
        encoder = ColumnEncoder(self.sheet, seen, mark, spelling.no_and_yes, self.report.warnings)
        blocks = []
        for column, kind in kinds.items():
            encoded = encoder.encode(found[column], column, kind)
            self.reports[found[column]] = column_report.feature_report(found[column], kind, len(encoded[0].features))
            blocks += encoded
        for name in self.sheet.names:
            if name not in self.reports:
                self.reports[name] = column_report.unused_report("nodes", name, column_report.UNREAD)
        return blocks

    def _matrix_features(self, seen: np.ndarray) -> list[Encoded]:
        if self.options.features is None:
            return []
        kept = self.nodes.kept_rows
        encoded = read_matrix(self.options.features, len(kept))
        if not kept.all():
            encoded = Encoded(encoded.matrix[kept], encoded.features)
        if self.nodes.added:
            encoded = with_empty_rows(encoded, self.nodes.added)
        return [with_offsets(encoded, seen) if self.sheet.rules.offsets_numbers else encoded]

    def _edge_features(self, nodes_have_features: bool) -> list[str]:
        """The edge columns to summarise. For a model, this also settles whether the weights count."""
        edges = self.edges
        if self.earlier:
            if self.earlier.weighted and edges.weight is None:
                raise InputError(
                    f"{self.options.edges} lacks the 'weight' column that the model was trained with: add it"
                )
            if not self.earlier.weighted:
                edges.weight = None
            edges.usual_mark = self.spelling.get("edges", Spelling()).decimal
            return [edges.sample.require(name, "a header") for name in self.earlier.edge_features]
        weight = [edges.weight] if edges.weight else []
        columns = [] if nodes_have_features else edges.numeric_columns()
        if self.options.edge_summaries:
            columns = edges.numeric_columns() + weight
        self.spelling["edges"].decimal = decimal_mark(edges.sample, {*columns, *weight}, self.options.decimal)
        return columns
