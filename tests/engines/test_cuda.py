"""The GPU path. These skip without a CUDA device."""

import json
import sys

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from harness.processes import free_port, run
from harness.trainers import never_waits
from tests.graphs import NETWORK_METHODS, assert_same_run, history, toy_store
from tests.oracle import BACKBONES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

EXACT = {
    "dtype": "float64",
    "dropout": 0,
    "epochs": 3,
    "fanout": [3, 2],
    "micro_batch": 9,
    "cluster_steps": 3,
    "quiet": True,
}


@pytest.fixture(
    params=[{}, {"sparse": True, "features": 200, "weighted": True, "multilabel": True}], ids=["dense", "sparse"]
)
def store(request, tmp_path):
    return toy_store(tmp_path / "store", **request.param)


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("backbone", ["ensemble", *BACKBONES])
def test_cuda_gives_the_cpus_weights(store, tmp_path, backbone, resident):
    for device in ("cpu", "cuda"):
        inl_scale.train(
            store, tmp_path / device, method="inl", backbone=backbone, device=device, resident=resident, **EXACT
        )
    assert_same_run(tmp_path / "cuda", tmp_path / "cpu", tolerance=1e-7)


@pytest.mark.parametrize("precision", ["full", "tf32", "bfloat16"])
@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_every_method_learns(store, tmp_path, method, precision):
    inl_scale.train(store, tmp_path / "run", method=method, device="cuda", precision=precision, epochs=8, dropout=0)
    losses = [line["loss"] for line in history(tmp_path / "run")]
    assert np.isfinite(losses).all() and losses[7] < losses[0]


@pytest.mark.parametrize("backbone", ["ensemble", "gcn", "sage", "residual"])
def test_a_step_and_its_sampling_never_make_the_host_wait(toy, backbone):
    never_waits(toy, torch.device("cuda", 0), backbone=backbone)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_nccl_gives_the_cpus_weights(store, tmp_path):
    job = EXACT | {"data": str(store.path), "method": "inl"}
    inl_scale.train(**job, out=tmp_path / "cpu", device="cpu")
    (tmp_path / "jobs.json").write_text(json.dumps([job | {"out": str(tmp_path / "cuda"), "device": "cuda"}]))
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port())
    run(sys.executable, *torchrun, "--nproc-per-node", 2, "-m", "tests.many_runs", tmp_path / "jobs.json")
    assert_same_run(tmp_path / "cuda", tmp_path / "cpu", tolerance=1e-7)


def test_the_readmes_loop_runs_with_only_features_and_labels_on_the_gpu():
    torch.manual_seed(0)
    y = torch.arange(900) % 3
    data = Data(x=torch.randn(900, 4) + 3 * torch.eye(3, 4)[y], y=y, edge_index=torch.randint(900, (2, 900)))
    loader = inl_scale.NeighborLoader(data.to("cuda", "x", "y"), [3, 3], batch_size=300)
    model = inl_scale.Masked(GraphSAGE(4, 8, 2, 3), 4).cuda()
    corrections = inl_scale.Corrections(loader, model)
    inl_scale.ModularityEnvironments(4).refresh(loader, model)
    batch = next(iter(loader)).to("cuda")
    env = batch.env[:300]
    logits = model(batch.x, batch.edge_index)[:300] + corrections.offset(env)
    losses = torch.nn.functional.cross_entropy(logits, batch.y[:300], reduction="none")
    (inl_scale.mean_risk(losses, env) + inl_scale.gradient_variance(losses, env, model.parameters())).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    expected = model.eval()(data.x, data.edge_index.cuda())
    torch.testing.assert_close(inl_scale.infer(model, data).cuda(), expected, atol=1e-5, rtol=0)
