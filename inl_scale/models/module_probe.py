"""Trying a user's network on a small graph, to find before training what would otherwise be silently wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.invariance.messages import are_in_order, layer_name, message_layers, refuse_cached_layers, why_unmaskable
from inl_scale.models.backbone import Shape
from inl_scale.models.module_calls import Graph, build, call, random_graph
from inl_scale.models.reach import ReceptiveField, measure_reach
from inl_scale.models.trimming import FAILURES, Trimming, probe_trimming
from inl_scale.utils.errors import InputError

_NODES = 12
_TARGETS = 3


def has_exact_second_derivative(function: Callable[[], Tensor], inputs: list[Tensor]) -> bool:
    """A Hessian-vector product against finite differences of the gradient. `gradgradcheck` misses such faults."""
    directions = [torch.randn_like(each) for each in inputs]

    def gradient(step: float) -> Tensor:
        for each, direction in zip(inputs, directions):
            each.data.add_(direction, alpha=step)
        with torch.random.fork_rng(devices=[]):  # the same dropout each time
            parts = torch.autograd.grad(function().sin().sum(), inputs, create_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    try:
        along = gradient(0.0) @ torch.cat([each.flatten() for each in directions])
        exact = torch.cat([each.flatten() for each in torch.autograd.grad(along, inputs, materialize_grads=True)])
    except FAILURES:
        return False
    if exact.dtype != torch.float64:  # finite differences would show only rounding
        return True
    estimate = (gradient(1e-8) - gradient(-2e-8)) / 2e-8
    return bool((exact - estimate).norm() <= 1e-3 * estimate.norm() + 1e-6)


@dataclass
class Probe:
    """Trials of a user's module on a small graph. Findings name layers as 'convs.0 (SAGEConv)'."""

    module: nn.Module
    shape: Shape
    graph: Graph
    reach: ReceptiveField = ReceptiveField(None, False)
    trimming: Trimming = field(default_factory=lambda: Trimming(0, "it was not probed"))

    def name_of(self, layer: nn.Module) -> str:
        path = next(name for name, each in self.module.named_modules() if each is layer)
        return layer_name(path, layer)

    @contextmanager
    def _recorded(self) -> Iterator[tuple[list[nn.Module], list[tuple[nn.Module, Any, Any]]]]:
        """The layers that are running, and the calls that have ended."""
        running: list[nn.Module] = []
        ended: list[tuple[nn.Module, Any, Any]] = []

        def end(layer: nn.Module, arguments: Any, keywords: Any, _: Any) -> None:
            ended.append((running.pop(), arguments, keywords))

        with ExitStack() as hooks:
            for layer in self.module.modules():
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: running.append(layer)))
                hooks.enter_context(layer.register_forward_hook(end, with_kwargs=True))
            yield running, ended

    def check_runs(self) -> None:
        refuse_cached_layers(self.module)
        for layer in self.module.modules():
            if isinstance(layer, nn.SyncBatchNorm):
                raise InputError(f"{self.name_of(layer)} would wait for idle workers: use BatchNorm, which is merged")
        shape = self.shape
        with self._recorded() as (running, _):
            try:
                output = call(self.module, self.graph, shape)
            except FAILURES as error:
                raise InputError(
                    f"--model fails in {self.name_of(running[-1] if running else self.module)} "
                    f"({type(error).__name__}: {error}): it is called as module(x, edge_index), with edge_attr and "
                    f"edge_weight if it names them, on {shape.features} node and {shape.edge_features} edge features"
                ) from None
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if found != (_NODES, shape.outputs):
            raise InputError(f"--model returns {found} for {_NODES} nodes: return {shape.outputs} logits for each node")

    def measure_reach(self) -> None:
        make_graph = partial(random_graph, shape=self.shape, dtype=self.graph.x.dtype)
        self.reach = measure_reach(partial(call, self.module.eval(), shape=self.shape), make_graph)

        def run(edge_index: Tensor, nodes: int) -> Tensor:
            with torch.random.fork_rng(devices=[]):  # the same features in each call
                return call(self.module, make_graph(edge_index, nodes), self.shape)

        self.trimming = probe_trimming(self.module, run, torch.device("cpu"))
        self.module.train()

    @property
    def why_untrimmed_in_training(self) -> str | None:
        if any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in self.module.modules()):
            return self.trimming.fault or "its batch normalisation would see fewer rows"
        return self.trimming.fault

    @torch.no_grad()
    def last_layer(self) -> tuple[str, int] | None:
        """The path of the last layer that has weights and reads a row for each node; and the width of those rows."""
        with self._recorded() as (_, ended):
            call(self.module.eval(), self.graph, self.shape)
        self.module.train()
        paths = {layer: path for path, layer in self.module.named_modules()}
        convolutions = set(message_layers(self.module).values())
        inside = {part for layer in convolutions for part in layer.modules() if part is not layer}
        for layer, arguments, _ in reversed(ended):
            weights = layer.parameters(recurse=layer in convolutions)
            x = arguments[0] if arguments else None
            reads_nodes = isinstance(x, Tensor) and x.ndim == 2 and len(x) == _NODES and x.is_floating_point()
            if reads_nodes and layer not in inside and any(each.ndim > 1 for each in weights):
                return paths[layer], arguments[0].shape[1]
        return None

    def why_unmaskable(self) -> str | None:
        """The trainer's masks go by an edge's position, so every layer must keep the order of the edges."""
        run = partial(call, self.module, self.graph._replace(x=self.graph.x.clone().requires_grad_()), self.shape)
        return why_unmaskable(self.module, run, partial(are_in_order, given=self.graph.edge_index))

    def layer_with_false_second_derivative(self, masked: bool = False, by_weights: bool = False) -> str | None:
        """The innermost one, or the module itself if the fault is in its own `forward`."""
        graph = self.graph._replace(x=self.graph.x.clone().requires_grad_())
        graph = graph._replace(mask=graph.edge_weight.clone().requires_grad_()) if masked else graph
        graph = graph._replace(edge_weight=graph.edge_weight.clone().requires_grad_(by_weights))
        inputs = [each for each in (*graph, *self.module.parameters()) if each is not None and each.requires_grad]
        if has_exact_second_derivative(partial(call, self.module, graph, self.shape), inputs):
            return None
        with self._recorded() as (_, ended):
            call(self.module, graph, self.shape)
        for layer, arguments, keywords in ended:
            own = [each.detach().clone().requires_grad_() if _is_learned(each) else each for each in arguments]
            inputs = list(filter(_is_learned, (*own, *layer.parameters())))
            if inputs and not has_exact_second_derivative(partial(layer, *own, **keywords), inputs):
                return self.name_of(layer)
        return self.name_of(self.module)

    @torch.no_grad()
    def counts_neighbours(self) -> bool:
        """Return whether its outputs grow with the number of edges, as a sum's do."""
        edges = torch.arange(self.graph.edge_index.shape[1])
        few, many = (call(self.module.eval(), self.graph.with_edges(edges.repeat(n)), self.shape) for n in (8, 32))
        self.module.train()
        return bool((many - few).norm() > 0.5 * few.norm())

    @torch.no_grad()
    def is_unchanged_by_doubling(self, weight_factor: float) -> bool:
        """Return whether one layer ignores doubled edges.

        The targets lose their features, or a self-loop would show.
        """
        x = self.graph.x.clone()
        x[:_TARGETS] = 0
        graph = self.graph._replace(x=x)
        doubled = graph.with_edges(torch.arange(graph.edge_index.shape[1]).repeat(2))
        doubled = doubled._replace(edge_weight=weight_factor * doubled.edge_weight)
        once, twice = (call(self.module.eval(), each, self.shape)[:_TARGETS] for each in (graph, doubled))
        self.module.train()
        return bool((twice - once).norm() < 0.2 * once.norm())

    def reads_only_incoming_edges(self) -> bool:
        """Return whether a node's output depends only on the edges into it and on their ends' features."""
        if self.reach != ReceptiveField(1, False):
            return False
        return not any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in self.module.modules())


def _is_learned(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


@lru_cache(maxsize=4)
def probe(model: Callable[..., Any], shape: Shape) -> Probe:
    """Probe a module, in float64 if it allows that. Its weights are perturbed, since zeros would hide a fault."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        edge_index = (torch.rand(_NODES, _NODES) < 0.4).fill_diagonal_(False).nonzero().T
        edge_index = edge_index[:, torch.randperm(edge_index.shape[1])]
        module = build(model, shape).cpu()
        for each in module.parameters():
            each.data.add_(0.05 * torch.randn_like(each))
        found = Probe(module.float(), shape, random_graph(edge_index, _NODES, shape, torch.float32))
        try:
            precise = Probe(module.double(), shape, random_graph(edge_index, _NODES, shape, torch.float64))
            precise.check_runs()
            found = precise
        except InputError:
            module.float()
            found.check_runs()
        found.measure_reach()
    return found
