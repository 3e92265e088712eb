"""The commands and snippets of the README and of the manual's main path, as written but for the data's address."""

import re

import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from harness.processes import ROOT, run


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def script_of(page, addresses):
    script = "".join(blocks(page, "bash"))
    for address, ours in addresses.items():
        assert address in script
        script = script.replace(address, str(ours))
    return script


def test_the_readmes_loop_learns():
    torch.manual_seed(0)
    y = torch.arange(900) % 3
    x = torch.randn(900, 4) + 3 * torch.eye(3, 4)[y]
    data = Data(x=x, y=y, edge_index=torch.randint(900, (2, 1800)), train_mask=torch.arange(900) < 600)
    names = {"data": data, "model": GraphSAGE(4, 16, 2, 3), "epochs": 10}
    names |= {"inl_scale": inl_scale, "torch": torch, "cross_entropy": cross_entropy}
    (snippet,) = blocks("README.md", "python")
    exec(snippet, names)
    assert (names["logits"].argmax(dim=1) == y)[600:].float().mean() > 0.85


@pytest.mark.slow
def test_the_readmes_commands(shared, tmp_path):
    """Another test installs the package."""
    addresses = {"pip install .": "true", "import twitch": f"import twitch --from {shared / 'twitch'}"}
    output = run("bash", "-ec", script_of("README.md", addresses), cwd=tmp_path)
    assert float(re.search(r"mean of tests +(\S+)", output)[1]) > 0.6
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 6549


@pytest.mark.slow
def test_the_walk_through(shared, tmp_path):
    (tmp_path / "counties").symlink_to(shared / "real_shifts" / "counties")
    addresses = {"head:6379": "$CLUSTER", "s3://": f"{tmp_path.as_uri()}/"}
    script = "CLUSTER=$RAY_ADDRESS; unset RAY_ADDRESS\n" + script_of("docs/walkthrough.md", addresses)
    output = run(ROOT / "launch" / "local-cluster.sh", "bash", "-ec", script, cwd=tmp_path)
    assert "3,112 nodes: shifted" in output and (tmp_path / "next-run" / "model.safetensors").exists()
    alone = pd.read_csv(tmp_path / "predictions.csv", index_col="id").prediction
    on_the_cluster = pd.read_parquet(tmp_path / "results" / "votes").set_index("id").prediction
    assert alone.corr(on_the_cluster) > 0.99


@pytest.mark.slow
def test_the_page_on_training(shared, tmp_path):
    addresses = {"accounts/": shared / "real_shifts" / "airports-from-usa"}
    output = run("bash", "-ec", script_of("docs/training.md", addresses), cwd=tmp_path)
    assert "Using the robust model for 'test', since the shortcut has broken" in output
