"""PyG's optional samplers, pyg-lib and torch-sparse, as back ends of the same loader."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.loader.samplers import SampledGraph
from inl_scale.utils.errors import InputError

_CONDA_NAMES = {"pyg-lib": "pyg-lib", "torch-sparse": "pytorch_sparse"}


def require_extension(name: str) -> None:
    try:
        importlib.import_module(name.replace("-", "_"))
    except (ImportError, OSError):
        raise InputError(
            f"--sampler {name} is not installed, or was built for another torch: install the conda-forge package "
            f"{_CONDA_NAMES[name]} (see launch/environment.yml), or use the default sampler"
        ) from None


class ExtensionSampler:
    """Both want a compact int64 copy of the visible graph, which each worker holds for itself."""

    def __init__(self, name: str, view: View, fanout: Sequence[int]) -> None:

        require_extension(name)
        self.name = name
        self.fanout = list(fanout)
        self.store_indptr = view.indptr
        self.indices = torch.cat([view.incoming(chunk)[1] for chunk in view.chunks(view.all_nodes())])
        self.indptr = torch.nn.functional.pad(view.degree.cumsum(0), (1, 0))

    def draw(self, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The library's own call: nodes, sources, targets and edges."""
        graph = (self.indptr, self.indices, seeds, self.fanout)
        if self.name == "torch-sparse":
            return torch.ops.torch_sparse.neighbor_sample(*graph, False, True)
        source, target, nodes, edges, *_ = importlib.import_module("pyg_lib").sampler.neighbor_sample(*graph, csc=True)
        return nodes, source, target, edges

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        with torch.random.fork_rng(devices=[]):  # both draw from torch's global generator
            torch.default_generator.manual_seed(key)
            nodes, source, target, edges = self.draw(seeds)
        entries = edges + (self.store_indptr[nodes] - self.indptr[nodes])[target]
        nodes_per_hop = [len(seeds)]
        edges_per_hop: list[int] = []
        for _ in self.fanout:
            known = sum(nodes_per_hop)
            done = int(torch.searchsorted(target, known))
            edges_per_hop.append(done - sum(edges_per_hop))
            nodes_per_hop.append(max(0, int(source[:done].max()) + 1 - known) if done else 0)
        return SampledGraph(nodes, source, target, entries, nodes_per_hop, edges_per_hop)
