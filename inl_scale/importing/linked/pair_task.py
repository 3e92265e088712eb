"""A task whose rows are pairs: with labels, or as links that happened."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.errors import InputError
from inl_scale.graph.build import Nodes
from inl_scale.graph.ids import id_order
from inl_scale.graph.linked import ALWAYS, NEVER
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.negatives import POSITIVE, chances
from inl_scale.importing.ids import key_hashes, read_ids
from inl_scale.importing.labels import Labels
from inl_scale.importing.linked.link_rows import LinkRows, with_negatives
from inl_scale.importing.linked.task_table import TaskTable
from inl_scale.importing.sheet import Sheet

ONLY_PASS_MESSAGES = 0.5  # of the training links of a graph with no times


def _numbers(ids: pa.Array) -> np.ndarray:
    encoded = pc.dictionary_encode(ids)
    return np.argsort(id_order(encoded.dictionary))[encoded.indices.to_numpy()]


class PairTask(TaskTable):
    """With no times, it makes some up, so that the rule of time hides each row's own edge and the held-out ones.

    A training pair's made-up time lies between 0 and 1, by a hash. Held-out pairs are asked at 1, and never known.
    """

    link_rows: LinkRows | None = None

    def pair_hashes(self, sheet: Sheet, columns: list[str]) -> np.ndarray:
        """Between entities of one table, the direction does not count."""
        source, target = (key_hashes(sheet, sheet.require(name, "links:")) for name in columns)
        return source + target * np.uint64(1 if len(set(self.task.table)) == 1 else 31)

    def _split_ids(self) -> pa.Array:
        return pa.array(self.pair_hashes(self.sheet, self.id_columns))

    def _labels(self, kind: str | None, usual_mark: str | None) -> Labels:
        return (
            Labels(np.ones(len(self.sheet), np.int64), ["0", "1"])
            if self.task.links
            else super()._labels(kind, usual_mark)
        )

    def read_labels_and_splits(self, kind: str | None, usual_mark: str | None) -> None:
        super().read_labels_and_splits(kind, usual_mark)
        if not self.clock:
            self._make_up_times()
        if self.task.links and (self.reading is None or self.reading.is_scored):
            self._add_negatives()

    def _make_up_times(self) -> None:
        hashes = self.pair_hashes(self.sheet, self.id_columns)
        in_training = self.splits.mask_of(TRAIN)
        self.times = np.where(in_training, chances(hashes, 4), 1.0)
        self._pairs = np.unique(hashes)
        self._pairs_known = np.nextafter(chances(self._pairs, 4), np.inf)
        self._pairs_known[np.searchsorted(self._pairs, hashes[~in_training])] = NEVER
        if self.task.links:  # they would see too little of the graph to be like a held-out link
            self.splits.member_of[in_training & (self.times < ONLY_PASS_MESSAGES)] = -1

    def made_up_times(self, sheet: Sheet, columns: list[str]) -> np.ndarray:
        """From when each row of a table of edges is known."""
        hashes = self.pair_hashes(sheet, columns)
        place = np.searchsorted(self._pairs, hashes).clip(max=len(self._pairs) - 1)
        return np.where(self._pairs[place] == hashes, self._pairs_known[place], ALWAYS)

    def _add_negatives(self) -> None:
        sheet = self.sheet
        source, target = (_numbers(read_ids(sheet, name)) for name in self.id_columns)
        if not target.any() and not self.to_apply:
            raise InputError(f"{sheet.path}: all links have one target, so there is no negative: check id:")
        hashes = [key_hashes(sheet, name) for name in self.id_columns]
        keys = hashes[0] * np.uint64(31) + hashes[1] + self.times.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self.link_rows = rows = with_negatives(source, target, self.times, keys, self.splits)
        table = sheet.table.take(rows.link)
        name = self.id_columns[1]
        table = table.set_column(sheet.names.index(name), name, sheet.table[name].take(rows.target))
        self.sheet = replace(sheet, table=table, rows=sheet.rows[rows.link], files=sheet.files[rows.link])
        self.times = self.times[rows.link]
        self.labels.values = (rows.kind == POSITIVE).astype(np.int64)
        self.splits = replace(
            self.splits, member_of=rows.member_of, context_tier=np.full(len(table), self.splits.tier_count - 1)
        )

    def last_early_time(self) -> float:
        return super().last_early_time() if self.clock or self.to_apply else 1.0

    def windows(self) -> list[float]:
        """Bursts and habits both matter, so they reach from the usual gap to a tenth of training's length."""
        if not (usual := super().windows()):
            return []
        training = self.times[self.splits.mask_of(TRAIN)]
        longest = max(4 * usual[0], np.ptp(training) / 10 if len(training) else 0)
        return np.geomspace(usual[0], longest, len(usual)).tolist()

    def nodes(self) -> Nodes:
        nodes = super().nodes()
        nodes.id_name = "source"
        nodes.more_keys = {"target": read_ids(self.sheet, self.id_columns[1])} | nodes.more_keys
        if self.link_rows:
            nodes.of_linked_rows = {
                "negative": self.link_rows.kind.astype(np.int8),
                "link_row": self.link_rows.link.astype(np.int32),
            }
        return nodes
