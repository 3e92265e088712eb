"""A table with no time is visible to every task row, so it may hold what was only learned afterwards."""

from __future__ import annotations

import numpy as np

from inl_scale.apps.relational.pair_history import are_joined
from inl_scale.apps.relational.tables import ALWAYS, LinkedTables
from inl_scale.graph.build import Nodes
from inl_scale.graph.manifest import TRAIN
from inl_scale.ops.keys import at_most
from inl_scale.tasks.binary_scores import BinaryLabels, mean_ranking_score
from inl_scale.tasks.table import has_label, task_storing
from inl_scale.utils.errors import InputError

SUSPICIOUS_AUC = 0.85  # of one column alone
_FEWEST_OF_A_CLASS = 10
_MOST_CLASSES = 8


def _best_separation(values: np.ndarray, groupings: list[np.ndarray]) -> float:
    """The highest ROC-AUC, either way round, for any class against the rest. Being missing counts as a value."""
    ranked = np.nan_to_num(values, nan=-1e38)
    best = 0.5
    for classes in groupings:
        sizes = np.bincount(classes[classes >= 0])
        for each in np.argsort(-sizes)[:_MOST_CLASSES]:
            if min(sizes[each], sizes.sum() - sizes[each]) >= _FEWEST_OF_A_CLASS:
                score = mean_ranking_score(
                    [BinaryLabels(ranked[None], classes[None] == each, 1.0 * (classes[None] >= 0))], "roc-auc"
                )
                best = max(best, 0.5 + abs((score or 0.5) - 0.5))
    return best


def check_hides_own_events(tables: LinkedTables, ends: list[np.ndarray], in_training: np.ndarray, file: object) -> None:
    """Refuses a table with no time of its own, if pairs find themselves in it before they first happen."""
    rows = np.flatnonzero(in_training)
    rows = rows[np.argsort(tables.node_times[rows], kind="stable")]
    firsts = rows[np.unique(ends[0][rows].astype(np.int64) << 32 | ends[1][rows], return_index=True)[1]]
    firsts = at_most(firsts, 5000)
    times = tables.node_times[firsts]
    for pair in tables.info.pair_links():
        info = tables.info.tables[pair[0].child]
        if info.says_when_rows_begin or not len(firsts):
            continue
        share = are_joined(tables, pair, [end[firsts] for end in ends], np.full(len(firsts), ALWAYS), times).mean()
        if share > (0.9 if info.timed else 0.5):
            raise InputError(
                f"{file}: '{pair[0].child}' has no time, and holds {share:.0%} of the task's pairs, which would see "
                "their own events: give it time:. If all of it was known beforehand, date its rows before the task's"
            )


def leak_warnings(nodes: Nodes, untimed: dict[str, str]) -> list[str]:
    """`untimed` gives the table of each summary that comes from one with no time."""
    rows = at_most(np.flatnonzero(nodes.splits.mask_of(TRAIN) & has_label(nodes.y)), 5000)
    if nodes.x is None or nodes.features is None or not len(rows):
        return []
    x = np.asarray(nodes.x[rows])
    groupings = task_storing(nodes.y).groupings(nodes.y[rows])
    worst: dict[str, tuple[float, str]] = {}
    for name, values in zip(nodes.features.names, x.T):
        if name in untimed:
            worst[untimed[name]] = max(worst.get(untimed[name], (0, "")), (_best_separation(values, groupings), name))
    return [
        f"The label seems to leak through '{table}', which has no time: '{name}' alone has a ROC-AUC of {score:.2f}. "
        "Unless that is known in advance, give the table a time, or ignore the column."
        for table, (score, name) in worst.items()
        if score >= SUSPICIOUS_AUC
    ]
