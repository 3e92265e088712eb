"""Two models that a user would write: LightGBM on neighbours' means, and PyG's SAGE with residuals and layer norm.

They get the columns as our importer encodes them, and each split sees the graph that it sees in `train`.
"""

import copy
import math

import lightgbm
import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from inl_scale.config.run import Config
from inl_scale.config.tasks import merit
from inl_scale.graph.view import View
from inl_scale.methods.table import resolve
from inl_scale.ops.sparse import dense
from inl_scale.training.sizes import settle

PATIENCE = 30


class Split:
    """A split's labelled nodes, their targets, and the graph that they see."""

    def __init__(self, store, schema, name):
        view = View(store, schema, store.tier_of(name), torch.float32)
        nodes = view.all_nodes()
        target, source, entries = view.incoming(nodes)
        degree = view.degree[:, None].float()
        columns = [dense(view.features(nodes)), degree.log1p()]
        if schema.edges:
            attributes = view.edge_attr(entries)
            sums = torch.zeros(len(nodes), attributes.shape[1]).index_add_(0, target, attributes)
            columns.append(sums / degree.clamp(min=1))
        self.x = torch.cat(columns, dim=1)
        self.edges = torch.stack([target, source])
        self.nodes = store.labelled(name)
        self.targets = schema.task.targets(store.labels_of(self.nodes))


def splits_of(store, metric):
    _, schema = settle(store, resolve(Config.parse({"backbone": "edge-gated", "metric": metric})))
    return schema.task, {name: Split(store, schema, name) for name in ("train", "valid", *store.test_sets)}


def with_neighbour_means(split):
    count = len(split.x)
    adjacency = sparse.csr_matrix((np.ones(split.edges.shape[1], np.float32), split.edges.numpy()), (count, count))
    means = sparse.diags(1 / np.maximum(adjacency.sum(axis=1).A1, 1)) @ adjacency
    x = sparse.csr_matrix(split.x.numpy())
    return sparse.hstack([x[split.nodes], means[split.nodes] @ x], format="csr")


def lightgbm_scores(store, metric, seed):
    """Score LightGBM's defaults, with the number of trees chosen on validation."""
    task, splits = splits_of(store, metric)
    x = {name: with_neighbour_means(split) for name, split in splits.items()}
    y = {name: split.targets for name, split in splits.items()}

    def fitted(train, valid, **objective):
        settings = {"verbose": -1, "num_threads": 1, "seed": seed, "early_stopping_round": PATIENCE} | objective
        validation = lightgbm.Dataset(x["valid"], valid)
        return lightgbm.train(settings, lightgbm.Dataset(x["train"], train), 500, [validation])

    if task.kind in ("binary", "multiclass"):
        models = [fitted(y["train"], y["valid"], objective="multiclass", num_class=len(task.classes))]
    else:
        objective = "binary" if task.kind == "multilabel" else "regression"
        columns = zip(*(y[name].reshape(len(y[name]), -1).T for name in ("train", "valid")))
        models = [fitted(train, valid, objective=objective) for train, valid in columns]

    def score(name):
        predictions = np.column_stack([model.predict(x[name]) for model in models])
        return task.score(predictions, y[name])

    return {name: score(name) for name in store.test_sets}


class ResidualSAGE(nn.Module):
    def __init__(self, features, outputs, hidden=128, layers=2):
        super().__init__()
        self.encode = nn.Linear(features, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(layers))
        self.convs = nn.ModuleList(SAGEConv(hidden, hidden) for _ in range(layers))
        self.dropout = nn.Dropout(0.3)
        self.head = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, outputs))

    def forward(self, x, adjacency):
        h = self.dropout(self.encode(x).relu())
        for norm, conv in zip(self.norms, self.convs):
            h = h + self.dropout(conv(norm(h), adjacency).relu())
        return self.head(h)


def sage_scores(store, metric, seed, epochs=200):
    """Score a full-batch `ResidualSAGE`, with the epoch chosen on validation."""
    task, splits = splits_of(store, metric)
    adjacency = {name: to_torch_csr_tensor(split.edges, size=len(split.x)) for name, split in splits.items()}
    torch.manual_seed(seed)
    model = ResidualSAGE(splits["train"].x.shape[1], len(task.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)

    def outputs(name):
        return model(splits[name].x, adjacency[name])[splits[name].nodes]

    @torch.no_grad()
    def score(name):
        model.eval()
        return task.score(task.predictions(outputs(name)).numpy(), splits[name].targets)

    best_merit, best_epoch, best_weights = -math.inf, 0, None
    for epoch in range(epochs):
        model.train()
        optimizer.zero_grad()
        task.loss(outputs("train"), torch.from_numpy(splits["train"].targets), None).mean().backward()
        optimizer.step()
        if (own := merit(score("valid"), task.metric)) > best_merit:
            best_merit, best_epoch, best_weights = own, epoch, copy.deepcopy(model.state_dict())
        if epoch - best_epoch >= PATIENCE:
            break
    model.load_state_dict(best_weights)
    return {name: score(name) for name in store.test_sets}
