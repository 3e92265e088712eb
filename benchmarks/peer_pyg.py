"""Tuned PyG: pyg-lib's sampler, and stock layers that each compute only the rows that the next one reads."""

from functools import partial
from itertools import accumulate

import pyg_lib
import torch
from torch import nn
from torch_geometric.index import index2ptr, ptr2index
from torch_geometric.nn import MLP, GATConv, GINConv, SAGEConv

from benchmarks.peer_common import CHUNK, read_job, report

LAYERS = {
    "sage": SAGEConv,
    "gin": lambda inputs, outputs: GINConv(MLP([inputs, outputs, outputs], norm=None)),
    "gat": partial(GATConv, add_self_loops=False),
}


def csr(indptr, sources, columns, dtype):
    ones = torch.ones(len(sources), dtype=dtype)
    return torch.sparse_csr_tensor(indptr, sources, ones, (len(indptr) - 1, columns), check_invariants=False)


class Convolution(nn.Module):
    def __init__(self, job, inputs, outputs):
        super().__init__()
        self.job = job
        self.outputs = outputs
        self.layer = LAYERS[job.layer](inputs, outputs)

    def forward(self, h, block, start=0):
        indptr, sources = block
        targets = h[start : start + len(indptr) - 1]
        if self.job.layer == "gat":
            return self.layer((h, targets), torch.stack([sources, ptr2index(indptr)]))
        return self.layer((h, targets), csr(indptr, sources, len(h), h.dtype))

    def on_every_node(self, h):
        out = h.new_empty(len(h), self.outputs)
        for start in range(0, len(h), CHUNK):
            indptr = self.job.indptr[start : start + CHUNK + 1]
            sources = self.job.indices[indptr[0] : indptr[-1]]
            if self.job.layer == "gat":  # it transforms every row that it is given
                nodes, sources = sources.unique(return_inverse=True)
                edge_index = torch.stack([sources, ptr2index(indptr - indptr[0])])
                rows = self.layer((h.index_select(0, nodes), h[start : start + CHUNK]), edge_index)
            else:
                rows = self(h, (indptr - indptr[0], sources), start)
            out[start : start + CHUNK] = rows.relu_()
        return out


def sample(job, seeds):
    found = pyg_lib.sampler.neighbor_sample(job.training_indptr, job.training_indices, seeds, job.fanout)
    targets, sources, nodes, _, nodes_by_hop, edges_by_hop = found
    sizes = zip(accumulate(nodes_by_hop), accumulate(edges_by_hop))
    return nodes, [(index2ptr(targets[:edges], rows), sources[:edges]) for rows, edges in sizes][::-1]


if __name__ == "__main__":
    job = read_job()
    report(job, partial(Convolution, job), [partial(sample, job)])
