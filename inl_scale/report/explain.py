"""`explain`: what the model ignored, as tables and as a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score

from inl_scale.commands.applying import opened_for
from inl_scale.commands.leaderboard import leaderboard_rows, reasons
from inl_scale.commands.run_folder import CONFIG_FILE, RESULT_FILE, read_history
from inl_scale.commands.settings import ExplainOptions
from inl_scale.config import load_config
from inl_scale.console import notice
from inl_scale.engines.job import local_device
from inl_scale.engines.settings import Resources
from inl_scale.graph.store import Store
from inl_scale.importing.source_tables import check_spares_the_data
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.inl_plus.method import Gates
from inl_scale.models.blend import description_of, network_in
from inl_scale.ops.collectives import Group
from inl_scale.outputs import check_replaceable
from inl_scale.registry import import_plugins
from inl_scale.report import figures
from inl_scale.report.ego import ego_graph, find_nodes
from inl_scale.report.invariance import EdgeInvariance, feature_invariance, training_environments
from inl_scale.report.pages import REPORT_FILE, write_page
from inl_scale.spreadsheets import has_columns, table_writer, write_table
from inl_scale.tasks.table import task_storing

FEATURES_SHOWN = 12
COLUMNS_SHOWN = 14
_TABLES = {
    "features": ["feature", "invariance"],
    "edges": ["source", "target", "invariance"],
    "environments": ["id", "environment"],
}


def write_explanation(run: Path, data: Any, out: Path, options: ExplainOptions) -> dict[str, float]:
    import_plugins(options.plugins)
    saved = SavedModel.load(run)
    device = local_device(Resources(device=options.device))
    network = network_in(saved.model)
    schema = (network or saved.model).schema
    has_feature_mask = bool(network and network.feature_mask)
    has_edge_mask = bool(network and network.edge_mask)
    suffix = ".parquet" if options.parquet else ".csv"
    check_replaceable(out, {f"{name}{suffix}": has_columns(names) for name, names in _TABLES.items()} | REPORT_FILE)
    with opened_for(saved, data) as store:
        for name in _TABLES:
            check_spares_the_data(out / f"{name}{suffix}", data, store)
        centres = find_nodes(store, options.nodes)
        names = schema.features.names
        invariance = feature_invariance(schema, network)
        write_table(out / f"features{suffix}", [pa.table({"feature": names, "invariance": invariance})], options.escape)
        edges = EdgeInvariance(saved, store, device)
        with table_writer(out / f"edges{suffix}", options.escape) as write:
            weights = edges.stream(write)
        found = training_environments(saved, store)
        if found is None:
            notice(f"{run} was trained on other data, so the environments of these nodes are not known.")
        nodes, environment = found or (np.arange(0), np.arange(0))
        table = pa.table({"id": store.ids.take(nodes), "environment": environment})
        write_table(out / f"environments{suffix}", [table.take(np.argsort(store.table_rows[nodes]))], options.escape)

        truth = {}
        if has_feature_mask and store.truth.invariant_features is not None and not schema.degree_features:
            is_invariant = store.truth.invariant_features[schema.columns_in(store)]
            if not is_invariant.all():
                truth["feature mask ROC-AUC"] = float(roc_auc_score(is_invariant, invariance[schema.inputs]))
        if has_edge_mask and (recovery := weights.recovery()) is not None:
            truth["edge mask ROC-AUC"] = recovery
        if environment.any() and store.truth.environment is not None:
            truth["environment NMI"] = float(normalized_mutual_info_score(store.truth.environment[nodes], environment))
        ranked = sorted(zip(names, invariance.tolist()), key=lambda pair: pair[1])
        shown = min(FEATURES_SHOWN, (len(ranked) + 1) // 2)
        cut = weights.typical_cut() if has_edge_mask else 0
        write_page(
            out,
            "explain.html",
            **_training_story(run, saved, store, Group(device=device)),
            truth=truth,
            features=(ranked[::-1][:shown], ranked[:shown]) if has_feature_mask else None,
            edge_picture=figures.edge_histogram(weights.counts, cut) if has_edge_mask else None,
            cut=cut,
            crossings=_crossings(store, nodes, environment) if environment.any() else [],
            other_data=found is None,
            egos=[
                (store.ids[node].as_py(), int(store.adjacency.degree[-1, node]), ego_graph(edges, node, cut))
                for node in centres
            ],
        )
    return truth


def _training_story(run: Path, saved: SavedModel, store: Store, group: Group) -> dict[str, Any]:
    """Scores, curves and findings. A model file that was copied alone has only the scores."""
    result = json.loads((run / RESULT_FILE).read_bytes()) if (run / RESULT_FILE).exists() else {}
    metric = saved.model.schema.task.metric
    history = read_history(run)
    scores = result.get("scores") if store.has_fingerprint(saved.trained_on) else None
    if scores is None and any(len(store.labelled(split)) for split in store.manifest.splits):
        evaluator = Evaluator.of(saved, store, group)
        scores = evaluator.results(saved.model)["scores"]
    history = Gates().own_history(history, result)
    titles = {"loss": "Loss", "valid": f"Validation {metric}", "penalty": "Penalty", "modularity": "Modularity"}
    panels = {name: title for name, title in titles.items() if any(line.get(name) for line in history)}
    return {
        "run": run.resolve().name,
        "method": load_config(run / CONFIG_FILE, {}).method if (run / CONFIG_FILE).exists() else None,
        "model": description_of(saved.model),
        "leaderboard": leaderboard_rows(result) if "candidates" in result else None,
        "metric": metric,
        "scores": scores,
        "finding": " ".join(reasons(result)) if "candidates" in result else Gates().describe(result),
        "panels": panels,
        "curves": figures.curves(history, panels, result.get("best_epoch")) if panels else None,
    }


def _crossings(store: Store, nodes: np.ndarray, environment: np.ndarray) -> list[tuple[str, float, figures.Picture]]:
    """The environments against each other grouping that is known: its name, the NMI, and the picture."""
    manifest = store.manifest
    groupings: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    groupings["label"] = task_storing(store.labels).named_groups(store.labels_of(nodes))
    if store.domains is not None and len(np.unique(store.domains[nodes])) > 1:
        groupings["known domain"] = store.domains[nodes], manifest.domains
    if store.truth.environment is not None:
        truth = store.truth.environment[nodes]
        groupings["true environment"] = truth, [str(each) for each in range(truth.max() + 1)]
    crossings = []
    for title, (values, names) in groupings.items():
        present, sizes = np.unique(values, return_counts=True)
        largest = np.sort(present[np.argsort(-sizes, kind="stable")[:COLUMNS_SHOWN]])
        counts = np.stack(
            [np.bincount(environment[values == each], minlength=environment.max() + 1) for each in largest], axis=1
        )
        picture = figures.shares(counts, [[*names, "none"][each] for each in largest], title)
        crossings.append((title, float(normalized_mutual_info_score(values, environment)), picture))
    return crossings
