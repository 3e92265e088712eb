"""All of INL in a plain PyG loop: sampled ego-graphs, masks, environments by modularity, and the penalty."""

import copy

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import GraphSAGE

import inl_scale


def fit(data, model, epochs=40):
    loader = inl_scale.NeighborLoader(data, [10, 5], input_nodes=data.train_mask, batch_size=256, shuffle=True)
    model = inl_scale.Masked(model, data.num_features)
    environments = inl_scale.ModularityEnvironments(data.num_features)
    corrections = inl_scale.Corrections(loader, model)  # says whether it found a shortcut
    optimizer = torch.optim.Adam(model.parameter_groups(lr=0.01), weight_decay=5e-3)
    best = (-1, None)

    for _ in range(epochs):
        environments.refresh(loader, model.train())  # batches now carry `env`
        for step, batch in enumerate(loader):
            n = batch.batch_size
            env = batch.env[:n]
            logits = model(batch.x, batch.edge_index)[:n] + corrections.offset(env)
            losses = cross_entropy(logits, batch.y[:n], reduction="none")
            loss = inl_scale.mean_risk(losses, env) + corrections.price()
            if step % 8 == 0:  # the penalty needs second derivatives, which cost several steps
                loss += 0.8 * inl_scale.gradient_variance(losses, env, model.parameters())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        is_right = inl_scale.infer(model, data, data.val_mask).argmax(dim=1) == data.y[data.val_mask]
        weight = corrections.validation_weight(data.x[data.val_mask], data.y[data.val_mask])
        if (score := weight[is_right].sum()) >= best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return model.eval()


if __name__ == "__main__":
    torch.manual_seed(0)
    data = FakeDataset(avg_num_nodes=2000, num_channels=16, num_classes=4, task="node")[0]
    draw = torch.rand(data.num_nodes)
    data.train_mask, data.val_mask = draw < 0.6, draw > 0.8
    model = fit(data, GraphSAGE(16, 64, 2, 4), epochs=8)
    is_right = inl_scale.infer(model, data).argmax(dim=1) == data.y
    print(f"held-out accuracy {is_right[~data.train_mask & ~data.val_mask].float().mean():.3f}")
