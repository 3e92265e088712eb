"""Streaming a user's edge table as chunks of node rows."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables import formats
from inl_scale.apps.tables.ids import IdIndex, key_text
from inl_scale.apps.tables.kinds import is_named_like_an_id, is_row_index
from inl_scale.apps.tables.numbers import decimal_mark, looks_numeric, read_numbers
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.reader import read_sheets
from inl_scale.apps.tables.sheet import Sheet, is_text, mask_of, matches
from inl_scale.apps.tables.shifts import Times, edge_tiers, tier_ends
from inl_scale.apps.tables.spelling import near_twins
from inl_scale.graph.adjacency import MOST_KINDS, Edges
from inl_scale.graph.ids import id_order
from inl_scale.graph.splits import Splits
from inl_scale.utils.errors import InputError

_MOST_VALUES = 1000  # of a column that gives kinds; more are names, dates or free text
_FEWEST_OF_A_KIND = 5  # edges, on average
_WIDEST_LIST = 20  # columns; a wider table of bare numbers is a matrix


class EdgeTable:
    def __init__(self, options: TableOptions, ids: pa.Array) -> None:
        self.options = options
        self.index = IdIndex(ids)
        self.dropped: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.usual_mark: str | None = None  # of decimals, in training
        sample = next(filter(len, self._raw_sheets()), None) or next(self._raw_sheets())
        self.ends = self._find_ends(sample)
        self.sample = sample = sample.keeping(~self._are_comments(sample))
        if sample.headerless:
            self._check_first_row()
        self.time = sample.require(options.edge_time, "--edge-time") if options.edge_time else None
        self.ignored = {sample.find(name) for name in options.ignore}
        self.weight = sample.optional(options.weight, "weight")
        if not options.weight and self.weight in self.ignored:
            self.weight = None
        taken = {*self.ends, self.weight, self.time, *self.ignored}
        self.kind_column: str | None = None
        self.kinds: list[str] = []  # as column=value
        self.others = [name for name in sample.names if name not in taken and not is_row_index(name)]

    def _find_ends(self, sample: Sheet) -> list[str]:
        options = self.options
        if not options.source and sample.find("source") is None:
            self._refuse_matrices(sample.keeping(~matches(sample.text(sample.names[0]), "^[#%]")))
        if not sample.headerless:
            source = sample.require(options.source or "source", "--source")
            return [source, sample.require(options.target or "target", "--target")]
        if len(sample.names) < 2:
            raise InputError(f"{options.edges} has one column, and edges need two: set --delimiter")
        return [sample.require(options.source or "1", "--source"), sample.require(options.target or "2", "--target")]

    def _refuse_matrices(self, sample: Sheet) -> None:
        columns = len(sample.names)
        rows = len(sample) + (not sample.headerless)
        if columns < 3 or not len(sample) or not all(looks_numeric(sample.cells(name)) for name in sample.names[1:9]):
            return
        has_corner = is_row_index(sample.names[0]) or not sample.cells(sample.names[0])[0].is_valid
        if sample.headerless and rows in (2, 3) and columns > 5:
            raise formats.refusal(sample.path, "a 2 x E edge_index")
        if has_corner and (rows == columns or columns > _WIDEST_LIST):
            raise formats.refusal(sample.path, "an adjacency matrix with named rows and columns")
        zeros_and_ones = all(matches(sample.text(name), r"^[01](\.0*(e\+00)?)?$").all() for name in sample.names[:5])
        if sample.headerless and (columns > _WIDEST_LIST or (rows == columns and (columns > 5 or zeros_and_ones))):
            raise formats.refusal(sample.path, "an adjacency matrix")

    def _check_first_row(self) -> None:
        sample = self.sample
        options = self.options
        if not len(sample):
            return
        first = [str(sample.table[name][0]) for name in sample.names[:8]]
        is_an_edge = any(self.index.rows_of(sample, name)[0] >= 0 for name in self.ends)
        if not is_an_edge and options.unknown_ends == "refuse":
            raise InputError(
                f"{options.edges} has no column '{options.source or 'source'}', and its first row ({', '.join(first)}) "
                "is no edge between known nodes: name the columns with --source and --target, set --delimiter, "
                "or put # before a title"
            )
        if first == [str(index) for index in range(len(first))] and sample.delimiter != " ":
            self.warnings.append(
                f"{options.edges}: row {sample.rows[0]} ({', '.join(first)}) was taken as data. "
                "If it is the header that pandas writes for unnamed columns, pass --source 0 --target 1."
            )

    def _raw_sheets(self) -> Iterator[Sheet]:
        return read_sheets(self.options.edges, self.options.source or "source", self.options)

    def _are_comments(self, sheet: Sheet) -> np.ndarray:
        """A line that starts with # or % is a comment, unless that begins a known id."""
        if not sheet.headerless:
            return np.zeros(len(sheet), bool)
        first = pc.ascii_ltrim_whitespace(sheet.table.column(0).combine_chunks())
        marked = mask_of(pc.or_(pc.starts_with(first, "#"), pc.starts_with(first, "%")))
        if marked.any():
            marked[marked] = self.index.rows_of(sheet.keeping(marked), sheet.names[0]) < 0
        return marked

    def _sheets(self) -> Iterator[Sheet]:
        self.dropped.clear()
        for sheet in filter(len, self._raw_sheets()):
            comments = self._are_comments(sheet)
            self.dropped["comment lines"] += int(comments.sum())
            yield sheet.keeping(~comments)

    def _sheets_and_ends(self) -> Iterator[tuple[Sheet, np.ndarray, np.ndarray]]:
        for sheet in self._sheets():
            source, target = (self.index.rows_of(sheet, name) for name in self.ends)
            if self.options.unknown_ends == "drop":
                known = (source >= 0) & (target >= 0)
                self.dropped["edges with an unknown end"] += int((~known).sum())
                sheet = sheet.keeping(known)
                source = source[known]
                target = target[known]
            for name, rows in zip(self.ends, (source, target)):
                if (rows < 0).any():
                    sheet.refuse(mask_of(sheet.cells(name).is_null()), name, f"'{name}' is empty: remove the edge")
                    problem = (
                        f"the node {{}} in column '{name}' is not in {self.options.nodes}: "
                        "add it there, or pass --unknown-ends add or --unknown-ends drop"
                    )
                    sheet.refuse(rows < 0, name, problem)
            if len(sheet):
                yield sheet, source, target

    def numeric_columns(self) -> list[str]:
        """Those that are no end, weight, time or id. A headerless list's columns could be anything."""
        sample = self.sample
        named = [] if sample.headerless and not self.options.edge_summaries else self.others
        named = [name for name in named if name not in self._named_as_categories]
        return [name for name in named if not is_named_like_an_id(name) and looks_numeric(sample.cells(name))]

    @property
    def _named_as_categories(self) -> list[str]:
        return [name for name in map(self.sample.find, self.options.categorical) if name in self.others]

    def _kinds_in(self, sheet: Sheet, column: str) -> pa.Array:
        cells = sheet.text(sheet.require(column, "a header")).cast(pa.string()).dictionary_encode()
        names = [f"{column}={unicodedata.normalize('NFC', each)}" for each in cells.dictionary.to_pylist()]
        return pa.array(names, pa.string()).take(cells.indices)

    def _holds_words(self, name: str) -> bool:
        cells = self.sample.cells(name)
        is_plain = is_text(cells.type) or pa.types.is_dictionary(cells.type)
        return is_plain and not is_named_like_an_id(name) and not looks_numeric(cells)

    def find_kinds(self, splits: Splits) -> None:
        """Choose the column of kinds and its commonest values, from the edges that training sees."""
        asked = self._named_as_categories
        if len(asked) > 1:
            raise InputError(
                f"--categorical names {len(asked)} columns of {self.options.edges}, and an edge has one kind: join them"
            )
        candidates = asked or [name for name in self.others if not self.sample.headerless and self._holds_words(name)]
        counts: dict[str, Counter[str]] = {name: Counter() for name in candidates}
        seen = splits.seen_in_training()
        for sheet, source, target in self._sheets_and_ends() if candidates else ():
            visible = seen[source] & seen[target]
            if self.time:
                visible &= self._tiers(Times.read(sheet, self.time, self.options.decimal), splits) == 0
            for name in list(counts):
                found = self._kinds_in(sheet, name).filter(visible).drop_null().value_counts()
                counts[name].update(dict(zip(*(found.field(part).to_pylist() for part in (0, 1)))))
                if not asked and len(counts[name]) > _MOST_VALUES:
                    del counts[name]
        for name, own in counts.items():
            if asked or 1 < len(own) <= own.total() / _FEWEST_OF_A_KIND:
                ranked = sorted(own, key=lambda kind: (-own[kind], kind))
                self.kind_column = name
                self.kinds = sorted(ranked[:MOST_KINDS])
                if twins := near_twins(self.kinds):
                    self.warnings.append(
                        f"{self.options.edges}: '{twins[0]}' and '{twins[1]}' differ only in letter case or a mark, "
                        "and are read as two kinds of edge. If they are one, spell it one way."
                    )
                if rare := ranked[MOST_KINDS:]:
                    share = sum(own[kind] for kind in rare) / own.total()
                    self.warnings.append(
                        f"{self.options.edges}: {len(rare):,} rare values of '{name}', in {share:.1%} of the rows, "
                        f"are read as one, since there may be {MOST_KINDS} kinds of edge."
                    )
                return

    def _tiers(self, times: Times, splits: Splits) -> np.ndarray:
        return edge_tiers(times, tier_ends(self.options, splits), splits.tier_count - 1)

    def unknown_ids(self) -> pa.Array:
        """The ends that the node table lacks, sorted so that the order of the edges does not matter."""
        found = pa.array([], pa.string())
        for sheet in self._sheets():
            unknown = [key_text(sheet, name).filter(self.index.rows_of(sheet, name) < 0) for name in self.ends]
            found = pa.concat_arrays([found, *unknown]).unique()
        found = found.drop_null()
        return found.take(id_order(found))

    def first_times(self) -> pa.Array:
        """The time of each node's earliest edge, for a graph whose nodes have no time of their own."""
        firsts = []
        for sheet, *ends in self._sheets_and_ends():
            times = pa.array(Times.read(sheet, str(self.time), self.options.decimal).values, from_pandas=True)
            for rows in ends:
                firsts.append(pa.table({"node": rows, "time": times}).group_by("node").aggregate([("time", "min")]))
        if not firsts:
            raise InputError(f"{self.options.edges} has no edges to take the nodes' times from: check --split-by")
        first = pa.concat_tables(firsts).group_by("node").aggregate([("time_min", "min")])
        nodes = pa.array(np.arange(self.index.count), first["node"].type)
        return first["time_min_min"].take(pc.index_in(nodes, first["node"])).combine_chunks()

    def chunks(self, splits: Splits, features: list[str]) -> Iterator[Edges]:
        options = self.options
        mark: str | None = options.decimal
        node_tier = splits.node_tiers()
        own_tiers: set[int] = set()
        reaches_later_nodes = False
        for sheet, source, target in self._sheets_and_ends():
            edges = Edges(source, target)
            mark = decimal_mark(sheet, [name for name in (self.weight, *features) if name], mark, self.usual_mark)
            if self.weight:
                edges.weight = read_numbers(sheet, self.weight, mark)
                problem = f"the weight {{}} is negative or missing: correct it, or pass --ignore '{self.weight}'"
                sheet.refuse(~(edges.weight >= 0), self.weight, problem)
            if self.time:
                times = Times.read(sheet, self.time, options.decimal)
                edges.tier = self._tiers(times, splits)
                if not times.known().all():
                    problem = f"the edge has no time in '{self.time}', so no split sees it"
                    self.warnings.append(sheet.complaint(~times.known(), self.time, problem) + ".")
                own_tiers.update(np.unique(edges.tier[times.known()]).tolist())
                reaches_later_nodes |= bool(node_tier[source].any() or node_tier[target].any())
            if self.kind_column and self.kinds:
                kinds = pc.index_in(self._kinds_in(sheet, self.kind_column), pa.array(self.kinds))
                edges.kind = kinds.fill_null(-1).to_numpy()
            if features:
                edges.features = np.stack([read_numbers(sheet, name, mark) for name in features], axis=1)
            yield edges
        self._check_time_unit(own_tiers, reaches_later_nodes)

    def _check_time_unit(self, own_tiers: set[int], reaches_later_nodes: bool) -> None:
        if own_tiers and min(own_tiers) > 1:
            finding = "later than training and validation, so neither sees any edge"
        elif own_tiers == {0} and reaches_later_nodes:
            finding = "within training's range, even those of later nodes"
        else:
            return
        self.warnings.append(
            f"{self.options.edges}: every time in '{self.time}' is {finding}. "
            f"--edge-time must be in the units of --split-by {self.options.split_by}."
        )
