"""`papers-like`, `payments` and `events` at sizes that strain one machine: time, and each process's anonymous memory.

python -m benchmarks.scale papers payments events --pyg-lib ENV/bin/python --write

With `--nodes 111059956`, the size of ogbn-papers100M, `papers` needs 70 GB of disk. Each store is deleted once it is
measured.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import inl_scale
from benchmarks.common import ROOT, WORK, alternate, markdown, publish, saved, with_machine
from benchmarks.processes import in_new_process
from harness.trainers import trainer_for
from inl_scale.apps.commands.run_folder import read_history
from inl_scale.graph.store import Store

EVENTS = (3_000_000, 30_000_000)
ACCOUNTS = 1_000_000
ONE_EPOCH = {"method": "inl", "epochs": 1, "cpus_per_worker": 1, "quiet": True}
LINKED_FANOUT = (25, 10)


def timed(verb, arguments, keywords):
    started, on_cpu = time.perf_counter(), time.process_time()
    getattr(inl_scale, verb)(*arguments, **keywords)
    return {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - on_cpu}


def isolated(name, verb, *arguments, **keywords):
    figures = saved(f"scale {name}", lambda: in_new_process(timed, verb, arguments, keywords))
    print(name, figures, flush=True)
    return figures


def facts_of(store, run):
    store = Store(store)
    epoch = read_history(run)[0]["train_seconds"]
    return {
        "gigabytes": sum(file.size for file in store.manifest.files.values()) / 1e9,
        "edges": len(store.adjacency.indices) // 2,
        "epoch": epoch,
        "labelled": len(store.labelled("train")),
        "scores": json.loads((run / "result.json").read_text())["scores"],
    }


def papers_at(nodes):
    folder = WORK / f"papers-{nodes}"
    store = folder / "store"
    run = folder / "run"
    found = {
        "Generate": isolated(f"generate {nodes}", "generate", "papers-like", store, nodes=nodes),
        "Train an epoch, validate and score": isolated(f"train {nodes}", "train", store, run, **ONE_EPOCH),
        "Predict the test nodes": isolated(
            f"predict {nodes}", "predict", run, store, folder / "test.parquet", split="test", cpus_per_worker=1
        ),
    }
    facts = saved(f"scale facts {nodes}", lambda: facts_of(store, run))
    shutil.rmtree(folder, ignore_errors=True)
    return found, facts


def cost(figures):
    return f"{figures['seconds']:,.0f} s, {figures['own_gib']:.1f} GiB"


def papers(arguments):
    stages, facts = zip(*map(papers_at, arguments.nodes))
    figures = {
        "Edges": [f"{each['edges']:,}" for each in facts],
        "Store, GB": [f"{each['gigabytes']:.1f}" for each in facts],
    }
    for title in stages[0]:
        figures[f"{title}: s"] = [f"{each[title]['seconds']:,.0f}" for each in stages]
        figures[f"{title}: memory, GiB"] = [f"{each[title]['own_gib']:.1f}" for each in stages]
    on_cpu = [own["Train an epoch, validate and score"]["cpu_seconds"] for own in stages]
    figures["CPU time of that run for each training node, µs"] = [
        f"{1e6 * seconds / each['labelled']:,.0f}" for seconds, each in zip(on_cpu, facts)
    ]
    rows = [
        ("Nodes", *(f"{nodes:,}" for nodes in arguments.nodes)),
        *((title, *cells) for title, cells in figures.items()),
    ]
    rows.append(("Test accuracy (chance is 0.06)", *(f"{each['scores']['test']:.2f}" for each in facts)))
    publish("performance.md", "papers", markdown(rows), arguments.write)


def temporal_samplers(path, python):
    """Seconds for 1,024 seeds. pyg-lib gets the same links in both directions, times and fan-out."""
    store = Store(path)
    linked = store.extension
    batches = np.random.default_rng(0).permutation(store.labelled("train"))[: 20 * 1024].reshape(-1, 1024)
    arrays = {
        f"time {name}": table.times_of(np.arange(len(table))).clip(min=0) for name, table in linked.tables.items()
    }
    for link, own in linked.links.items():
        arrays[f"indptr {link.child} {link.column} {link.parent}"] = own.indptr
        arrays[f"indices {link.child} {link.column} {link.parent}"] = own.children
        arrays[f"indptr {link.parent} back-{link.column} {link.child}"] = np.r_[0, (own.parent >= 0).cumsum()]
        arrays[f"indices {link.parent} back-{link.column} {link.child}"] = own.parent[own.parent >= 0]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "tables.npz"
        seeds = {"seeds": linked.entity_rows[batches], "seed_times": linked.node_times[batches]}
        np.savez(file, **arrays, **seeds, fanout=LINKED_FANOUT, entity=linked.info.entity)
        peer = json.loads(subprocess.check_output([python, ROOT / "benchmarks" / "peer_temporal.py", file]))
    for sampling, strategy in (("latest", "last"), ("uniform", "uniform")):
        trainer = trainer_for(store, method="erm", sampling=sampling, fanout=LINKED_FANOUT)
        sampler = trainer.loader.source.reader.temporal
        ours = alternate({"": lambda turn, sampler=sampler: sampler(batches[turn], turn)}, len(batches), warm=False)[""]
        rows = statistics.mean(sum(len(each.rows) for each in sampler(seeds, 0)) for seeds in batches)
        found[sampling] = {"ours": ours, "rows": rows, "peer": peer[strategy][0], "peer rows": peer[strategy][1]}
    return found


def payments(arguments):
    folder = WORK / "payments"
    store = folder / "store"
    isolated("generate payments", "generate", "payments", folder / "tables", accounts=ACCOUNTS)
    stages = {
        "Import, with the aggregates": isolated(
            "import payments", "import_graph", "linked", store, tables=folder / "tables" / "linked.yaml"
        ),
        "Train an INL epoch, validate and score": isolated(
            "train payments", "train", store, folder / "run", **ONE_EPOCH
        ),
    }
    samplers = saved("scale temporal samplers", lambda: temporal_samplers(store, arguments.pyg_lib))
    shutil.rmtree(folder, ignore_errors=True)
    rows = [("", "Measured"), *((title, cost(figures)) for title, figures in stages.items())]
    for sampling, each in samplers.items():
        figures = f"{each['peer'] / each['ours']:.1f} ({each['peer rows']:,.0f} and {each['rows']:,.0f} rows a batch)"
        rows.append((f"pyg-lib's temporal sampling time over ours, `{sampling}`", figures))
    publish("performance.md", "payments", markdown(rows), arguments.write)


def events(arguments):
    """The task asks about every sixtieth event."""
    stages = {}
    for count in EVENTS:
        folder = WORK / f"events-{count}"
        isolated(f"generate events {count}", "generate", "events", folder / "tables", events=count, task_every=60)
        tables = {"tables": folder / "tables" / "links.yaml"}
        stages[count] = {
            "Import, with the aggregates": isolated(
                f"import events {count}", "import_graph", "linked", folder / "store", **tables
            ),
            "Train an INL epoch, validate and score": isolated(
                f"train events {count}", "train", folder / "store", folder / "run", fanout=(8, 2), **ONE_EPOCH
            ),
        }
        shutil.rmtree(folder, ignore_errors=True)
    rows = [("Events", *(f"{count:,}" for count in EVENTS))]
    rows += [(title, *(cost(stages[count][title]) for count in EVENTS)) for title in stages[EVENTS[0]]]
    publish("performance.md", "events", with_machine(markdown(rows)), arguments.write)


def main():
    experiments = {"papers": papers, "payments": payments, "events": events}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--nodes", nargs="+", type=int, default=[1_110_600, 11_105_996], help="for `papers`")
    parser.add_argument("--pyg-lib", help="a Python that has pyg-lib, for `payments`")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()
    for name in arguments.experiments:
        experiments[name](arguments)


if __name__ == "__main__":
    main()
