"""The README's loop with a stock GraphSAGE, beside the same loop without INL.

python -m benchmarks.own_loop --data DIR --write
"""

import copy

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from benchmarks.common import interval, markdown, publish, saved
from benchmarks.shortcuts import seeds_of
from benchmarks.studies import main
from examples.own_loop import fit
from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.view import View
from inl_scale.ops.sparse import dense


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
    """So `fit` is given no test node."""
    view = View(store, fit_schema(store, SchemaSettings(), as_given=True), store.tier_of(split), torch.float32)
    nodes = view.all_nodes()
    target, source, _ = view.incoming(nodes)
    masks = {"train_mask": "train", "val_mask": "valid"}
    masks = {name: torch.from_numpy(np.isin(nodes, store.labelled(own))) for name, own in masks.items()}
    y = torch.from_numpy(store.labels[: len(nodes)].astype(np.int64))
    return Data(x=dense(view.features(nodes)), edge_index=torch.stack([source, target]), y=y, **masks)


def test_accuracy(store, loop, seed, epochs):
    torch.manual_seed(seed)
    data = seen_by(store, "valid")
    model = loop(data, GraphSAGE(data.num_features, 64, 2, len(store.manifest.classes)), epochs).eval()
    scores = []
    for split in store.test_sets:
        data = seen_by(store, split)
        is_right = model(data.x, data.edge_index).argmax(dim=1) == data.y
        scores.append(is_right[store.labelled(split)].float().mean().item())
    return float(np.mean(scores))


def loops(bench):
    epochs = 1 if bench.size == "smoke" else 40

    def scores(base, loop):
        stores = {seed: bench.store("shift", seed=seed, base=base, ratio=0.9) for seed in seeds_of(bench)}
        return [
            saved(
                f"own loop {bench.size} {base} {loop.__name__} {seed}",
                lambda store=store, seed=seed: test_accuracy(store, loop, seed, epochs),
            )
            for seed, store in stores.items()
        ]

    rows = [("Graph", "A plain loop", "`fit`", "Gain")]
    for base in ("cora", "citeseer"):
        plain, ours = (np.array(scores(base, loop)) for loop in (fit_plainly, fit))
        rows.append((f"{base}, r = 0.9", interval(plain), interval(ours), interval(ours - plain, "+")))
    publish("results.md", "own-loop", markdown(rows), bench.write)


if __name__ == "__main__":
    main(__doc__, {"loops": loops}, ["loops"])
