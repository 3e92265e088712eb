"""The public names are documented for an editor, and their examples run."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from inl_scale.cli import main
from inl_scale.config.run import Config
from inl_scale.methods.table import built_ins_only

NAMES = [name for name in inl_scale.__all__ if not name.endswith("Error")]
WITH_EXAMPLES = [name for name in NAMES if ">>>" in inspect.getdoc(getattr(inl_scale, name))]


@pytest.mark.parametrize("name", NAMES)
def test_every_argument_and_the_result_are_described(name):
    public = getattr(inl_scale, name)
    text = inspect.getdoc(public)
    assert "Args:" in text and (inspect.isclass(public) or "Returns:" in text)
    assert [each for each in inspect.signature(public).parameters if f"{each}: " not in text] == []


def test_train_shows_every_setting_and_the_common_flags_come_first(capsys):
    assert Config.model_fields.keys() <= inspect.signature(inl_scale.train).parameters.keys()
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    assert text.index("--workers") < text.index("Network:") < text.index("--hidden") < text.index("--editor-lr")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    random = np.random.default_rng(0)
    stayed = random.random(300) < 0.5
    nodes = pd.DataFrame({"id": [f"n{index}" for index in range(300)], "spend": random.lognormal(2 * stayed, 0.5)})
    nodes = nodes.assign(label=np.where(stayed, "stayed", "churned"), split=["train", "valid", "test"] * 100)
    edges = pd.DataFrame({"source": random.choice(nodes.id, 900), "target": random.choice(nodes.id, 900)})
    trained = inl_scale.train((nodes, edges), tmp_path_factory.mktemp("trained"), epochs=10, quiet=True).path
    torch.manual_seed(0)
    data = Data(torch.randn(300, 4), torch.randint(300, (2, 900)), y=torch.arange(300) % 3)
    data.train_mask, data.val_mask = torch.arange(300) < 200, torch.arange(300) >= 200
    loader = inl_scale.NeighborLoader(data, [5, 5], data.train_mask, batch_size=64)
    masked = inl_scale.Masked(GraphSAGE(4, 8, 2, 3), 4)
    return globals() | {
        "nodes": nodes,
        "edges": edges,
        "trained": trained,
        "data": data,
        "loader": loader,
        "masked": masked,
    }


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, context, tmp_path):
    text = inspect.getdoc(getattr(inl_scale, name))
    example = doctest.DocTestParser().get_doctest(text, context | {"folder": tmp_path}, name, None, None)
    with built_ins_only():
        assert doctest.DocTestRunner().run(example).failed == 0


def test_the_main_names_have_examples():
    assert {"train", "predict", "evaluate", "check", "NeighborLoader", "Masked", "infer"} <= set(WITH_EXAMPLES)
