"""The GPU path on a mock GPU: no mixed devices, no host wait in a step, and valid CSR."""

import json
import sys

import numpy as np
import pyarrow.parquet
import pytest

import inl_scale
from harness.processes import free_port, run
from inl_scale.methods.table import METHODS
from tests.graphs import assert_same_run, shifted_store, toy_store
from tests.shops import shop_tables, write_linked

COMMON = {
    "dtype": "float64",
    "dropout": 0,
    "epochs": 1,
    "fanout": [3, 2],
    "hidden": 8,
    "cluster_steps": 2,
    "quiet": True,
}
COMMON |= {"method": "inl"}
CASES = {method: {"method": method} for method in METHODS} | {
    "two models": {"data": "shifted", "epochs": 4},
    "the robust model, with the graph on the host": {"method": "inl-plus", "data": "shifted", "resident": False},
    "graph on the host": {"resident": False, "eval_fanout": [3, 2], "data": "sparse"},
    "all of the graph on the host": {"resident": False, "neighbour_labels": True, "backbone": "sage"},
    "layer sampling": {"sampling": "layer", "backbone": "sage", "eval_fanout": [3, 2]},
    "edge features": {"data": "edges", "backbone": "edge-gated"},
    "a user's model": {"data": "edges", "model": "tests.user_models:WithEdges"},
    "linked tables": {"data": "linked"},
    "sparse": {"data": "sparse", "backbone": "sage"},
    "stronger parts": {"backbone": "residual", "neighbour_labels": True, "average_steps": 3, "scaling": "quantile"},
    **{backbone: {"backbone": backbone, "layers": 2} for backbone in ("gat", "gcnii", "gpr", "smoothed")},
}
SORTS = ("eerm", "gat")  # an editor's graphs, and attention by head, are not the sampler's blocks


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    toy_store(folder / "plain")
    toy_store(folder / "sparse", features=200, sparse=True, multilabel=True, weighted=True)
    toy_store(folder / "edges", edge_features=True)
    shifted_store(folder / "shifted", 900)
    inl_scale.import_graph("linked", folder / "linked", tables=write_linked(folder / "shops", shop_tables()))
    jobs = {
        name: COMMON | case | {"data": str(folder / case.get("data", "plain")), "out": str(folder / f"run {name}")}
        for name, case in CASES.items()
    }
    (folder / "jobs.json").write_text(json.dumps(jobs))
    run(sys.executable, "-m", "harness.mock_gpu", folder / "jobs.json")
    return folder, jobs, json.loads((folder / "jobs.found0").read_text())


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_cudas_rules_and_gives_the_cpus_predictions(jobs, name, tmp_path):
    folder, settings, found = jobs
    assert [finding for finding in found[name] if finding[0] != "sort" or name not in SORTS] == []
    if name == "two models":
        assert len(json.loads((folder / "run two models" / "result.json").read_text())["shortcuts"]["valid"]) == 2
    if name != "eerm":  # its draws follow the order of the edges
        job = settings[name] | {"out": tmp_path}
        expected = inl_scale.predict(inl_scale.train(**job).path, job["data"], model=job.get("model")).columns[-1]
        np.testing.assert_allclose(
            pyarrow.parquet.read_table(folder / f"run {name}.parquet").columns[-1], expected, atol=1e-7
        )


def test_two_unlike_cards_give_the_weights_of_one_cpu(jobs, tmp_path):
    cases = {"two models": jobs[1]["two models"], "in turn": jobs[1]["gat"] | {"micro_batch": 4}}
    cases = {name: job | {"out": str(tmp_path / name)} for name, job in cases.items()}
    (tmp_path / "jobs.json").write_text(json.dumps(cases | {"PyG's recipe": None}))
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port())
    run(sys.executable, *torchrun, "--nproc-per-node", 2, "-m", "harness.mock_gpu", tmp_path / "jobs.json")
    for rank in (0, 1):
        found = json.loads((tmp_path / f"jobs.found{rank}").read_text())
        del found["planted faults"]
        assert [finding for own in found.values() for finding in own if finding[0] != "sort"] == []
    for name, job in cases.items():
        inl_scale.train(**job | {"out": tmp_path / f"{name} on a CPU"})
        assert_same_run(tmp_path / name, tmp_path / f"{name} on a CPU", tolerance=1e-7)


def test_the_mock_notices_faults(jobs):
    assert {kind for kind, _ in jobs[2]["planted faults"]} == {"host wait", "invalid CSR", "mixed devices"}


@pytest.mark.slow
def test_calls_do_not_grow_with_the_environments_and_nothing_waits(tmp_path):
    store = inl_scale.generate("proteins-like", tmp_path / "store", scale=0.02)
    found = json.loads(run(sys.executable, "-m", "benchmarks.device_calls", store).splitlines()[-1])
    assert found["4"] == found["8"] and found["4"]["calls"] <= 700 and found["4"]["waits"] == 0
