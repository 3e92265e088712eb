"""A user's own backbone, objective and source of environments; and a backbone that fails on one worker."""

import torch
import torch.distributed

import inl_scale


class Smoother(inl_scale.Backbone):
    def __init__(self, shape):
        super().__init__(shape)
        self.weight = torch.nn.Parameter(0.3 * torch.randn(shape.features, shape.hidden))

    def start(self, x, fold):
        return (x @ fold(self.weight),)

    def step(self, layer, block, state, fold):
        h = block.own(state[0]) + block.mean(state[0])
        return (torch.nn.functional.dropout(h.tanh(), 0.1, self.training),)


class WorstRisk(inl_scale.Objective):
    def forward(self, means, present):
        return means[:, 0].max(), means[:, 0].max() - means[:, 0].mean()


class ByDegree(inl_scale.EnvironmentSource):
    def refresh(self, model, epoch):
        degree = self.context.view.degree[self.context.nodes]
        self.table.copy_(degree > degree.median())
        return {"median_degree": float(degree.median())}


class Faulty(Smoother):
    def start(self, x, fold):
        if torch.distributed.get_rank() == 1:
            raise ZeroDivisionError("only on the second worker")
        return super().start(x, fold)


inl_scale.register("smoother", Smoother)
inl_scale.register("faulty", Faulty)
inl_scale.register("worst-risk", WorstRisk)
inl_scale.register("by-degree", ByDegree)
