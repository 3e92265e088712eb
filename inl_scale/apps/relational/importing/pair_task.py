"""A task whose rows are pairs: with labels, or as links that happened."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.relational.importing.keys import oriented
from inl_scale.apps.relational.importing.link_rows import LinkRows, with_negatives
from inl_scale.apps.relational.importing.task_table import TaskTable
from inl_scale.apps.relational.link_scores import POSITIVE
from inl_scale.apps.relational.negatives import chances
from inl_scale.apps.relational.stores import linked_schema_of
from inl_scale.apps.relational.tables import MADE_UP_UNIT, LinkedTables
from inl_scale.apps.tables.ids import key_hashes, plain_key, read_ids
from inl_scale.apps.tables.labels import Labels
from inl_scale.graph.build import Nodes
from inl_scale.graph.ids import id_order
from inl_scale.graph.manifest import TRAIN
from inl_scale.tasks.table import has_label
from inl_scale.utils.errors import InputError

ONLY_PASS_MESSAGES = 0.5  # of the training links of a graph with no times
HELD_OUT_TIME = 3 * MADE_UP_UNIT
_FEWEST_TO_JUDGE = 20


def _codes(ids: list[pa.Array]) -> list[np.ndarray]:
    """Numbers in the order of the ids, shared by both ends."""
    encoded = pc.dictionary_encode(pa.concat_arrays(ids))
    return np.split(np.argsort(id_order(encoded.dictionary))[encoded.indices.to_numpy()], 2)


class PairTask(TaskTable):
    """With no times, it makes some up, so that the rule of time hides the edges that a row may not see.

    A hash of the pair orders the training edges, and a training row is asked just before its own. Held-out rows are
    asked after all of those, and before any held-out edge. A row that is only predicted sees every edge but its own.
    """

    link_rows: LinkRows | None = None
    is_undirected = False

    @property
    def _is_in_one_table(self) -> bool:
        return len(set(self.task.table)) == 1

    def _own_hashes(self) -> list[np.ndarray]:
        return [key_hashes(self.sheet, name) for name in self.id_columns]

    def _pair_hashes(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Between entities of one table, the direction does not count."""
        return source + target * np.uint64(1 if self._is_in_one_table else 31)

    def _split_ids(self) -> pa.Array:
        return pa.array(self._pair_hashes(*self._own_hashes()))

    def _labels(self, kind: str | None, usual_mark: str | None) -> Labels:
        if self.task.links:
            return Labels(np.ones(len(self.sheet), np.int64), ["0", "1"])
        return super()._labels(kind, usual_mark)

    def read_labels_and_splits(self, kind: str | None, usual_mark: str | None) -> None:
        super().read_labels_and_splits(kind, usual_mark)
        self.written_ids = [read_ids(self.sheet, name) for name in self.id_columns]
        self.is_turned = np.zeros(len(self.sheet), bool)
        self.is_undirected = self._settled_as_undirected()
        if self.is_undirected:
            self.sheet, self.is_turned = oriented(self.sheet, self.id_columns[0], self.id_columns[1])
        if not self.clock:
            self._make_up_times()

    def _settled_as_undirected(self) -> bool:
        if self.reading and self.reading.schema.extension:
            is_undirected = linked_schema_of(self.reading.schema).undirected
            if self.task.directed == is_undirected:
                raise InputError(f"the model was not trained with directed: {str(self.task.directed).lower()}: drop it")
            return is_undirected
        if self.task.directed is not None or not self._is_in_one_table:
            return self.task.directed is False
        if reason := self._reason_to_ignore_direction():
            self.report.warnings.append(
                f"{self.sheet.path}: the pairs are read as undirected, since {reason}. "
                "`directed: true` in the task keeps their direction, and `directed: false` silences this."
            )
        return bool(reason)

    def _reason_to_ignore_direction(self) -> str | None:
        """Judged on the training rows."""
        sheet = self.sheet.keeping(self.splits.mask_of(TRAIN))
        if len(sheet) < _FEWEST_TO_JUDGE:
            return None
        ids = [plain_key(sheet, name) for name in self.id_columns]
        source, target = _codes(ids)
        if 10 * len(np.intersect1d(source, target)) < len(np.union1d(source, target)):
            return None  # two kinds of entity share the table
        if (source <= target).all() or pc.all(pc.less_equal(*ids)).as_py():
            return "the lower id always comes first"
        is_returned = np.isin(source << 32 | target, target << 32 | source)[source != target]
        if self.clock or (is_returned.any() and not is_returned.all()):
            return None
        return "they have no time, and " + ("each" if is_returned.all() else "none") + " is also written the other way"

    def _make_up_times(self) -> None:
        hashes = self._pair_hashes(*self._own_hashes())
        is_scored = (self.splits.member_of >= 0) & has_label(self.labels.values)
        if self.report.split == "absent" or (self.reading and not self.reading.is_scored):
            is_scored[:] = False
        self._pairs, pair_of = np.unique(hashes, return_inverse=True)
        self._pair_tiers = np.full(len(self._pairs), -1)
        np.maximum.at(self._pair_tiers, pair_of[is_scored], self.splits.node_tiers()[is_scored])
        self.own_edge_times = self.made_up_times(*self._own_hashes())
        in_training = self.splits.mask_of(TRAIN) & is_scored
        chance = chances(hashes, 4)
        self.times = np.where(in_training, np.nextafter((2 + chance) * MADE_UP_UNIT, -np.inf), HELD_OUT_TIME)
        if self.task.links:  # they would see too little of the graph to be like a held-out link
            self.splits.member_of[in_training & (chance < ONLY_PASS_MESSAGES)] = -1

    def made_up_times(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """From when the edges between these ends are known. The ends are given by the hashes of their ids."""
        hashes = self._pair_hashes(source, target)
        place = np.searchsorted(self._pairs, hashes).clip(max=len(self._pairs) - 1)
        tier = np.where(self._pairs[place] == hashes, self._pair_tiers[place], -1)
        return (2 + tier + chances(hashes, 4)) * MADE_UP_UNIT

    def codes(self) -> list[np.ndarray]:
        return _codes([plain_key(self.sheet, name) for name in self.id_columns])

    def add_negatives(self, tables: LinkedTables, ends: list[np.ndarray]) -> LinkRows:
        """`ends` are the rows' entities in `tables`."""
        sheet = self.sheet
        codes = self.codes()
        if not self.to_apply and len(self.written_ids[1].unique()) == 1:
            raise InputError(f"{sheet.path}: all links have one target, so there is no negative: check id:")
        source, target = self._own_hashes()
        keys = source * np.uint64(31) + target + self.times.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self.link_rows = rows = with_negatives(tables, codes, ends, keys, self.splits)
        if not self.to_apply and (rows.kind == POSITIVE).all():
            raise InputError(f"{sheet.path}: every source links to every target, so there is no negative: check id:")
        self.sheet = replace(
            sheet, table=sheet.table.take(rows.link), rows=sheet.rows[rows.link], files=sheet.files[rows.link]
        )
        self.times = self.times[rows.link]
        self.labels.values = (rows.kind == POSITIVE).astype(np.int64)
        context_tier = np.full(len(rows.link), self.splits.tier_count - 1)
        self.splits = replace(self.splits, member_of=rows.member_of, context_tier=context_tier)
        return rows

    def last_early_time(self) -> float:
        return super().last_early_time() if self.clock or self.to_apply else HELD_OUT_TIME

    def windows(self) -> list[float]:
        """Bursts and habits both matter, so they reach from the usual gap to a tenth of training's length."""
        if not (usual := super().windows()):
            return []
        training = self.times[self.splits.mask_of(TRAIN)]
        longest = max(4 * usual[0], np.ptp(training) / 10 if len(training) else 0)
        return np.geomspace(usual[0], longest, len(usual)).tolist()

    def _ids_of_all_rows(self) -> list[pa.Array]:
        """The user's rows as they were written, and then the negatives."""
        written = self.written_ids
        if self.link_rows is None:
            return written
        count = len(written[0])
        rows = [self.link_rows.link, self.link_rows.target]
        if not self.is_undirected:
            return [ids.take(own) for ids, own in zip(written, rows)]
        both = pa.concat_arrays(
            written if written[0].type == written[1].type else [each.cast(pa.string()) for each in written]
        )
        is_negative = self.link_rows.kind != POSITIVE
        return [both.take(own + count * (end ^ (self.is_turned[own] & is_negative))) for end, own in enumerate(rows)]

    def nodes(self) -> Nodes:
        nodes = super().nodes()
        nodes.id_name = "source"
        nodes.sorting_ids = nodes.ids if self.is_undirected else None
        nodes.ids, target = self._ids_of_all_rows()
        nodes.more_keys = {"target": target} | nodes.more_keys
        if self.link_rows:
            nodes.more_arrays = {
                "negative": self.link_rows.kind.astype(np.int8),
                "link_row": self.link_rows.link.astype(np.int32),
            }
        return nodes
