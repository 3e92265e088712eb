import numpy as np
import pytest
import torch

from inl_scale.config.run import Config
from inl_scale.graph.build import write_store
from inl_scale.graph.known_labels import HOPS, PRIOR, KnownLabels, may_be_inputs
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.view import View
from inl_scale.ops.collectives import Group
from tests import oracle
from tests.graphs import toy_parts


def inputs_of(store, split, schema=None):
    view = View(store, schema or fit_schema(store, Config()), 2, torch.float64)
    return KnownLabels.of(store, view, may_be_inputs(store, split)).inputs(view, view.all_nodes(), Group())


@pytest.mark.parametrize(("split", "known"), [("valid", 54), ("test", 72)])
def test_they_are_the_dense_formula_on_the_labels_that_a_split_may_read(toy, split, known):
    nodes, edges = toy_parts()
    walk = oracle.mean_matrix(oracle.dense_graph(nodes, edges, 90)[1])
    centred = torch.eye(3).double()[nodes.y[:known]] - 1 / 3
    reach = [walk.matrix_power(hops)[known:, :known] for hops in HOPS]
    expected = torch.cat([each @ centred / (each.sum(1, keepdim=True) + PRIOR) for each in reach], 1)
    torch.testing.assert_close(inputs_of(toy, split)[known:], expected)


@pytest.mark.parametrize("node", [0, 7, 60])
def test_a_nodes_own_label_never_comes_back_to_it(toy, tmp_path, node):
    nodes, edges = toy_parts()
    nodes.y[node] = (nodes.y[node] + 1) % 3
    before = inputs_of(toy, "test")
    after = inputs_of(write_store(tmp_path / "store", nodes, [edges]), "test", fit_schema(toy, Config()))
    assert np.array_equal(before[node], after[node]) and not np.array_equal(before, after)
