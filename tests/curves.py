"""Seeded float64 runs of every method, whose losses a refactoring must not change.

`python -m tests.curves NAME...` records some again. Do that only for a change that is meant to alter training.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness.trainers import trained_by_the_core
from inl_scale.graph.store import Store
from tests.graphs import shifted_store, toy_store

RECORD = Path(__file__).parent / "fixtures" / "curves.json"
COMMON = {"dtype": "float64", "epochs": 3, "batch_size": 30, "micro_batch": 8, "fanout": (3, 2), "hidden": 8}
COMMON |= {"backbone": "gcn", "cluster_steps": 3, "quiet": True, "device": "cpu"}
GATING = {"method": "inl-plus", "data": "shifted", "batch_size": 200, "micro_batch": 100}

CASES = {method: {"method": method} for method in ("erm", "irm", "vrex", "groupdro", "eerm", "gil", "inl")}
for backbone in ("gcn", "sage", "gat", "gcnii", "gpr"):
    CASES[f"inl, {backbone}, weighted"] = {"method": "inl", "backbone": backbone, "data": "weighted", "penalty": 1}
    CASES[f"inl, {backbone}, wide"] = {"method": "inl", "backbone": backbone, "data": "wide", "penalty": 1}
    CASES[f"inl-plus, {backbone}"] = GATING | {"backbone": backbone}
CASES["inl, fused"] = {"method": "inl", "backbone": "sage", "hidden": 32}
CASES["inl, by default"] = {"method": "inl", "penalty": None, "penalty_every": None}
CASES["inl, ego mask"] = {"method": "inl", "mask_network": "ego", "class_weight": "balanced"}
CASES["inl-plus, known"] = GATING | {"environment_source": "known"}
CASES["inl, the default network"] = {"method": "inl", "backbone": "ensemble", "data": "shifted", "penalty_every": 2}
CASES["inl, the default network"] |= {"batch_size": 200, "micro_batch": 100}


def write_stores(folder):
    toy_store(folder / "plain")
    toy_store(folder / "weighted", weighted=True, multilabel=True, seed=1)
    toy_store(folder / "wide", features=140, classes=2)
    shifted_store(folder / "shifted", 900)


def curve(stores, name):
    settings = COMMON | CASES[name]
    if settings["method"] in ("inl", "gil"):
        settings = {"penalty": 0.01, "penalty_every": 1} | settings
    data = stores / settings.pop("data", "plain")
    lines = trained_by_the_core(Store(data), **settings)
    return [line[figure] for line in lines for figure in ("loss", "penalty", "valid")]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_stores(Path(folder))
        record = json.loads(RECORD.read_text()) | {name: curve(Path(folder), name) for name in sys.argv[1:]}
    rows = [f"{json.dumps(name)}: {json.dumps(record[name])}" for name in CASES]
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")
