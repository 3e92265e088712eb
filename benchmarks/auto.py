"""`auto` on real shifts, with and without `--transductive`, beside the baselines; and `check`'s expected score.

python -m benchmarks.auto --data DIR --write

DIR holds `real_shifts/` and `biased_labels/` (folders of tables), `twitch/`, `facebook100/` and `planetoid/`.
The tables show all saved runs.
"""

import argparse
import itertools
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import inl_scale
from benchmarks.common import WORK, all_saved, interval, markdown, publish, saved, store_of, with_machine
from inl_scale.apps.auto.auto import Search
from inl_scale.apps.commands.check import judged
from inl_scale.apps.diagnostics.attachment import profile_of
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import limited_threads

SEEDS = (2, 3, 4)  # the rules were mostly developed on 0 and 1
TUNED_ON = ("proteins", "amazon-photo-locality", "cora-ml-locality", "cora-ml-popularity", "papers-acm-to-microsoft")
TUNED_ON += ("patents", "vis-papers", "counties", "tolokers", "villages", "twitch", "facebook100")
HELD_OUT = ("credit", "squirrel", "cora-ml-density", "papers-microsoft-to-acm")
OWN_RULES = ("airports-from-usa", "credit-by-age")
UNEVEN = ("school-by-year", "tolokers-by-education", "twitch-by-language", "cora-by-degree")
REAL = (*TUNED_ON, *HELD_OUT)
METRICS = {"vis-papers": "accuracy"}  # as the task defines it; one class is large, so the default would be macro-F1
GENERATED = {"generated": {"base": "cora", "ratio": 0.9}}
BASELINES = ("linear", "trees", "linear+labels", "trees+labels")


def data_of(task, folder):
    if task in GENERATED:
        return store_of("shift", folder, seed=10, **GENERATED[task]).path
    return next(Path(folder).glob(f"*_*/{task}"), None) or store_of(task, folder).path


def run_of(task, seed, mode="plain"):
    return WORK / "auto" / f"{task} {mode} {seed}"


def mean_test(scores):
    return float(np.mean([score for split, score in scores.items() if split not in ("train", "valid")]))


def baselines(search):
    """Each alone, and trained again on validation too, as `auto`'s members are."""
    names = [name for name in BASELINES if name in search.ensemble.candidates]
    search.retrain(names)
    evaluator = Evaluator(search.store)
    found = {}
    for name in names:
        candidate = search.ensemble.candidates[name]
        for title, model in ((f"`{name}`", candidate.model), (f"`{name}`, retrained", candidate.retrained)):
            found[title] = mean_test(evaluator.results(model, search.store.test_sets)["scores"])
    return found


def expected_ranges(run, store):
    model = SavedModel.load(run.path)
    ranges = {name: judged(model, profile_of(model), store, [store.members(name)], Group()) for name in store.test_sets}
    return [{"range": each["expected_score"], "truth": run.scores[name]} for name, each in ranges.items()]


def measure(task, mode, seed, data):
    settings = {"seed": seed, "metric": METRICS.get(task), "transductive": mode == "transductive"}
    with patch.object(Search, "run", autospec=True, side_effect=Search.run) as spy:
        started = time.process_time()
        run = inl_scale.auto(
            data_of(task, data), run_of(task, seed, mode), cpus_per_worker=1, quiet=True, resume=True, **settings
        )
    found = {"metric": run.metric, "score": mean_test(run.scores), "seconds": time.process_time() - started}
    found["chosen"] = [each["name"] for each in run.candidates if each["weight_attached"] or each["weight_apart"]]
    if mode == "plain" and seed == SEEDS[0]:
        (search,) = spy.call_args.args
        with limited_threads(1):
            found |= {"baselines": baselines(search), "expected": expected_ranges(run, search.store)}
    return found


def scores_table(tasks):
    rows = [("Task", "Metric", "`auto`", "The best baseline, in hindsight", "Seconds")]
    for task in tasks:
        if plain := all_saved(f"auto {task} plain *"):
            name, score = max(plain[0]["baselines"].items(), key=lambda pair: pair[1])
            ours = interval([each["score"] for each in plain])
            seconds = f"{np.mean([each['seconds'] for each in plain]):.0f}"
            rows.append((task, plain[0]["metric"], ours, f"{100 * score:.1f}, {name}", seconds))
    return markdown(rows)


def transductive_table(tasks):
    rows = [("Task", "What `--transductive` adds")]
    for task in tasks:
        plain, adapted = (all_saved(f"auto {task} {mode} *") for mode in ("plain", "transductive"))
        if adapted:
            gains = [other["score"] - one["score"] for one, other in zip(plain, adapted)]
            rows.append((task, interval(gains, "+")))
    return markdown(rows)


def expectations():
    cases = [case for task in REAL for run in all_saved(f"auto {task} plain *") for case in run.get("expected", ())]
    ranges = [case for case in cases if case["range"]]
    held = sum(case["range"][0] <= case["truth"] <= case["range"][1] for case in ranges)
    widths = [100 * np.ptp(case["range"]) for case in ranges]
    return (
        f"The range holds the truth on {held} of {len(cases)} test sets. Its median width is {np.median(widths):.1f} "
        f"points, and {sum(each < 15 for each in widths)} are under 15."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--tasks", nargs="*", default=[*REAL, *GENERATED, *OWN_RULES, *UNEVEN])
    parser.add_argument("--modes", nargs="+", default=["plain", "transductive"])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/results.md")
    arguments = parser.parse_args()
    for seed, task, mode in itertools.product(arguments.seeds, arguments.tasks, arguments.modes):
        found = saved(f"auto {task} {mode} {seed}", lambda case=(task, mode, seed): measure(*case, arguments.data))
        print(task, mode, seed, found, flush=True)
    publish("results.md", "auto", with_machine(scores_table([*TUNED_ON, *GENERATED])), arguments.write)
    publish("results.md", "auto-held-out", scores_table([*HELD_OUT, *OWN_RULES, *UNEVEN]), arguments.write)
    adapted = transductive_table([*REAL, *GENERATED, *OWN_RULES, *UNEVEN])
    publish("results.md", "transductive", adapted, arguments.write)
    publish("results.md", "expected", expectations(), arguments.write)


if __name__ == "__main__":
    main()
