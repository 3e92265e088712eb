import pytest
import torch
from torch_geometric.nn import GATv2Conv, GCNConv, GraphConv

import inl_scale
import tests.pyg_plugins  # noqa: F401
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.predictor import BACKBONES
from tests.graphs import history
from tests.training.test_mathematics import Case, close

LAYERS = ("gatv2", "graphconv", "pna")


@pytest.mark.parametrize("method", ["erm", "inl"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_stock_convolution_learns(train, tmp_path, layer, method):
    outcome = train("--backbone", layer, "--method", method, "--epochs", 8, "--dropout", 0).ok()
    losses = [line["loss"] for line in history(tmp_path / "run")]
    assert min(losses) < 0.9 * losses[0]
    assert ("the edge mask cannot reach it" in outcome.err) == (method == "inl" and layer != "graphconv")


@pytest.mark.parametrize("layer", LAYERS)
def test_batches_and_exact_prediction_equal_the_layer_on_the_whole_graph(tmp_path, layer):
    case = Case(tmp_path, backbone=layer, method="erm")
    network = case.model.eval().backbone
    h = (case.x @ network.entry.weight + network.entry.bias).relu()
    for convolution in network.convolutions:
        h = h + convolution(h, case.a.nonzero().T.flip(0)).relu()
    expected = case.model.classify(h).detach()
    close(case.model(case.batch([5, 0, 1])), expected[[5, 0, 1]])
    close(torch.from_numpy(Evaluator(case.store).predictions(case.model, "train")), expected.softmax(1))


@pytest.mark.parametrize(
    ("layer", "words"),
    [(GCNConv, "normalize=False"), (lambda inputs, outputs: GATv2Conv(inputs, outputs, heads=2), "concat=False")],
)
def test_a_layer_that_sampling_would_change_is_refused(layer, words):
    with pytest.raises(inl_scale.InputError, match=words):
        inl_scale.register("unfit", layer)


class FirstOrderOnly(GraphConv):
    def forward(self, x, edge_index, edge_weight):
        slope = x.detach().cos()
        return super().forward(x.detach().sin() + slope * (x - x.detach()), edge_index, edge_weight)


def test_wrong_second_derivatives_are_found_before_training(train, tmp_path, monkeypatch):
    monkeypatch.setattr(BACKBONES, "added", {})
    inl_scale.register("first-order", FirstOrderOnly)
    train("--backbone", "first-order").refused("second derivatives", "--method erm")
    assert not (tmp_path / "run").exists()
    train("--backbone", "first-order", "--method", "erm", "--epochs", 1).ok()
