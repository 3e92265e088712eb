"""Small graphs held in memory, and several of them joined as the domains of one store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes
from inl_scale.graph.splits import Splits
from inl_scale.ops.sparse import Matrix
from inl_scale.utils.errors import InputError


@dataclass
class Graph:
    x: Matrix
    y: np.ndarray
    edges: np.ndarray  # [2, edges]

    def __len__(self) -> int:
        return len(self.y)

    def adjacency(self) -> sp.csr_matrix:
        """Symmetric, 0 or 1, with no self-loops."""
        source, target = self.edges[:, self.edges[0] != self.edges[1]]
        matrix = sp.csr_matrix((np.ones(len(source), bool), (source, target)), (len(self), len(self)))
        return (matrix + matrix.T).astype(np.float32)


def checked_edges(edges: np.ndarray, count: int, path: Path) -> np.ndarray:
    bad = ((edges < 0) | (edges >= count)).any(axis=0)
    if bad.any():
        ends = " and ".join(map(str, edges[:, bad.argmax()]))
        raise InputError(f"{path} has an edge between {ends}, and there are {count:,} nodes: get the file again")
    return edges


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    return sp.vstack(matrices, format="csr") if sp.issparse(matrices[0]) else np.concatenate(matrices)


def as_domains(graphs: dict[str, Graph], roles: dict[str, str], classes: Sequence[str]) -> tuple[Nodes, list[Edges]]:
    """Each graph is a domain, in the split that `roles` gives it or else a test set of its own."""
    sizes = [len(graph) for graph in graphs.values()]
    domain = np.repeat(np.arange(len(sizes)), sizes)
    splits = np.array([roles.get(name, name) for name in graphs])
    nodes = Nodes(
        ids=np.array([f"{name}:{index}" for name, graph in graphs.items() for index in range(len(graph))]),
        splits=Splits.of({str(split): splits[domain] == split for split in splits}, len(domain)),
        x=stack_rows([graph.x for graph in graphs.values()]),
        y=np.concatenate([graph.y for graph in graphs.values()]),
        classes=classes,
        domain=domain,
        domains=list(graphs),
    )
    return nodes, [Edges(*(graph.edges + first)) for graph, first in zip(graphs.values(), np.cumsum([0, *sizes]))]
