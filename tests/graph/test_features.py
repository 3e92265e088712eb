import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy import stats

from inl_scale.config.run import Config
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.view import View
from inl_scale.ops.sparse import dense
from tests import oracle
from tests.graphs import toy_parts


def inputs_of(store, tier=0, **settings):
    view = View(store, fit_schema(store, Config(**settings)), tier, torch.float64)
    return dense(view.features(view.all_nodes())).numpy()


@pytest.mark.parametrize("words", [0, 400])
def test_quantile_scaling_gives_the_normal_scores_of_trainings_ranks(tmp_path, words):
    nodes, edges = toy_parts(3000, features=1)
    amount = np.exp(nodes.x)
    nodes.x = sp.hstack([sp.random(3000, words, 0.02, random_state=0), amount], format="csr") if words else amount
    nodes.features = Features.joined([Features.numbered(words), Features.named(["amount"], "number")])
    found = inputs_of(write_store(tmp_path / "store", nodes, [edges]), scaling="quantile")[:, -1]
    expected = stats.norm.ppf((stats.rankdata(amount[:1800, 0]) - 0.5) / 1800)
    assert np.abs(found - expected)[np.abs(expected) < 1.8].max() < 0.1 and stats.spearmanr(found, expected)[0] > 0.999


@pytest.mark.parametrize(("tier", "visible"), [(0, 54), (2, 90)])
def test_degrees_are_those_that_a_split_sees(toy, tier, visible):
    _, a = oracle.dense_graph(*toy_parts(), visible)
    degree = a.sum(1).log1p()
    relative = inputs_of(toy, tier, degree_features="relative")
    both = inputs_of(toy, tier, degree_features="all")
    assert relative.shape[1] == 7 and np.corrcoef(both[:, -1], degree)[0, 1] > 0.9999
    assert np.corrcoef(relative[:, -1], degree - oracle.mean_matrix(a) @ degree)[0, 1] > 0.9999
