"""The same SAGE model and INL step in careful PyG: stock layers, trimmed, with a batch for each environment.

It takes every saving that stock PyG allows: each environment's gradient passes over its own batch alone,
each layer runs only on the nodes that the next reads,
narrow features are gathered before they are projected, wide sparse ones are projected first by a
sparse product, and the mask network reads the same precomputed summaries. A test checks that its
gradient equals ours.
"""

import copy

import torch
from torch.nn import functional
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import scatter

from inl_scale.ops.sparse import SparseRows


class PygPeer(torch.nn.Module):
    def __init__(self, trainer):
        super().__init__()
        self.weights = copy.deepcopy(trainer.model)  # only its parameters are used
        self.config = trainer.context.config
        self.node_loss = trainer.context.node_loss
        self.gather = SimpleConv(aggr="sum")
        self.optimizer = torch.optim.Adam(self.parameters(), self.config.lr, fused=True)

    def inputs(self, batch):
        """What PyG's loader would deliver. It is not timed."""
        x = batch.x
        if isinstance(x, SparseRows):
            entries = torch.stack([x.pattern.row, x.pattern.col])
            x = torch.sparse_coo_tensor(entries, x.values, x.pattern.shape, check_invariants=False).to_sparse_csr()
        return batch, x, torch.stack([batch.source, batch.target])

    def activate(self, h):
        return functional.dropout(h.relu_(), self.config.dropout, self.training)

    def forward(self, batch, x, edge_index):
        model = self.weights
        weight = batch.weight
        if model.edge_mask is not None:
            z = model.edge_mask.output((batch.summary @ model.edge_mask.network.weight).relu_())
            weight = weight * (z.index_select(0, edge_index[0]) * z.index_select(0, edge_index[1])).sum(1).sigmoid()
        h = x
        sage = model.backbone
        for layer, (own, near, bias) in enumerate(zip(sage.own, sage.near, sage.bias)):
            hops = len(sage.own) - 1 - layer
            count = batch.nodes_within[hops]
            edges = batch.edges_within[hops]
            if layer == 0 and model.feature_mask is not None:
                own, near = (model.feature_mask.logits.sigmoid()[:, None] * each for each in (own, near))
            trimmed = edge_index[:, :edges]
            trimmed_weight = weight[:edges]
            degree = scatter(trimmed_weight, trimmed[1], dim_size=count).clamp(min=1)[:, None]
            if h.layout == torch.sparse_csr:
                mine, theirs = torch.sparse.mm(h, torch.cat([own, near], 1)).chunk(2, dim=1)
                h = mine[:count] + self.gather((theirs, None), trimmed, trimmed_weight, (len(h), count)) / degree + bias
            else:
                mean = self.gather((h, None), trimmed, trimmed_weight, (len(h), count)) / degree
                h = torch.addmm(bias, torch.cat([h[:count], mean], 1), torch.cat([own, near]))
            h = self.activate(h)
        h = self.activate(torch.addmm(model.head_hidden.bias, h, model.head_hidden.weight))
        return torch.addmm(model.head_output.bias, h, model.head_output.weight)

    def backward(self, batches):
        """Eq. 8's gradient from a batch for each environment, or ERM's from one batch."""
        self.optimizer.zero_grad()
        risks = [self.node_loss(self(*inputs), inputs[0]).mean() for inputs in batches]
        if len(risks) == 1:
            risks[0].backward()
            return
        parameters = list(self.parameters())
        gradients = torch.stack(
            [
                torch.cat([g.flatten() for g in torch.autograd.grad(risk, parameters, create_graph=True)])
                for risk in risks
            ]
        )
        (torch.stack(risks).mean() + self.config.penalty * gradients.var(dim=0, correction=0).sum()).backward()

    def step(self, batches):
        self.backward(batches)
        self.optimizer.step()
