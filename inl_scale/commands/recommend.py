"""`predict --recommend`: short walks and popularity propose targets for each source, and the model ranks those."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from inl_scale.errors import InputError
from inl_scale.graph.linked import NEVER, Link, LinkedTables
from inl_scale.graph.store import Adjacency, Store
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.importing.linked.recipe import LinkedRecipe
from inl_scale.importing.linked.summaries import summaries_of
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.sampling.temporal import children_before

PARTNERS = 64  # a source's latest
BRANCHES = 8  # at each step of a longer walk
NEAR = 50  # besides K: the targets that most walks reach
POPULAR = 30  # besides K: the commonest of the latest events' targets
LATEST_EVENTS = 20_000
_PAIRS_AT_ONCE = 1 << 18

Step = tuple[Link, Link]  # from an entity to its events, and on to their other end


class Proposals:
    """Of what is known at `time`."""

    def __init__(self, tables: LinkedTables, time: float, count: int) -> None:
        self.tables = tables
        self.time = time
        self.count = count
        targets = np.arange(self._visible(tables.info.target))
        weight = np.zeros(len(targets))
        for _, link in tables.info.pair_links():
            latest = tables.links[link].parent[: self._visible(link.child)][-LATEST_EVENTS:]
            weight += np.bincount(latest[(latest >= 0) & (latest < len(targets))], minlength=len(targets))
        self.popular = targets[np.argsort(-weight, kind="stable")[: count + POPULAR]]

    def _visible(self, table: str) -> int:
        return int(self.tables.tables[table].visible(np.array([self.time]))[0])

    def _walk(self, sources: np.ndarray, steps: list[Step], branches: int) -> pd.DataFrame:
        owner = np.flatnonzero(sources >= 0)
        rows = sources[owner].astype(np.int64)
        for inward, onward in steps:
            link = self.tables.links[inward]
            cutoffs = np.full(len(rows), self._visible(inward.child))
            events, of, _ = children_before(link.indptr, link.children, rows, cutoffs, cutoffs, branches, True)
            rows = self.tables.links[onward].parent[events].astype(np.int64)
            is_seen = (rows >= 0) & (rows < self._visible(onward.parent))
            rows, owner = rows[is_seen], owner[of][is_seen]
        return pd.DataFrame({"source": owner, "target": rows})

    def of(self, sources: np.ndarray) -> pd.DataFrame:
        """`source` is a position in `sources`. A graph with no times has no link twice, so its own are left out."""
        info = self.tables.info
        is_one_table = info.entity == info.target
        popular = pd.MultiIndex.from_product([range(len(sources)), self.popular], names=["source", "target"]).to_frame(
            False
        )
        partners = [popular[:0]]
        further = [popular[:0]]
        for out in info.pair_links():
            back = out[::-1]
            directions = [out, back] if is_one_table else [out]
            partners += [self._walk(sources, [step], PARTNERS if info.windows else -1) for step in directions]
            walks = [[out, back, out], *([one, other] for one in directions for other in directions if is_one_table)]
            further += [self._walk(sources, steps, BRANCHES) for steps in walks]
        known = pd.concat(partners)
        near = (
            _without(pd.concat(further), known)
            .value_counts(sort=False)
            .sort_index()
            .sort_values(ascending=False, kind="stable")
        )
        found = pd.concat([near.index.to_frame(False).groupby("source").head(self.count + NEAR), popular])
        found = (pd.concat([found, known]) if info.windows else _without(found, known)).drop_duplicates()
        return found[(found.target != sources[found.source]) | (not is_one_table)]


def _without(pairs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    return pairs[~np.isin(*(each.source.to_numpy() << 32 | each.target.to_numpy() for each in (pairs, others)))]


def _now(tables: LinkedTables) -> float:
    """When all of the tables are known."""
    times = [table.time[table.time < NEVER] for table in tables.tables.values() if table.time is not None]
    return float(max(tables.node_times.max(), *(each[-1] for each in times if len(each)), -np.inf))


def _store_of_pairs(store: Store, tables: LinkedTables) -> Store:
    """The same tables behind other task rows, which have no label."""
    count = len(tables.node_times)
    recipe = LinkedRecipe.model_validate(store.manifest.origin["linked"])
    x, features, _ = summaries_of(tables, recipe, recipe.time is not None, None)
    other = copy.copy(store)
    vars(other).pop("with_degree_features", None)
    other.manifest = store.manifest.model_copy(update={"tier_sizes": [count], "splits": {}, "features": features})
    other.arrays = {"x": x}
    other.features = StoredFeatures(features, other.arrays)
    other.adjacency = Adjacency(
        np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros((1, count), np.int32), None, None, None
    )
    other.labels = other.split_numbers = np.full(count, -1)
    other.linked = tables
    return other


def recommendations(saved: SavedModel, store: Store, nodes: np.ndarray, count: int, group: Group) -> Iterator[pa.Table]:
    """For the sources of these task rows, a few at a time."""
    tables = store.linked
    if tables is None or not tables.info.predicts_links:
        raise InputError("--recommend needs a model of links: train one with links: true in the task")
    nodes = nodes[~store.ids.take(nodes).to_pandas().duplicated().to_numpy()]
    now = _now(tables)
    proposals = Proposals(tables, now, count)
    for own in np.array_split(nodes, 1 + len(nodes) * (2 * count + NEAR + POPULAR + PARTNERS) // _PAIRS_AT_ONCE):
        sources = tables.seen_at(tables.info.entity, store.arrays["entity"][own], np.full(len(own), now))
        pairs = proposals.of(sources)
        if not len(pairs):
            continue
        asked = _store_of_pairs(
            store, tables.asking(np.full(len(pairs), now), [sources[pairs.source], pairs.target.to_numpy()])
        )
        pairs["p_1"] = (
            Evaluator.of(saved, asked, group).rows(saved.model, None, np.arange(len(pairs)))[0][:, 1].cpu().numpy()
        )
        best = (
            pairs.sort_values(["source", "p_1", "target"], ascending=[True, False, True]).groupby("source").head(count)
        )
        targets = store.row_ids(tables.info.target, best.target.to_numpy())
        assert targets is not None
        with suppress(pa.ArrowInvalid):  # as the task has them
            targets = targets.cast(store.keys_of(own[:0])["target"].type)
        rank = best.groupby("source").cumcount().to_numpy() + 1
        yield pa.table(
            {"source": store.ids.take(own[best.source]), "target": targets, "rank": rank, "p_1": best.p_1.to_numpy()}
        )
