from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import inl_scale
import tests.plugins
from inl_scale.inference.saved import SavedModel
from tests.graphs import history, toy_parts


@pytest.fixture
def data():
    (nodes, edges), index = toy_parts(), torch.arange(90)
    ends = torch.tensor(np.stack([edges.source, edges.target]))
    masks = {"train_mask": index % 4 > 1, "val_mask": index % 4 == 1, "test_mask": index % 4 == 0}
    return Data(torch.tensor(nodes.x).float(), ends, y=torch.tensor(nodes.y), **masks)


@pytest.mark.parametrize("method", ["inl", "inl-plus"])
def test_data_goes_in_and_a_module_comes_back(data, tmp_path, method):
    run = inl_scale.train(data, tmp_path / "run", method=method, backbone="sage", epochs=30, quiet=True)
    assert isinstance(run.model, torch.nn.Module) and not run.model.training
    x = data.x.clone().requires_grad_()
    logits = inl_scale.load_model(run.path)(x, data.edge_index)
    assert (logits.argmax(1) == data.y)[data.test_mask].double().mean() == pytest.approx(
        run.scores["test"]
    ) and run.scores["test"] > 0.6
    table = pyarrow.parquet.read_table(inl_scale.predict(run.path, data, tmp_path / "p.parquet"))
    assert table["id"].to_pylist() == list(range(90))
    np.testing.assert_allclose(table["p_2"], logits.softmax(1)[:, 2].detach(), atol=1e-5)
    assert torch.autograd.grad(logits[0, 0], x)[0].any() and run.model.embed(x, data.edge_index).shape == (90, 32)
    with pytest.raises(inl_scale.InputError, match="outside"):
        run.model(x[:5], data.edge_index)


def test_bad_data_objects(data, tmp_path):
    for change, words in (
        ({"x": data.x / 0}, "not finite"),
        ({"edge_index": data.edge_index + 5}, "outside"),
        ({"val_mask": data.train_mask}, "apart"),
    ):
        with pytest.raises(inl_scale.InputError, match=words):
            inl_scale.info(Data(**(data.to_dict() | change)))
    with pytest.raises(inl_scale.InputError, match="no edge type"):
        inl_scale.info(HeteroData())
    with pytest.raises(inl_scale.InputError, match="did you mean 'epochs'"):
        inl_scale.train(data, tmp_path, epoch=3)


def test_a_users_backbone_objective_source_and_method(data, tmp_path):
    inl_scale.register("mine", inl_scale.Method("by-degree", "worst-risk", edge_mask="soft"))
    try:
        run = inl_scale.train(data, tmp_path, method="mine", backbone="smoother", epochs=15, quiet=True)
    finally:
        del inl_scale.methods.table.METHODS.added["mine"]
    assert isinstance(run.model.predictor.backbone, tests.plugins.Smoother) and run.scores["valid"] > 0.6
    assert history(run.path)[0]["median_degree"] > 0 and history(run.path)[0]["penalty"] > 0


def test_a_stored_model_that_standardised_each_domain_still_does(data, tmp_path):
    data.env, other = torch.zeros(90), data.clone()
    run = inl_scale.train(data, tmp_path, method="erm", backbone="sage", epochs=15, quiet=True).path
    other.env, other.x = data.env, 3 * data.x + 8
    plain = inl_scale.evaluate(run, other)["scores"]["test"]
    (run / "model.safetensors").write_bytes(replace(SavedModel.load(run), standardize_domains=True).to_bytes())
    scores = [inl_scale.evaluate(run, graph)["scores"]["test"] for graph in (data, other)]
    assert plain < 0.6 < scores[0] == scores[1]


def test_the_public_names():
    assert all(getattr(inl_scale, name) for name in inl_scale.__all__)
    verbs = "auto benchmark check compare evaluate explain generate import_graph info load_model predict train"
    library = "Corrections Masked ModularityEnvironments NeighborLoader gradient_variance infer mean_risk"
    others = "Backbone EnvironmentSource InputError Method Objective TrainingError register"
    assert sorted(inl_scale.__all__) == sorted(f"{verbs} {library} {others}".split())
