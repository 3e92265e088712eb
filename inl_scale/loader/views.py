"""A store's view as a loader's source: for the trainer, and for a user's own loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import SamplerOutput

from inl_scale.config.schema import SchemaSettings
from inl_scale.graph.manifest import TRAIN
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import is_store
from inl_scale.graph.view import CPU, View
from inl_scale.loader.extensions import ExtensionSampler
from inl_scale.loader.padded import sample_padded
from inl_scale.loader.plan import MicroBatch, Step
from inl_scale.loader.samplers import CompiledSampler, DeviceSampler
from inl_scale.loader.sources import Sample, Source, edge_index_of, sampled_by
from inl_scale.ops import sparse
from inl_scale.ops.blocks import Blocks, NodeRows
from inl_scale.ops.memory import shared_tensor
from inl_scale.ops.sparse import dense, sent
from inl_scale.utils import applications
from inl_scale.utils.errors import InputError


class ViewSource(Source):
    """A source whose batches carry their `blocks` on `device`. Their `x` may be sparse rows."""

    graph: View

    def __init__(
        self, view: View, device: torch.device = CPU, sampler: str = "compiled", by_layer: bool = False
    ) -> None:
        self.graph = view
        self.data = Data(num_nodes=view.num_nodes)
        self.device = device
        self.sampler_name = sampler
        self.by_layer = by_layer
        self.with_edge_attr = False
        self.summary: Tensor | None = None  # of every node, for the edge mask
        self.labels: NodeRows | None = None  # what the model derives from labels, for each seed
        self.padded_fanout: tuple[int, ...] = ()
        # The extensions seed the global generator, which dropout uses too, so they stay on the caller's thread.
        self.is_thread_safe = sampler == "compiled" and view.device.type == "cpu"
        is_far = view.device != device or view.reader.sharded is not None or view.reader.is_paged
        self.waits = is_far and sampler == "compiled"
        self.window_rows = view.reader.window_rows

    def hold(self, is_wanted: np.ndarray | None) -> None:
        self.graph.reader.hold(is_wanted)

    @property
    def has_fixed_shapes(self) -> bool:  # type: ignore[override]
        return bool(self.padded_fanout)

    def sampler(self, num_neighbors: Sequence[int]) -> Sample:
        if self.sampler_name != "compiled":
            return partial(sampled_by, ExtensionSampler(self.sampler_name, self.graph, num_neighbors))
        kind = CompiledSampler if sparse.uses_kernels(self.graph.indices) else DeviceSampler
        return partial(sampled_by, kind(self.graph, num_neighbors, self.by_layer))

    def weights(self, entries: Tensor) -> Tensor:
        return self.graph.weights(entries)

    def batch(self, out: SamplerOutput) -> Data:
        view = self.graph
        return Data(
            x=view.features(out.node),
            edge_index=edge_index_of(out),
            edge_attr=view.edge_attr(out.edge) if self.with_edge_attr else None,
            edge_weight=view.weights(out.edge) if view.weighted else None,
            n_id=out.node,
            e_id=out.edge,
        )

    def blocks(self, batch: Data, nodes: Tensor) -> Any:
        view = self.graph
        inner = nodes[: len(nodes) - batch.num_sampled_nodes[-1]]
        degree = view.degree.index_select(0, inner).to(view.dtype)
        blocks = Blocks.of(batch, nodes, batch.x, degree, view.weighted_degree_of(nodes), batch.edge_weight)
        blocks.edge_attr = batch.edge_attr
        if self.summary is not None:
            blocks.summary = self.summary.index_select(0, nodes)
        if self.labels is not None:
            blocks.labels = self.labels[nodes[: batch.batch_size]]
        blocks = blocks.to(self.device)
        return blocks if sparse.uses_kernels(blocks.n_id) else blocks.compressed()

    def stacked(self, share: list[MicroBatch], step: Step) -> Data:
        """Return one batch whose tensors have a row for each micro-batch."""
        tensors = sample_padded(self.graph, share, step, self.padded_fanout)
        nodes, entries = tensors.pop("nodes"), tensors.pop("entries")
        tensors["seeds"] = nodes[:, : tensors["is_seed"].shape[1]].contiguous()
        if self.summary is not None:
            tensors["summary"] = self.summary[nodes]
        if self.labels is not None:  # only training nodes have theirs
            tensors["labels"] = self.labels[tensors["seeds"]].where(tensors["is_seed"][..., None], 0)
        if self.with_edge_attr:
            tensors["edge_attr"] = self.graph.edge_attr(entries.flatten()).unflatten(0, entries.shape)
        return Data(**{name: sent(each, self.device) for name, each in tensors.items()})


class SplitSource(ViewSource):
    """The graph that one split may see, scaled as training's nodes are. Labels outside the split read as missing."""

    def __init__(self, path: str | PathLike[str], split: Any) -> None:

        is_stored = is_store(Path(path))
        with (
            nullcontext(Store(Path(path))) if is_stored else applications.load(applications.DATA_READER)(path) as store
        ):
            self.store = store
        if store.extension:
            raise InputError(
                f"{store.name} holds several tables, and the loader reads one graph: use `inl_scale.train`"
            )
        if not isinstance(split, str) or split not in store.manifest.splits:
            raise InputError(f"input_nodes must name a split of {store.name}: {', '.join(store.manifest.splits)}")
        self.split = split
        self.seeds = torch.from_numpy(store.labelled(split) if split == TRAIN else store.members(split))
        schema = fit_schema(store, SchemaSettings(), as_given=True)
        super().__init__(View(store, schema, store.tier_of(split), torch.float32))
        self.with_edge_attr = schema.edges is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling a mapped array would copy it."""
        return SplitSource, (self.store.path, self.split)

    def known_environments(self) -> Tensor | None:
        return None if self.store.domains is None else shared_tensor(self.store.domains)

    def labels_of(self, nodes: Tensor) -> Tensor:
        y = self.store.labels[nodes.numpy()]
        is_number = y.dtype.kind == "f"
        y[~self.store.are_in(self.split, nodes.numpy())] = np.nan if is_number else -1
        return torch.from_numpy(y.astype(np.float32 if is_number else np.int64))

    def batch(self, out: SamplerOutput) -> Data:
        """`n_id` gives each node's row in the user's own table."""
        nodes = out.node.numpy()
        batch = super().batch(out)
        batch.x = dense(batch.x)
        batch.y = self.labels_of(out.node)
        batch.n_id = torch.from_numpy(self.store.table_rows[nodes]).long()
        if self.store.domains is not None:
            batch.env = torch.from_numpy(self.store.domains[nodes]).long()
        return batch
