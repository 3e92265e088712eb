"""The number of workers changes no weight. These are real DDP processes, under torchrun."""

import json
import shutil
import sys

import numpy as np
import pyarrow.parquet
import pytest

import inl_scale
from harness.processes import free_port, run
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.splits import Splits
from tests import many_runs
from tests.graphs import NETWORK_METHODS, assert_same_run, history, shifted_store, toy_parts, toy_store
from tests.shops import shop_tables, write_linked

COMMON = {"dtype": "float64", "epochs": 3, "batch_size": 40, "micro_batch": 6, "fanout": [3, 2], "hidden": 8}
COMMON |= {"cluster_steps": 3, "quiet": True, "dropout": 0.3, "method": "inl"}
CASES = {method: {"method": method} for method in NETWORK_METHODS} | {
    "sampled clustering": {"whole_graph_entries": 0, "penalty": 1, "mask_network": "ego", "backbone": "gat"},
    "sampled cut": {"whole_graph_entries": 0, "method": "gil", "backbone": "sage"},
    "recomputed": {"recompute": True, "penalty": 1, "backbone": "gcnii", "layers": 3},
    "a worker lacks an environment": {"environment_source": "known", "micro_batch": 100, "penalty": 1},
    "sparse and multi-label": {"data": "sparse", "backbone": "sage"},
    "sparse inl-plus": {"data": "sparse", "method": "inl-plus"},
    "one robust model": {"data": "shifted", "method": "inl-plus", "batch_size": 200, "micro_batch": 50},
    "two models": {"data": "shifted", "batch_size": 200, "micro_batch": 50, "whole_graph_entries": 0},
    "threads and a recipe": {"cpus_per_worker": 2, "optimizer": "torch.optim:AdamW", "penalty": 1},
    "fewer nodes than workers": {"data": "tiny"},
    "fewer nodes than workers, erm": {"data": "tiny", "method": "erm", "backbone": "gat"},
    "fewer nodes than workers, eerm": {"data": "tiny", "method": "eerm"},
    "fewer nodes than workers, gil": {"data": "tiny", "method": "gil"},
    "regression": {"data": "numbers", "penalty": 1},
    "a PyG layer with an edge mask": {"backbone": "graphconv", "plugins": "tests.pyg_plugins", "penalty": 1},
    "a PyG layer on idle workers": {"backbone": "pna", "plugins": "tests.pyg_plugins", "data": "tiny"},
    "stronger parts": {"backbone": "residual", "penalty": 1, "neighbour_labels": True, "average_steps": 3}
    | {"scaling": "quantile", "degree_features": "all"},
    "smoothed": {"backbone": "smoothed", "penalty": 1, "layers": 3},
    "layer sampling, and validation in pieces": {
        "sampling": "layer",
        "eval_fanout": [2, 2],
        "data": "shifted",
        "mask_network": "own",
        "epochs": 1,
    },
    "linked tables": {"data": "linked", "penalty": 1, "epochs": 1, "micro_batch": 10},
    "linked tables, uniform": {
        "data": "linked",
        "method": "erm",
        "sampling": "uniform",
        "epochs": 1,
        "micro_batch": 30,
    },
    "resumed on other workers": {"resume": True},
}


# These take two workers in `make test`. `make test-slow` gives three to all.
QUICK = ("erm", "inl", "sampled clustering", "one robust model", "two models", "threads and a recipe")
QUICK += ("a worker lacks an environment", "fewer nodes than workers", "linked tables", "resumed on other workers")


def trained(folder, workers, cases):
    toy_store(folder / "plain", count=122)  # 73 training nodes
    toy_store(folder / "sparse", features=200, sparse=True, multilabel=True, weighted=True)
    toy_store(folder / "numbers", regression=True)
    shifted_store(folder / "shifted", 900)
    inl_scale.import_graph("linked", folder / "linked", tables=write_linked(folder / "shops", shop_tables()))
    nodes, _ = toy_parts(count=6, classes=2)
    nodes.splits = Splits.of({"train": np.array([0, 1]), "valid": np.array([2, 3])}, 6)
    write_store(folder / "tiny", nodes, [Edges(np.arange(5), np.arange(1, 6))])

    def jobs(workers):
        return [
            COMMON | case | {"data": str(folder / case.get("data", "plain")), "out": str(folder / f"{name} {workers}")}
            for name, case in cases.items()
        ]

    many_runs.run([*jobs(1), jobs("first epoch")[-1] | {"epochs": 1}])
    shutil.copytree(folder / "resumed on other workers first epoch", folder / f"resumed on other workers {workers}")
    (folder / "jobs.json").write_text(json.dumps(jobs(workers)))
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port())
    output = run(sys.executable, *torchrun, "--nproc-per-node", workers, "-m", "tests.many_runs", folder / "jobs.json")
    assert workers < 3 or "so some idle" in output
    return folder


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("workers"), 2, {name: CASES[name] for name in QUICK})


@pytest.fixture(scope="module")
def on_three(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("workers"), 3, CASES)


@pytest.mark.parametrize("name", QUICK)
def test_two_workers_give_the_same_weights_losses_and_predictions(on_two, name):
    assert_same(on_two, name, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_three_workers_do_too(on_three, name):
    assert_same(on_three, name, 3)


def assert_same(folder, name, workers):
    ours, alone = folder / f"{name} {workers}", folder / f"{name} 1"
    assert_same_run(ours, alone)
    for figure in ("loss", "penalty", "valid"):
        assert [line[figure] for line in history(ours)] == pytest.approx([line[figure] for line in history(alone)])
    left, right = (pyarrow.parquet.read_table(f"{each}.parquet").columns[-1].to_numpy() for each in (ours, alone))
    np.testing.assert_allclose(left, right, atol=1e-8)


def test_the_case_of_two_models_does_train_both(on_two):
    assert list(history(on_two / "two models 2")[0]["valid_by_model"]) == ["ordinary", "robust"]
