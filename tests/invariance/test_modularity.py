import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch_geometric.data import Data
from torch_geometric.nn import MLP, GraphSAGE
from torch_geometric.utils import stochastic_blockmodel_graph

import inl_scale


def test_planted_communities_are_found_and_reach_the_batches():
    torch.manual_seed(0)
    community = torch.arange(300) // 100
    edge_index = stochastic_blockmodel_graph([100] * 3, 0.003 + 0.08 * torch.eye(3))
    data = Data(x=5 + 2 * torch.eye(3, 8)[community] + torch.randn(300, 8), edge_index=edge_index)
    loader = inl_scale.NeighborLoader(data, [8, 8], torch.arange(0, 300, 2), batch_size=64)
    environments = inl_scale.ModularityEnvironments(8)
    found = environments.refresh(loader, inl_scale.Masked(GraphSAGE(8, 4, 1), 8), steps=80)
    assert adjusted_rand_score(community[::2], found) > 0.8 and environments.modularity > 0.4
    assert torch.equal(torch.cat([batch.env[: batch.batch_size] for batch in loader]), found)
    assert [len(batch.env[: batch.batch_size].unique()) for step in loader.by_environment() for batch in step][0] == 1


def test_a_model_that_no_mask_can_reach_is_refused():
    with pytest.raises(inl_scale.InputError, match="no MessagePassing"):
        inl_scale.Masked(MLP([4, 2]), 4)
