"""Training the rankers of `--recommend` on the lists of past moments, against the links that followed."""

from __future__ import annotations

import numpy as np
import pandas as pd

from inl_scale.apps.relational.importing.recipe import LinkedRecipe
from inl_scale.apps.relational.importing.summaries import summaries_of
from inl_scale.apps.relational.link_scores import POSITIVE
from inl_scale.apps.relational.negatives import chances
from inl_scale.apps.relational.proposals import Proposals, pair_keys
from inl_scale.apps.relational.ranker import Ranker
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.relational.tables import LinkedTables
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.store import Store

ALL, NEW = "all", "new"
MOMENTS = np.linspace(0.35, 0.95, 13)  # as shares of the links of training and validation
HORIZON = 0.2  # the share of the links after a moment that its lists should foresee
MOST_SOURCES = 1000  # at each moment
LIST_LENGTH = 10
KEPT_MISSES = 0.3  # of the proposals that never came true


def links_of(store: Store, splits: list[str]) -> pd.DataFrame:
    """By time. `source` and `target` are rows of their tables, or -1. An undirected link is there both ways."""
    nodes = np.concatenate([store.members(name) for name in splits])
    nodes = nodes[store.arrays["negative"][nodes] == POSITIVE]
    links = pd.DataFrame({"source": store.arrays["entity"][nodes], "target": store.arrays["target"][nodes]})
    links["time"] = tables_of(store).node_times[nodes]
    if tables_of(store).info.undirected:
        links = pd.concat([links, links.rename(columns={"source": "target", "target": "source"})])
    return links.sort_values("time", kind="stable", ignore_index=True)


def asked_about(tables: LinkedTables, time: float, sources: np.ndarray, lists: pd.DataFrame) -> LinkedTables:
    return tables.asking(np.full(len(lists), time), [sources[lists.source], lists.target.to_numpy()])


def summaries_in(store: Store, asked: LinkedTables) -> tuple[np.ndarray, Features]:
    recipe = LinkedRecipe.model_validate(store.manifest.origin["linked"])
    return summaries_of(asked, recipe, recipe.time is not None, None)[:2]


def ranker_inputs(store: Store, asked: LinkedTables, lists: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The summaries of each pair, and how it came to be proposed."""
    x, features = summaries_in(store, asked)
    own = lists.drop(columns=["source", "target"])
    return np.hstack([x + features.offsets(), own.to_numpy()], dtype=np.float32), [*features.names, *own.columns]


def _fit(store: Store, links: pd.DataFrame, only_new: bool, seed: int) -> Ranker | None:
    tables = tables_of(store)
    inputs: list[np.ndarray] = []
    outcomes, weights = [], []
    for time in np.unique(np.quantile(links.time, MOMENTS, method="lower")):
        following = links[links.time >= time]
        following = following[following.time <= following.time.iloc[: 1 + int(HORIZON * len(links))].max()]
        sources = np.unique(following.source[following.source >= 0])
        sources = sources[np.argsort(chances(sources.astype(np.uint64), seed + len(inputs)))[:MOST_SOURCES]]
        lists = Proposals(tables, time, only_new).lists(
            tables.seen_at(tables.info.entity, sources, np.full(len(sources), time)), LIST_LENGTH
        )
        keys = pair_keys(lists.assign(source=sources[lists.source]))
        is_link = np.isin(keys, pair_keys(following))
        kept = is_link | (chances(keys.astype(np.uint64), seed + len(inputs)) < KEPT_MISSES)
        if not kept.any():
            continue
        x, names = ranker_inputs(store, asked_about(tables, time, sources, lists[kept]), lists[kept])
        inputs.append(x)
        outcomes.append(is_link[kept])
        # NDCG counts every source alike, however many links it has.
        hits = np.bincount(lists.source, is_link)[lists.source[kept]]
        weights.append(np.where(is_link[kept], 1, 1 / KEPT_MISSES) / np.sqrt(hits.clip(1, None)))
    if not inputs or len(np.unique(np.concatenate(outcomes))) < 2:
        return None
    return Ranker.fit(np.concatenate(inputs), names, np.concatenate(outcomes), np.concatenate(weights), seed)


def fit_rankers(store: Store, seed: int) -> dict[str, Ranker]:
    """A graph with no times has no link twice, so its lists are always of new targets."""
    if not tables_of(store).info.pair_links():
        return {}
    links = links_of(store, [TRAIN, VALID])
    fitted = {
        name: _fit(store, links, name == NEW, seed) for name in ([ALL, NEW] if tables_of(store).info.windows else [NEW])
    }
    return {name: ranker for name, ranker in fitted.items() if ranker}
