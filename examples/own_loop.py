"""All of INL in a plain PyG loop: sampled ego-graphs, masks, environments by modularity, and the penalty."""

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import GraphSAGE

import inl_scale

torch.manual_seed(0)
data = FakeDataset(avg_num_nodes=2000, num_channels=16, num_classes=4, task="node")[0]
data.train_mask = torch.rand(data.num_nodes) < 0.6

loader = inl_scale.NeighborLoader(data, [10, 5], input_nodes=data.train_mask, batch_size=256, shuffle=True)
model = inl_scale.Masked(GraphSAGE(16, 64, 2, 4), in_channels=16)
environments = inl_scale.ModularityEnvironments(in_channels=16, count=3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(8):
    environments.refresh(loader, model)  # batches now carry `env`
    for batch in loader:
        n = batch.batch_size
        losses = cross_entropy(model(batch.x, batch.edge_index)[:n], batch.y[:n], reduction="none")
        risk = inl_scale.mean_risk(losses, batch.env[:n])
        penalty = inl_scale.gradient_variance(losses, batch.env[:n], model.parameters())
        optimizer.zero_grad()
        (risk + 0.1 * penalty).backward()
        optimizer.step()

is_right = model.eval()(data.x, data.edge_index).argmax(dim=1) == data.y
print(f"held-out accuracy {is_right[~data.train_mask].float().mean():.3f}")
