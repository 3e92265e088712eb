"""The README's loop with stock PyG models, beside the same loop without INL.

python -m benchmarks.own_loop --data DIR --write
"""

import copy
import time
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GraphSAGE

import inl_scale
from benchmarks.common import interval, markdown, publish, saved
from benchmarks.studies import main
from examples.own_loop import fit
from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.view import View
from inl_scale.ops.sparse import dense

NETWORKS = {
    "GraphSAGE": partial(GraphSAGE, hidden_channels=64, num_layers=2),
    "GAT": partial(GAT, hidden_channels=64, num_layers=3),
}


def fit_plainly(data, model, epochs=40):
    """With the loader, the optimiser and the epochs of `fit`."""
    loader = inl_scale.NeighborLoader(data, [10, 5], input_nodes=data.train_mask, batch_size=256, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-3)
    best = (-1, None)
    for _ in range(epochs):
        model.train()
        for batch in loader:
            n = batch.batch_size
            optimizer.zero_grad()
            cross_entropy(model(batch.x, batch.edge_index)[:n], batch.y[:n]).backward()
            optimizer.step()
        is_right = model.eval()(data.x, data.edge_index).argmax(dim=1) == data.y
        if (score := is_right[data.val_mask].sum()) >= best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return model


def seen_by(store, split):
    """Return the graph that a split sees, so that `fit` is given no test node."""
    view = View(store, fit_schema(store, SchemaSettings(), as_given=True), store.tier_of(split), torch.float32)
    nodes = view.all_nodes()
    target, source, _ = view.incoming(nodes)
    masks = {"train_mask": "train", "val_mask": "valid"}
    masks = {name: torch.from_numpy(np.isin(nodes, store.labelled(own))) for name, own in masks.items()}
    y = torch.from_numpy(store.labels[: len(nodes)].astype(np.int64))
    return Data(x=dense(view.features(nodes)), edge_index=torch.stack([source, target]), y=y, **masks)


def measure(store, loop, network, seed, epochs):
    torch.manual_seed(seed)
    data = seen_by(store, "valid")
    started = time.process_time()
    model = loop(data, network(data.num_features, out_channels=len(store.manifest.classes)), epochs).eval()
    seconds = time.process_time() - started
    (split,) = store.test_sets
    data = seen_by(store, split)
    is_right = model(data.x, data.edge_index).argmax(dim=1) == data.y
    return is_right[store.labelled(split)].float().mean().item(), seconds


def loops(bench):
    torch.set_num_threads(1)
    epochs = 1 if bench.size == "smoke" else 40

    def scores_and_seconds(network, lasting, loop):
        found = []
        for seed in bench.seeds:
            store = bench.store("shift", seed=seed, base="cora", ratio=0.9, **({"lasting": True} if lasting else {}))
            name = f"own loop {bench.size} {network} {lasting} {loop.__name__} {seed}"
            found.append(saved(name, partial(measure, store, loop, NETWORKS[network], seed, epochs)))
        return np.array(found).T

    rows = [("Model", "The shortcut", "A plain loop", "The gain of `fit`", "Its CPU time over the plain loop's")]
    for network, lasting in (("GraphSAGE", False), ("GraphSAGE", True), ("GAT", False)):
        plain, plain_seconds = scores_and_seconds(network, lasting, fit_plainly)
        ours, seconds = scores_and_seconds(network, lasting, fit)
        figures = interval(plain), interval(ours - plain, "+"), f"{seconds.sum() / plain_seconds.sum():.1f}"
        rows.append((network, "lasts" if lasting else "breaks", *figures))
    publish("results.md", "own-loop", markdown(rows), bench.write)


if __name__ == "__main__":
    main(__doc__, {"loops": loops})
