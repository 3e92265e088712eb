"""`explain`: what a model relies on, what it ignored, and why it predicts as it does for some nodes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score

from inl_scale.apps.commands.applying import choose_models, opened_for, pinned
from inl_scale.apps.commands.leaderboard import leaderboard_rows, reasons
from inl_scale.apps.commands.run_folder import CONFIG_FILE, RESULT_FILE, read_history
from inl_scale.apps.commands.settings import ExplainOptions
from inl_scale.apps.commands.spreadsheets import table_writer, write_table
from inl_scale.apps.diagnostics.profile import groups_to_judge
from inl_scale.apps.diagnostics.report import figures
from inl_scale.apps.diagnostics.report.budget import budgets
from inl_scale.apps.diagnostics.report.ego import ego_graph, typical_nodes
from inl_scale.apps.diagnostics.report.environments import crossings, defining_features, training_environments
from inl_scale.apps.diagnostics.report.invariance import EdgeInvariance, feature_invariance
from inl_scale.apps.diagnostics.report.pages import REPORT_FILE, has_our_report, write_page
from inl_scale.apps.diagnostics.report.reasons import Reason, reasons_for, reliance
from inl_scale.apps.relational.network import LinkedPredictor
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.source_tables import check_spares_the_data
from inl_scale.config.resources import Resources
from inl_scale.config.run import load_config
from inl_scale.engines.job import local_device
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.pair import by_model
from inl_scale.inference.predictions import nodes_with_ids, predict_nodes
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most
from inl_scale.training.concluding import describe_shortcuts
from inl_scale.utils.console import notice
from inl_scale.utils.files import read_json
from inl_scale.utils.outputs import check_replaceable, list_files
from inl_scale.utils.registry import import_plugins

FEATURES_SHOWN = 12
NODES_FOR_RELIANCE = 64
_TABLES = ("features", "edges", "environments", "reasons")
_EDGE_COLUMNS = ("source", "target", "invariance")
_REASON_COLUMNS = ("id", "kind", "name", "value", "contribution")


@dataclass
class Case:
    """One node on the page."""

    id: str
    caption: str
    reasons: list[Reason]
    picture: figures.Picture | None


class Explanation:
    """Each part writes its table, and returns what the page shows of it."""

    def __init__(self, saved: SavedModel, store: Store, out: Path, options: ExplainOptions) -> None:
        self.saved = saved
        self.store = store
        self.out = out
        self.options = options
        # The masks that are shown are those of the model that predicts the first group of new nodes.
        self.shown = replace(saved, model=by_model(saved.model, store, groups_to_judge(store)[0][:1])[0][0])
        self.network = self.shown.model.network
        self.group = Group(device=local_device(Resources(device=options.device)))
        self.evaluator = Evaluator.of(saved, store, self.group)
        self.truth: dict[str, float] = {}
        self.edges: EdgeInvariance | None = None
        self.cut = 0.0

    def _write(self, name: str, table: pa.Table) -> None:
        write_table(self.out / _file_of(name, self.options), [table], self.options.escape)

    def features(self) -> dict[str, Any]:
        network = self.network
        schema = (network or self.saved.model).schema
        if isinstance(network, LinkedPredictor):
            invariance = network.column_invariance()
        else:
            invariance = dict(zip(schema.features.names, feature_invariance(schema, network).tolist()))
        self._write("features", pa.table({"feature": list(invariance), "invariance": list(invariance.values())}))
        if not network or not network.architecture.feature_mask:
            return {"features": None}
        known = self.store.truth.invariant_features
        if known is not None and not schema.degree_features and not known[schema.columns_in(self.store)].all():
            ours = [invariance[name] for name in schema.input_names]
            self.truth["feature mask ROC-AUC"] = float(roc_auc_score(known[schema.columns_in(self.store)], ours))
        ranked = sorted(invariance.items(), key=lambda pair: pair[1])
        shown = min(FEATURES_SHOWN, (len(ranked) + 1) // 2)
        return {"features": (ranked[::-1][:shown], ranked[:shown])}

    def links(self) -> dict[str, Any]:
        links = self.network.link_invariance() if isinstance(self.network, LinkedPredictor) else []
        columns = {name: [link[index] for link in links] for index, name in enumerate(_EDGE_COLUMNS)}
        self._write("edges", pa.table(columns, pa.schema(zip(columns, (pa.string(), pa.string(), pa.float64())))))
        has_mask = self.network and self.network.architecture.edge_mask
        shown = [(f"{source} to {target}", weight) for source, target, weight in links] if has_mask else []
        return {"links": shown, "edge_picture": None}

    def graph_edges(self) -> dict[str, Any]:
        self.edges = EdgeInvariance(self.shown, self.store, self.group.device)
        with table_writer(self.out / _file_of("edges", self.options), self.options.escape) as write:
            weights = self.edges.stream(write)
        if not self.network or not self.network.edge_mask:
            return {"links": [], "edge_picture": None}
        if (recovery := weights.recovery()) is not None:
            self.truth["edge mask ROC-AUC"] = recovery
        self.cut = weights.typical_cut()
        return {"links": [], "edge_picture": figures.edge_histogram(weights.counts, self.cut), "cut": self.cut}

    def environments(self, run: Path) -> dict[str, Any]:
        store = self.store
        found = training_environments(self.saved, store)
        if found is None:
            notice(f"{run} was trained on other data, so the environments of these nodes are not known.")
        nodes, environment = found or (np.arange(0), np.arange(0))
        table = pa.table({"id": store.ids.take(nodes), "environment": environment})
        self._write("environments", table.take(np.argsort(store.table_rows[nodes])))
        if not environment.any():
            return {"crossings": [], "other_data": found is None}
        if store.truth.environment is not None:
            truth = store.truth.environment[nodes]
            self.truth["environment NMI"] = float(normalized_mutual_info_score(truth, environment))
        defining = defining_features(self.saved.model.schema, store, nodes, environment)
        return {"crossings": crossings(store, nodes, environment), "defining": defining}

    def _case(self, node: int) -> Case:
        model = by_model(self.saved.model, self.store, np.array([node]))[0][0]
        task = model.schema.task
        predictions = predict_nodes(self.evaluator, model, np.array([node]))[0].cpu().numpy()
        output = int(predictions[0].argmax()) if task.flagged_output is None else task.flagged_output
        own_id, *time = (str(column[0].as_py()) for column in self.store.keys_of(np.array([node])).values())
        where = f" as of {time[0]}" if time else f", with {self.store.adjacency.degree[-1, node]} neighbours"
        caption = f"{own_id}{where}: {task.describe_prediction(predictions, output)}"
        found = reasons_for(self.evaluator, model, node, output) if self.options.nodes else []
        return Case(own_id, caption, found, ego_graph(self.edges, node, self.cut) if self.edges else None)

    def cases(self, nodes: list[int]) -> list[Case]:
        cases = list(map(self._case, nodes))
        rows = [{"id": case.id} | asdict(reason) for case in cases for reason in case.reasons]
        types = pa.schema(dict.fromkeys(_REASON_COLUMNS, pa.string()) | {"contribution": pa.float64()})
        if self.options.nodes:
            self._write("reasons", pa.Table.from_pylist(rows, types))
        return cases


def _file_of(table: str, options: ExplainOptions) -> str:
    return f"{table}.parquet" if options.parquet else f"{table}.csv"


def _chosen_nodes(store: Store, ids: tuple[str, ...]) -> list[int]:
    """In linked tables, each id's latest task row."""
    if not ids:
        return typical_nodes(store)
    found = [nodes_with_ids(store, [each]) for each in dict.fromkeys(ids)]
    return [int(own[tables_of(store).node_times[own].argmax() if store.extension else 0]) for own in found]


def write_explanation(run: Path, data: Any, out: Path, options: ExplainOptions) -> dict[str, float]:
    import_plugins(options.plugins)
    saved = pinned(SavedModel.load(run), options.shortcuts)
    tables = [_file_of(name, options) for name in _TABLES if options.nodes or name != "reasons"]
    check_replaceable(out, [*tables, REPORT_FILE], has_our_report)
    with opened_for(saved, data) as store:
        for file in tables:
            check_spares_the_data(out / file, data, store)
        nodes = _chosen_nodes(store, options.nodes)
        list_files(out, [*tables, REPORT_FILE])
        choose_models(saved, store)
        explanation = Explanation(saved, store, out, options)
        evaluator = explanation.evaluator
        page = explanation.features()
        page |= explanation.links() if store.extension else explanation.graph_edges()
        page |= explanation.environments(run)
        page |= _training_story(run, saved, evaluator)
        write_page(
            out,
            "explain.html",
            **page,
            truth=explanation.truth,
            reliance=reliance(evaluator, saved.model, at_most(groups_to_judge(store)[0], NODES_FOR_RELIANCE)),
            budgets=budgets(evaluator, saved.model),
            cases=explanation.cases(nodes),
        )
    return explanation.truth


def _training_story(run: Path, saved: SavedModel, evaluator: Evaluator) -> dict[str, Any]:
    """Scores, curves and findings. A model file that was copied alone has only the scores."""
    store = evaluator.store
    result = read_json(run / RESULT_FILE, "copy it again, or delete it") if (run / RESULT_FILE).exists() else {}
    metric = saved.model.schema.task.metric
    history = read_history(run)
    scores = result.get("scores") if store.has_fingerprint(saved.trained_on) else None
    if scores is None and any(len(store.labelled(split)) for split in store.manifest.splits):
        scores = evaluator.results(saved.model)["scores"]
    findings = [describe_shortcuts(result["shortcuts"])] if "shortcuts" in result else []
    findings = reasons(result) if "candidates" in result else findings
    titles = {"loss": "Loss", "valid": f"Validation {metric}", "penalty": "Penalty", "modularity": "Modularity"}
    panels = {name: title for name, title in titles.items() if any(line.get(name) for line in history)}
    return {
        "run": run.resolve().name,
        "method": load_config(run / CONFIG_FILE, {}).method if (run / CONFIG_FILE).exists() else None,
        "model": saved.model.description,
        "leaderboard": leaderboard_rows(result) if "candidates" in result else None,
        "metric": metric,
        "scores": scores,
        "finding": " ".join(findings) or None,
        "panels": panels,
        "curves": figures.curves(history, panels, result.get("best_epoch")) if panels else None,
    }
