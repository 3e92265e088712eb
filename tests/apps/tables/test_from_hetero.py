import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import inl_scale
from inl_scale.apps.tables.opening import opened


def library(seed=0):
    """A paper's class is that of its author, who alone has features."""
    torch.manual_seed(seed)
    author = torch.randint(30, (300,))
    data = HeteroData()
    data["author"].x = torch.eye(3)[torch.arange(30) % 3] + 0.1 * torch.randn(30, 3)
    data["paper"].update({"num_nodes": 300, "y": author % 3})
    for number, name in enumerate(("train", "val", "test")):
        data["paper"][f"{name}_mask"] = torch.arange(300) // 100 == number
    data["author", "writes", "paper"].edge_index = torch.stack([author, torch.arange(300)])
    data["paper", "cites", "paper"].update({"edge_index": torch.randint(300, (2, 100)), "edge_attr": torch.rand(100)})
    return data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return inl_scale.train(
        library(), tmp_path_factory.mktemp("hetero"), method="inl", epochs=30, cluster_steps=1, quiet=True
    )


def test_only_the_labelled_type_is_predicted(run):
    data = library()
    del data["paper"].y
    assert run.scores["test"] > 0.9 and run.model.predict(data)["id"].to_pylist() == list(range(300))


def test_types_are_matched_by_name(run, caplog):
    expected = run.model.predict(library())
    more = library()
    more["abstract"].x = torch.randn(7, 2)
    more["abstract", "of", "paper"].edge_index = torch.randint(7, (2, 20))
    more["author", "admires", "author"].edge_index = torch.zeros(2, 0, dtype=torch.long)
    assert run.model.predict(more).equals(expected) and "'abstract'" in caplog.text and "admires" in caplog.text

    fewer, empty = library(), library()
    del fewer["paper", "cites", "paper"]
    empty["paper", "cites", "paper"].update(
        {"edge_index": torch.zeros(2, 0, dtype=torch.long), "edge_attr": torch.rand(0)}
    )
    assert run.model.predict(fewer).equals(run.model.predict(empty)) and "lacks: ('paper', 'cites'" in caplog.text
    fewer["author"].x = torch.randn(30, 2)
    with pytest.raises(inl_scale.InputError, match="'author' has 2 features, and had 3"):
        run.model.predict(fewer)


def test_check_judges_each_type_in_its_own_nodes(run, tmp_path):
    assert inl_scale.check(run.path, library(), tmp_path)["verdict"] == "familiar"
    faulty = library()
    faulty["author"].x[:, 1] *= 1000
    assert inl_scale.check(run.path, faulty, tmp_path)["columns"][0]["name"] == "author.x[1]"


def test_all_that_is_given_is_read_or_named():
    data = library()
    data["paper"].y = np.arange(300) % 7 + 30
    data["paper"].env_id = torch.arange(300) % 2
    data["author"].age = torch.rand(30)
    data["venue"].x = torch.zeros(0, 4)
    data["editor"].num_nodes = 0
    data["paper", "in", "venue"].year = torch.zeros(0)
    data["author", "writes", "paper"].edge_weight = torch.full((300,), 5.0)
    with opened(data) as store:
        assert store.manifest.classes == list(map(str, range(30, 37))) and store.manifest.domains == ["0", "1"]
        assert (store.labels[store.table_rows >= 300] == -1).all() and (store.adjacency.weight == 5).sum() == 600
        assert all(name in store.manifest.report.warnings[0] for name in ("age of 'author'", "'in'"))
