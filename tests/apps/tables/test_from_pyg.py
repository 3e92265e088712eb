import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import inl_scale
from tests.graphs import toy_parts, toy_store
from tests.tables import read_table


def graph(**changes):
    plain = {"x": torch.eye(4), "y": torch.tensor([0, 1, 0, 1]), "edge_index": torch.tensor([[0, 1, 2], [1, 2, 3]])}
    return Data(**plain | {"train_mask": torch.tensor([True, True, False, False])} | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"edge_index": graph().edge_index.float()},
        {"x": np.eye(4)},
        {"x": torch.eye(4).to_sparse()},
        {"y": ["0", "1", "0", "1"]},
        {"train_mask": graph().train_mask[:, None]},
        {"train_mask": None, "train_idx": torch.tensor([0, 1])},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_spellings_of_the_same_graph(changes):
    assert inl_scale.info(graph(**changes)) == inl_scale.info(graph())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("edge_index", torch.full((2, 1), 0.5)),
        ("x", [["a"]] * 4),
        ("test_idx", torch.tensor([9])),
        ("edge_weight", torch.ones(3, 2)),
    ],
)
def test_a_bad_attribute_is_named(name, value):
    with pytest.raises(inl_scale.InputError, match=f"data.{name}"):
        inl_scale.info(graph(**{name: value}, num_nodes=4))


def test_text_environments_edge_attributes_and_unused_ones():
    facts = inl_scale.info(graph(env=["north", "north", "south", None], edge_attr=torch.ones(3, 2), pos=torch.ones(4)))
    assert facts["domains"] == ["north", "south"] and "not used: pos" in facts["warnings"][0]
    assert facts["features"] > inl_scale.info(graph())["features"]


def test_goods_environments_and_further_masks_are_read():
    masks = dict(zip(("train_mask", "id_val_mask", "id_test_mask", "test_mask"), torch.eye(4, dtype=torch.bool)))
    data = Data(x=torch.rand(4, 2), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([0, 1, 0, 1]), **masks)
    data.env_id = torch.tensor([0, 0, 1, 1])
    facts = inl_scale.info(data)
    assert list(facts["splits"]) == ["train", "test", "id_test", "id_val"] and facts["domains"] == ["0", "1"]


def test_a_model_keeps_its_conventions_for_edges(tmp_path, cli):
    store, (nodes, edges) = toy_store(tmp_path / "store", directed=True), toy_parts()
    run = inl_scale.train(store, tmp_path / "run", method="erm", neighbour_labels=False, epochs=2, quiet=True).path
    ends = torch.tensor(np.stack([edges.source, edges.target]))
    data = Data(torch.tensor(nodes.x).float(), ends, edge_weight=torch.rand(ends.shape[1]))
    from_store, from_data = (read_table(inl_scale.predict(run, each, tmp_path / "p.parquet")) for each in (store, data))
    assert from_data["p_c0"] == pytest.approx(from_store["p_c0"], abs=1e-6)
    cli("evaluate", run, toy_store(tmp_path / "undirected").path).refused("--directed")
