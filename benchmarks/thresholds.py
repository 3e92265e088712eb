"""What each of `inl-plus`'s thresholds is worth: the change in the test score without it, on shifts and on real graphs.

python -m benchmarks.thresholds --data DIR --write
A threshold acts only on what is proposed before training, so a run is trained only where that is new.
"""

import hashlib
import pickle
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from harness.trainers import trainer_for

from benchmarks.auto import METRICS, data_of
from benchmarks.common import markdown, publish, saved
from benchmarks.shortcuts import GAPS, KINDS_ON_CORA, score, seeds_of
from benchmarks.studies import main
from inl_scale.apps.tables.opening import opened
from inl_scale.invariance import mixture
from inl_scale.methods.inl_plus import class_conditional, edge_gate, method, mixture_search, reweighting
from inl_scale.training.fit import propose

GENERATED = GAPS | KINDS_ON_CORA
GENERATED |= {"cora, r = 0.5": {"base": "cora", "ratio": 0.5}}
GENERATED |= {"rotated, generated base": {"ratio": 0.9, "rotate": True}}
REAL = ("cora", "citeseer", "webkb", "villages", "counties", "cora-ml-locality", "vis-papers", "credit", "squirrel")


def _in_the_search(**changes):
    rule = replace(mixture_search.SearchRule(), **changes)
    return patch.object(class_conditional, "search", partial(mixture_search.search, rule=rule))


def _of_a_shortcut(**changes):
    return patch.object(method.Gates, "rule", replace(method.ShortcutRule(), **changes))


WITHOUT = {
    "A least size of an environment": _in_the_search(smallest_share=0),
    "A least distance between environments": _in_the_search(least_distance=0),
    "Likelihood, in choosing K": _in_the_search(likelihood_weight=0),
    "A price for an environment that is no class's usual one": _in_the_search(unusual_price=0),
    "Jitter in the mixture's noise": patch.object(mixture, "JITTER", 1e-3),
    "Rare classes count in full": patch.object(mixture, "FULL_CLASS", np.inf),
    "A least tie to the labels": _of_a_shortcut(least_association=0, least_if_far_apart=0),
    "A lower one for environments far apart": _of_a_shortcut(least_if_far_apart=0.15),
    "Real communities are not cut": patch.object(edge_gate, "_cuts_real_edges", lambda *_: False),
    "A least share of variant edges": patch.object(edge_gate, "MOST_REAL", 1.0),
    "A variant subspace, for mixed columns": patch.object(edge_gate, "WIDEST_MIXED", 0),
    "Unlike validation is not reweighted": patch.object(reweighting, "SIGNIFICANCE", 0),
}


def _proposed(data, seed):
    """A digest of all that decides the run."""
    with opened(data) as store:
        proposal = propose(trainer_for(store, seed=seed), store)
    arrays = [each for candidate in proposal.others.values() for each in candidate.buffers.values()]
    arrays += [proposal.valid_weight] * (proposal.valid_weight is not None)
    content = [list(proposal.others), *(each.round(3).tolist() for each in arrays)]
    return hashlib.sha256(pickle.dumps(content)).hexdigest()


def change(bench, task, data, seed, name):
    """In points."""
    digest = partial(_proposed, data, seed)
    with_all = saved(f"proposed {data.name} {seed}", digest)
    with WITHOUT[name]:
        without = saved(f"proposed {data.name} {seed} {name}", digest)
    if without == with_all:
        return 0.0
    run = partial(score, bench, data, "inl-plus", seed, metric=METRICS.get(task))
    before = run(tag=with_all)
    with WITHOUT[name]:
        return 100 * (run(tag=without) - before)


def data_for(bench, task, seed):
    if task in GENERATED:
        return bench.store("shift", seed=seed, **GENERATED[task]).path
    return data_of(task, bench.data)


def thresholds(bench):
    runs = [(task, seed) for task in (*GENERATED, *REAL) for seed in seeds_of(bench, 0)]
    rows = [("Threshold", f"Runs that it changes, of {len(runs)}", "The largest loss without it", "On")]
    for name in WITHOUT:
        changes = np.array([change(bench, task, data_for(bench, task, seed), seed, name) for task, seed in runs])
        worst = changes.argmin()
        loss = (f"{-changes[worst]:.1f}", runs[worst][0]) if changes[worst] < 0 else ("", "")
        rows.append((name, np.count_nonzero(changes), *loss))
    publish("results.md", "thresholds", markdown(rows), bench.write)


if __name__ == "__main__":
    main(__doc__, {"thresholds": thresholds}, ["thresholds"])
