"""What can be trusted after training: `check`, reasons, calibration, `--start-from`, and scoring a few nodes.

python -m benchmarks.trust --data DIR --write

It uses the runs of `benchmarks.auto`, so run that first.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import inl_scale
from benchmarks.auto import SEEDS, run_of
from benchmarks.common import WORK, markdown, publish, race, saved
from inl_scale.apps.commands.applying import opened_for
from inl_scale.apps.diagnostics.attachment import profile_of
from inl_scale.apps.diagnostics.profile import groups_to_judge
from inl_scale.inference.saved import SavedModel

FAULT_TASKS = ("papers-acm-to-microsoft", "vis-papers", "counties", "villages", "tolokers")
TRIES = 20
QUICK = {"method": "erm", "quiet": True, "cpus_per_worker": 1, "checkpoint_epochs": 100}


def tables_of(task, data):
    return [pd.read_parquet(Path(data) / "real_shifts" / task / f"{name}.parquet") for name in ("nodes", "edges")]


def trained(name, data, **settings):
    return inl_scale.train(data, WORK / "trust" / name, resume=True, **QUICK | settings)


def findings(model, tables):
    with opened_for(model, tuple(tables), warn=False) as store:
        return profile_of(model).findings(model.model.schema, store, groups_to_judge(store)[0])


def planted(kind, model, nodes, edges, random):
    """The faulty tables and the name to find, or None where no column can have this fault."""
    if kind == "Half of the edges lost":
        return (nodes, edges.sample(frac=0.5, random_state=random)), "edges"
    wanted = {"A changed unit": ("number",), "Renamed categories": ("category",)}.get(
        kind, ("number", "category", "text", "set")
    )
    kinds = model.model.schema.origin["kinds"]
    columns = [name for name in kinds if kinds[name] in wanted and name in profile_of(model).columns]
    if not columns:
        return None
    column = str(random.choice(columns))
    if kind == "A changed unit":
        values = nodes[column] * random.choice([1e-3, 1e-2, 0.1, 10, 100, 1000])
    elif kind == "Renamed categories":
        values = nodes[column].str.swapcase() if random.random() < 0.5 else "new " + nodes[column]
    else:
        values = nodes[column].mask(np.ones(len(nodes), bool))
    return (nodes.assign(**{column: values}), edges), column


def faults(data):
    """The faults are planted in the whole task, so each has to stand out above its natural shift."""
    models = {task: SavedModel.load(run_of(task, SEEDS[0])) for task in FAULT_TASKS}
    tables = {task: tables_of(task, data) for task in FAULT_TASKS}
    rows = []
    for kind in ("A changed unit", "Renamed categories", "An emptied column", "Half of the edges lost"):
        random = np.random.default_rng(0)
        outcomes = []
        while len(outcomes) < TRIES:
            for task in FAULT_TASKS:
                if len(outcomes) < TRIES and (fault := planted(kind, models[task], *tables[task], random)):
                    outcomes.append(findings(models[task], fault[0])[0].name == fault[1])
        rows.append((f"{kind}: named first", f"{sum(outcomes)} of {TRIES}"))
    return rows


def false_alarms(data):
    """Each task's training graph is split afresh at random, and its new test nodes are judged."""
    alarms = 0
    for task in FAULT_TASKS:
        nodes, edges = tables_of(task, data)
        nodes = nodes[nodes.split.isin(["train", "valid"])]
        edges = edges[edges.source.isin(nodes.id) & edges.target.isin(nodes.id)]
        for seed in range(TRIES // len(FAULT_TASKS)):
            split = np.random.default_rng(seed).choice(["train", "valid", "test"], len(nodes), p=[0.6, 0.2, 0.2])
            tables = (nodes.assign(split=split), edges)
            run = trained(f"alike {task} {seed}", tables, epochs=10)
            result = inl_scale.check(run.path, tables, run.path / "checked")
            alarms += result["verdict"] != "familiar"
            print(task, seed, result["verdict"], result["columns"][0], result["model"], flush=True)
    return [("Data like training's: false alarms", f"{alarms} of {TRIES}")]


def without(reasons, node, nodes, edges):
    """The user's own tables, with those cells blank and those edges gone."""
    nodes = nodes.copy()
    for name in reasons[reasons.kind == "feature"].name:
        nodes[name] = nodes[name].mask(nodes.id.astype(str) == node)
    ends = [edges[end].astype(str) for end in ("source", "target")]
    others = reasons[reasons.kind == "neighbour"].name
    return nodes, edges[~(((ends[0] == node) & ends[1].isin(others)) | ((ends[1] == node) & ends[0].isin(others)))]


def faithfulness(data):
    rows = []
    for task in ("counties", "villages", "tolokers"):
        nodes, edges = tables_of(task, data)
        run = run_of(task, SEEDS[0])
        model = inl_scale.load_model(run)
        chosen = nodes[nodes.split == nodes.split.iloc[-1]].id.astype(str).sample(20, random_state=0).tolist()
        with tempfile.TemporaryDirectory() as folder:
            inl_scale.explain(run, (nodes, edges), folder, nodes=chosen, parquet=True)
            found = pd.read_parquet(Path(folder) / "reasons.parquet")
        moves = []
        for node, reasons in found.groupby("id"):
            one_way = reasons[np.sign(reasons.contribution) == np.sign(reasons.contribution.iloc[0])]
            variants = [
                reasons[:0],
                reasons[:3],
                one_way[:3],
                *(reasons.sample(3, random_state=seed) for seed in range(2)),
            ]
            each = [model.predict(without(own, node, nodes, edges), nodes=[node]).iloc[0, -1] for own in variants]
            moves.append(np.abs(np.array(each[1:]) - each[0]))
        top, one_way, *at_random = np.mean(moves, axis=0)
        title = f"Removing the top three reasons, over three at random; the top three of one sign: {task}"
        rows.append((title, f"{top / np.mean(at_random):.1f}; {one_way / np.mean(at_random):.1f} times"))
    return rows


def calibration(_):
    """In ten bins of equal size."""
    random = np.random.default_rng(0)
    count = 40_000
    x = random.normal(size=(count, 4))
    label = random.random(count) < 1 / (1 + np.exp(5 - 1.5 * x[:, 0] - 0.5 * x[:, 1]))
    split = random.choice(["train", "valid", "test"], count, p=[0.5, 0.2, 0.3])
    nodes = pd.DataFrame(x).add_prefix("x").assign(id=np.arange(count), label=label.astype(int), split=split)
    edges = pd.DataFrame(random.integers(count, size=(count, 2)), columns=["source", "target"])
    errors = []
    for weight in ("none", "balanced"):
        run = trained(f"rare {weight}", (nodes, edges), backbone="sage", class_weight=weight, epochs=8)
        chance = inl_scale.predict(run.path, (nodes, edges), split="test").p_1.to_numpy()
        gaps = (chance - label[split == "test"])[np.argsort(chance)]
        errors.append(np.mean([abs(part.mean()) for part in np.array_split(gaps, 10)]))
    return [
        (f"Calibration error with {label.mean():.0%} positives; under `balanced`", f"{errors[0]:.4f}; {errors[1]:.4f}")
    ]


def next_month(data):
    rows = []
    for task in ("tolokers", "papers-acm-to-microsoft"):
        nodes, edges = tables_of(task, data)
        earlier = nodes.sample(frac=1 / 1.2, random_state=0)
        first = trained(
            f"earlier {task}", (earlier, edges[edges.source.isin(earlier.id) & edges.target.isin(earlier.id)])
        )
        figures = {"fresh": [], "warm": []}
        for seed in SEEDS:
            for name, settings in (("fresh", {}), ("warm", {"start_from": str(first.path)})):
                started = time.process_time()
                run = trained(f"{name} {task} {seed}", (nodes, edges), seed=seed, **settings)
                figures[name].append((100 * run.scores["test"], time.process_time() - started))
        (fresh, slow), (warm, quick) = np.mean(list(figures.values()), axis=1)
        rows.append(
            (
                f"`--start-from` with a fifth more nodes: {task}",
                f"{warm:.1f} against {fresh:.1f} afresh, in {quick / slow:.2f} of the time",
            )
        )
    return rows


def few_labels(data):
    """`auto` on both years; and its `residual+labels`, gone on with 2016 alone, of whose labels a quarter validate."""
    nodes, edges = tables_of("counties", data)
    later = nodes[nodes.split == "test"]
    scores = {"`auto`": [], "`--start-from --transductive`": []}
    for seed in SEEDS:
        revealed = later.sample(frac=0.1, random_state=seed).index
        own = nodes.copy()
        own.loc[revealed, "split"] = "train"
        folder = WORK / "trust" / f"few labels {seed}"
        afresh = inl_scale.auto((own, edges), folder, seed=seed, resume=True, quiet=True, cpus_per_worker=1)
        own.loc[revealed[: len(revealed) // 4], "split"] = "valid"
        tables = (own.loc[later.index], edges[edges.source.isin(later.id)])
        earlier = run_of("counties", seed) / "candidates" / "residual+labels"
        warm = trained(f"few labels warm {seed}", tables, start_from=earlier, transductive=True, batch_size=64)
        for found, run in zip(scores.values(), (afresh, warm)):
            found.append(run.scores["test"])
    return [
        (
            f"`counties` with a tenth of 2016 labelled: R² on the rest, {how}",
            f"{np.mean(own):.2f} ({min(own):.2f} to {max(own):.2f})",
        )
        for how, own in scores.items()
    ]


def five_nodes(data):
    nodes, edges = tables_of("villages", data)
    folder = Path(data) / "real_shifts" / "villages"
    run = trained("villages", folder)
    chosen = nodes.id.sample(5, random_state=0)
    near = chosen
    for _ in range(2):
        own_edges = edges[edges.source.isin(near) | edges.target.isin(near)]
        near = pd.concat([own_edges.source, own_edges.target, chosen])
    tables = (nodes[nodes.id.isin(near)].drop(columns=["label", "split"]), own_edges)
    model = run.model
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "inl_scale", "predict", run.path, folder, "--out", Path(out) / "p.csv"]
        calls = {
            "command": lambda _: subprocess.run(command, capture_output=True, check=True),
            "five": lambda _: model.predict(tables, nodes=chosen.tolist()),
            "all": lambda _: inl_scale.predict(run.path, folder, Path(out) / "p.csv"),
        }
        seconds = race(calls, 5, clock=time.perf_counter)
    shares = "; ".join(f"{seconds['five'] / seconds[name]:.2g}" for name in ("command", "all"))
    return [("Scoring five nodes of `villages` in memory, over the `predict` command; over a warm call on all", shares)]


EXPERIMENTS = (faults, false_alarms, faithfulness, calibration, next_month, few_labels, five_nodes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--only", nargs="*", help=f"of {', '.join(each.__name__ for each in EXPERIMENTS)}")
    parser.add_argument("--write", action="store_true", help="put the table in docs/results.md")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = [("", "Measured")]
    for experiment in EXPERIMENTS:
        if not arguments.only or experiment.__name__ in arguments.only:
            rows += saved(f"trust {experiment.__name__}", lambda experiment=experiment: experiment(arguments.data))
            print(rows[-1], flush=True)
    publish("results.md", "trust", markdown(rows), arguments.write)


if __name__ == "__main__":
    main()
