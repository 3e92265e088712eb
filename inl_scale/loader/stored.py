"""One split of a store, as the public loader reads it."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.sampler import SamplerOutput

from inl_scale.errors import InputError
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.settings import SchemaSettings
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.ops.memory import shared_tensor
from inl_scale.ops.rows import dense


class StoredSplit:
    """The graph that the split may see, scaled as training's nodes are. Labels outside the split read as missing."""

    def __init__(self, path: str | PathLike[str], split: Any) -> None:
        self.store = store = Store(str(path))
        if store.linked:
            raise InputError(f"{store.name} holds linked tables, and the loader reads one graph: use `inl_scale.train`")
        if not isinstance(split, str) or split not in store.manifest.splits:
            raise InputError(f"input_nodes must name a split of {store.name}: {', '.join(store.manifest.splits)}")
        self.split = split
        self.seeds = torch.from_numpy(store.labelled(split) if split == TRAIN else store.members(split))
        schema = fit_schema(store, SchemaSettings(), as_given=True)
        self.view = View(store, schema, store.tier_of(split), torch.float32)
        self.environments = None if store.domains is None else shared_tensor(store.domains)

    def _labels(self, nodes: np.ndarray) -> torch.Tensor:
        y = self.store.labels[nodes]
        is_number = y.dtype.kind == "f"
        y[~self.store.are_in(self.split, nodes)] = np.nan if is_number else -1
        return torch.from_numpy(y.astype(np.float32 if is_number else np.int64))

    def batch(self, out: SamplerOutput) -> Data:
        """`n_id` gives each node's row in the user's own table."""
        view = self.view
        nodes = out.node.numpy()
        return Data(
            x=dense(view.features(out.node)),
            edge_index=torch.stack([out.row, out.col]),
            edge_attr=view.edge_attr(out.edge) if view.schema.edges else None,
            edge_weight=view.weights(out.edge) if view.weighted else None,
            y=self._labels(nodes),
            env=None if self.environments is None else self.environments[out.node].long(),
            n_id=torch.from_numpy(self.store.table_rows[nodes]).long(),
            e_id=out.edge,
            input_id=out.metadata[0],
            batch_size=len(out.metadata[0]),
            num_sampled_nodes=out.num_sampled_nodes,
            num_sampled_edges=out.num_sampled_edges,
        )
