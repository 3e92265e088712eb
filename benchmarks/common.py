"""What the benchmarks share: cached stores, fair timing, and writing tables into the docs."""

import json
import os
import statistics
import time
from importlib.metadata import version
from pathlib import Path

from scipy import stats

import inl_scale
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import is_store
from inl_scale.utils.files import write_whole
from inl_scale.utils.machine import processor_name, usable_cores

ROOT = Path(__file__).parent.parent
WORK = Path(os.environ.get("BENCHMARK_WORK") or ROOT / "benchmarks" / "work")
DOCS = ROOT / "docs"
PROTEINS = {"backbone": "sage", "hidden": 256, "batch_size": 1024, "fanout": (25, 10), "environments": 4}
STANDARD = PROTEINS | {"layers": 3, "fanout": (15, 10, 5)}
FOLDERS = {"twitch": "twitch", "facebook100": "facebook100", "webkb": "webkb", "photo": "amazon"}
FOLDERS |= {"cora": "planetoid", "citeseer": "planetoid"}


def origin(name, data):
    """Where a named data set is read from: its folder under `data`, or else a download."""
    return {"from_dir": Path(data) / FOLDERS.get(name, name)} if data else {}


def store_of(name, data=None, **options):
    """A named or generated store, made once under `WORK`."""
    path = WORK / "stores" / "-".join([name, *(f"{key}={value}" for key, value in sorted(options.items()))])
    if not is_store(path):
        if name in ("proteins-like", "papers-like"):
            inl_scale.generate(name, path, **options)
        elif name in ("shift", "eerm-shift"):
            inl_scale.generate(name, path, **options, **(origin(options["base"], data) if "base" in options else {}))
        else:
            inl_scale.import_graph(name, path, **options, **origin(name, data))
    return Store(path)


def alternate(contestants, rounds, warm=True, clock=time.process_time):
    """Median seconds of each function of a turn number. They take turns, so that noise hits all alike.

    With `warm`, each timed call follows an untimed one, as a step follows a step in training.
    Otherwise it would pay to fault in the memory that the previous contestant gave back.
    """
    seconds = {name: [] for name in contestants}
    for turn in range(rounds):
        for name, run in contestants.items():
            if warm:
                run(turn + 1)
            started = clock()
            run(turn)
            seconds[name].append(clock() - started)
    return {name: statistics.median(values) for name, values in seconds.items()}


def machine():
    return f"{usable_cores()} cores of {processor_name()}, torch {version('torch')}, PyG {version('torch-geometric')}"


def with_machine(table):
    return f"Measured on {machine()}.\n\n{table}"


def saved(name, measure, again=False):
    """The result of `measure()`, kept under `WORK` so that a stopped benchmark goes on where it was."""
    path = WORK / "results" / f"{name}.json"
    if again or not path.exists():
        write_whole(path, json.dumps(measure(), indent=1))
    return json.loads(path.read_text())


def all_saved(pattern):
    return [json.loads(path.read_text()) for path in sorted((WORK / "results").glob(f"{pattern}.json"))]


def interval(values, sign=""):
    """In points: the mean, and with several values, the half width of Student's 95% interval."""
    mean = f"{100 * statistics.mean(values):{sign}.1f}"
    return mean if len(values) < 2 else f"{mean} ± {100 * stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def markdown(rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def publish(page, name, text, write=True):
    """Print `text`, and with `write`, put it between a page's markers <!-- name --> and <!-- /name -->."""
    print(f"\n## {name}\n\n{text}", flush=True)
    if not write:
        return
    before, start, rest = (DOCS / page).read_text().partition(f"<!-- {name} -->")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise SystemExit(f"docs/{page} has no place for this table: add <!-- {name} --> and <!-- /{name} --> to it")
    write_whole(DOCS / page, f"{before}{start}\n{text}\n{end}{after}")
