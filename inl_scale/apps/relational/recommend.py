"""`--recommend`: the best of the targets that are proposed for each source, and how such lists would have fared."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.commands.settings import PredictOptions, Recommending
from inl_scale.apps.relational.link_scores import list_scores
from inl_scale.apps.relational.proposals import NEAR, PARTNERS, POPULAR, Proposals, pair_keys
from inl_scale.apps.relational.ranker import Ranker
from inl_scale.apps.relational.ranking import ALL, NEW, asked_about, links_of, ranker_inputs, summaries_in
from inl_scale.apps.relational.stores import all_row_ids
from inl_scale.apps.relational.tables import NEVER, LinkedTables
from inl_scale.graph.store import Adjacency, Store
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.predictions import chosen_nodes
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.utils.errors import InputError

_PAIRS_AT_ONCE = 1 << 18


def _tables_of_links(store: Store) -> LinkedTables:
    tables = store.extension
    if not isinstance(tables, LinkedTables) or not tables.info.predicts_links:
        raise InputError("--recommend needs a model of links: train one with links: true in the task")
    if not tables.info.pair_links():
        ends = f"'{tables.info.entity}' and '{tables.info.target}'"
        raise InputError(
            f"--recommend needs a table of events that leads to both {ends}, directly or through one more table, "
            "and this model reads none: describe one, and train again"
        )
    return tables


def _store_of_pairs(store: Store, asked: LinkedTables) -> Store:
    """The same tables behind other task rows, which have no label."""
    count = len(asked.node_times)
    x, features = summaries_in(store, asked)
    other = copy.copy(store)
    vars(other).pop("with_degree_features", None)
    other.manifest = store.manifest.model_copy(update={"tier_sizes": [count], "splits": {}, "features": features})
    other.arrays = {"x": x}
    other.features = StoredFeatures(features, other.arrays)
    no_edges = np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros((1, count), np.int32)
    other.adjacency = Adjacency(*no_edges, None, None, None)
    other.labels = other.split_numbers = np.full(count, -1)
    other.extension = asked
    return other


@dataclass
class Recommender:
    """As of one time."""

    saved: SavedModel
    store: Store
    time: float
    options: Recommending
    group: Group

    def __post_init__(self) -> None:
        self.tables = _tables_of_links(self.store)
        self.count = self.options.recommend or 1
        self.only_new = self.options.new or not self.tables.info.windows
        self.proposals = Proposals(self.tables, self.time, self.only_new)

    def seen(self, sources: np.ndarray) -> np.ndarray:
        return self.tables.seen_at(self.tables.info.entity, sources, np.full(len(sources), self.time))

    def _probabilities(self, sources: np.ndarray, lists: pd.DataFrame) -> np.ndarray:
        """A model with no ranker, being older or having had too few links for one, scores the pairs itself."""
        asked = asked_about(self.tables, self.time, sources, lists)
        if record := self.saved.attachments.get("rankers", {}).get(NEW if self.only_new else ALL):
            ranker = Ranker(**record)
            return ranker.probabilities(*ranker_inputs(self.store, asked, lists))
        evaluator = Evaluator.of(self.saved, _store_of_pairs(self.store, asked), self.group)
        return evaluator.rows(self.saved.model, None, np.arange(len(lists)))[0][:, 1].cpu().numpy()

    def best(self, sources: np.ndarray) -> Iterator[pd.DataFrame]:
        """For a few of `sources` at a time, and at least once. `source` is a position among them."""
        step = max(1, _PAIRS_AT_ONCE // (2 * self.count + NEAR + POPULAR + PARTNERS))
        for start in range(0, max(1, len(sources)), step):
            own = self.seen(sources[start : start + step])
            lists = self.proposals.lists(own, self.count)
            lists["p_1"] = self._probabilities(own, lists) if len(lists) else 0.0
            lists = lists.sort_values(["source", "p_1", "target"], ascending=[True, False, True])
            yield lists.assign(source=start + lists.source).groupby("source").head(self.count)


def _ranks(lists: pd.DataFrame) -> np.ndarray:
    return lists.groupby("source").cumcount().to_numpy() + 1


def _now(tables: LinkedTables) -> float:
    """When all of the tables are known."""
    times = [table.time[table.time < NEVER] for table in tables.tables.values() if table.time is not None]
    return float(max(tables.node_times.max(), *(each[-1] for each in times if len(each)), -np.inf))


def _every_source(tables: LinkedTables) -> np.ndarray:
    """Where both ends share a table, an entity that has only ever been a target is no source."""
    info = tables.info
    rows = np.arange(len(tables.tables[info.entity]))
    if info.entity != info.target or info.undirected:
        return rows
    sent, received = (sum(np.diff(tables.links[link].indptr) for link in own) for own in zip(*info.pair_links()))
    return rows[(np.asarray(sent) > 0) | (np.asarray(received) == 0)]


def _typed_like(ids: pa.Array | pa.ChunkedArray, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """As the task has its ids, if that changes the spelling of none."""
    with suppress(pa.ArrowInvalid):
        if pc.all(pc.equal(ids.cast(column.type).cast(pa.string()), ids), min_count=0).as_py():
            return ids.cast(column.type)
    return ids


def _chosen_sources(store: Store, tables: LinkedTables, known: pa.Array, options: PredictOptions) -> pa.Array:
    """Their ids, as text: those of the task's rows, and with no `--nodes` or `--split`, all the others after them."""
    of_the_task = store.ids.take(chosen_nodes(store, (), options.split)).cast(pa.string()).combine_chunks()
    if not options.nodes:
        others = known[:0] if options.split else known.take(_every_source(tables))
        return pa.concat_arrays([of_the_task, others]).unique()
    asked = pa.array(options.nodes, pa.string()).unique()
    unknown = asked.filter(pc.invert(pc.is_in(asked, pa.concat_arrays([of_the_task, known]))))
    if len(unknown):
        where = f"'{tables.info.entity}' in {store.name}"
        raise InputError(f"--nodes: {where} has no id '{unknown[0]}': its ids look like '{store.ids[0]}'")
    return asked


def recommendations(saved: SavedModel, store: Store, options: PredictOptions, group: Group) -> Iterator[pa.Table]:
    """As of the end of the tables, for a few sources at a time."""
    tables = _tables_of_links(store)
    source_ids, target_ids = (all_row_ids(store, name) for name in (tables.info.entity, tables.info.target))
    chosen = _chosen_sources(store, tables, source_ids, options)
    sources = pc.index_in(chosen, source_ids).fill_null(-1).to_numpy()
    written_sources = _typed_like(chosen, store.ids)
    written_targets = _typed_like(target_ids, store.keys_of(np.arange(0))["target"])
    for lists in Recommender(saved, store, _now(tables), options, group).best(sources):
        ids = {
            "source": written_sources.take(lists.source.to_numpy()),
            "target": written_targets.take(lists.target.to_numpy()),
        }
        yield pa.table(ids | {"rank": _ranks(lists), "p_1": lists.p_1.to_numpy()})


def _scores_in(split: str, saved: SavedModel, store: Store, options: Recommending, group: Group) -> dict[str, Any]:
    links = links_of(store, [split])
    recommender = Recommender(saved, store, links.time.min(), options, group)
    proposals = recommender.proposals
    links = links[links.source >= 0].drop_duplicates(["source", "target"])
    if recommender.only_new:
        sources = np.unique(links.source)
        partners = proposals.partners(recommender.seen(sources), -1)
        links = links[~np.isin(pair_keys(links), pair_keys(partners.assign(source=sources[partners.source])))]
    if links.empty:
        return {}
    sources, wanted = np.unique(links.source, return_counts=True)
    seen = recommender.seen(sources)
    rivals = {} if recommender.only_new else {"latest_partners": proposals.latest_partners(seen, recommender.count)}
    rivals["popular_targets"] = proposals.popular(seen, recommender.count)
    scores = {}
    for name, lists in ({"model": pd.concat(recommender.best(sources))} | rivals).items():
        is_hit = np.isin(pair_keys(lists.assign(source=sources[lists.source])), pair_keys(links))
        scores[name] = list_scores(lists.source.to_numpy(), _ranks(lists), is_hit, wanted, recommender.count)
    return scores


def scores_of_lists(saved: SavedModel, store: Store, options: Recommending, group: Group) -> dict[str, Any]:
    """Of the lists that each test set's sources would have got at its start."""
    tables = _tables_of_links(store)
    scores = {split: _scores_in(split, saved, store, options, group) for split in store.test_sets}
    if store.manifest.report.split == "absent" or not any(scores.values()):
        raise InputError(f"{store.name} has no held-out link to score lists by: give the task a split with test rows")
    return {"k": options.recommend, "new": options.new or not tables.info.windows, "scores": scores}
