"""Precision and recall when only so many nodes can be reviewed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.apps.diagnostics.report.figures import INVARIANT, VARIANT, Picture, drawing
from inl_scale.graph.manifest import VALID
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.model import Model
from inl_scale.ops.keys import at_most

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
MOST_NODES = 50_000


@dataclass
class Budgets:
    split: str
    positive: str
    rows: list[tuple[str, ...]]
    picture: Picture


def budgets(evaluator: Evaluator, model: Model) -> Budgets | None:
    """For a task with one positive class, on validation, or else the first test set that has labels."""
    store = evaluator.store
    task = model.schema.task
    split = next((name for name in (VALID, *store.test_sets) if len(store.labelled(name))), None)
    if task.flagged_output is None or split is None:
        return None
    nodes = at_most(store.labelled(split), MOST_NODES)
    chance = evaluator.rows(model, split, nodes)[0][:, task.flagged_output].cpu().numpy()
    order = np.argsort(-chance, kind="stable")
    hits = (model.schema.targets(store, nodes) == task.flagged_output)[order].cumsum()
    reviewed = np.arange(1, len(nodes) + 1)
    precision = hits / reviewed
    recall = hits / max(1, hits[-1])

    rows: list[tuple[str, ...]] = [("Reviewed", "--top", "--threshold", "Precision", "Recall")]
    for top in np.unique(np.ceil(np.array(SHARES) * len(nodes)).astype(int)):
        last = top - 1
        rows.append(
            (
                f"{top / len(nodes):.0%}",
                f"{top:,}",
                f"{chance[order[last]]:.3g}",
                f"{precision[last]:.2f}",
                f"{recall[last]:.2f}",
            )
        )
    shown = np.unique(np.geomspace(1, len(nodes), 300).astype(int)) - 1
    with drawing(picture := Picture(), 2.6, width=4.6) as (axes,):
        axes.plot(100 * reviewed[shown] / len(nodes), precision[shown], color=INVARIANT, label="precision")
        axes.plot(100 * reviewed[shown] / len(nodes), recall[shown], color=VARIANT, label="recall")
        axes.set(xlabel="nodes reviewed, %", xlim=(0, 100), ylim=(0, 1.02))
        axes.legend()
    return Budgets(split, task.classes[task.flagged_output], rows, picture)
