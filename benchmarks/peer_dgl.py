"""DGL with GraphBolt: the faster of its uniform and LABOR samplers, and its stock SAGEConv."""

from functools import partial

import dgl
import torch
from dgl import graphbolt
from torch import nn

from benchmarks.peer_common import CHUNK, read_job, report


def block_of(indptr, sources, columns):
    edges = ("csc", (indptr, sources, sources.new_empty(0)))
    return dgl.create_block(edges, num_src_nodes=columns, num_dst_nodes=len(indptr) - 1)


class Convolution(nn.Module):
    def __init__(self, job, inputs, outputs):
        super().__init__()
        self.job = job
        self.outputs = outputs
        self.layer = dgl.nn.SAGEConv(inputs, outputs, "mean")

    def forward(self, h, block):
        return self.layer(block, h)

    def on_every_node(self, h):
        out = h.new_empty(len(h), self.outputs)
        for start in range(0, len(h), CHUNK):
            indptr = self.job.indptr[start : start + CHUNK + 1]
            block = block_of(indptr - indptr[0], self.job.indices[indptr[0] : indptr[-1]], len(h))
            out[start : start + CHUNK] = self.layer(block, (h, h[start : start + CHUNK])).relu_()
        return out


def sample(job, draw, seeds):
    nodes, blocks = seeds.int(), []
    for fanout in job.fanout:
        drawn = draw(nodes, torch.tensor([fanout])).sampled_csc
        nodes, compact = graphbolt.unique_and_compact_csc_formats(drawn, nodes)
        blocks.insert(0, block_of(compact.indptr.int(), compact.indices, len(nodes)))
    return nodes, blocks


if __name__ == "__main__":
    job = read_job()
    job.indptr, job.indices = job.indptr.int(), job.indices.int()
    graph = graphbolt.fused_csc_sampling_graph(job.training_indptr.int(), job.training_indices.int())
    samplers = [partial(sample, job, draw) for draw in (graph.sample_neighbors, graph.sample_layer_neighbors)]
    report(job, partial(Convolution, job), samplers)
