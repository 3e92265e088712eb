"""A user's PyG convolution as a backbone, and a probe of what that convolution can be trusted with."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from inl_scale.errors import InputError
from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.module_probe import has_exact_second_derivative
from inl_scale.ops.affine import Affine, Fold
from inl_scale.ops.block import Block
from inl_scale.ops.rows import Rows

MakeLayer = Callable[[int, int], nn.Module]
_PROBED_WIDTH = 48  # most numbers of heads and towers divide it
_PROBED_NODES = 12
_PROBED_TARGETS = 3


def _takes_weights(layer: nn.Module) -> bool:
    return "edge_weight" in inspect.signature(layer.forward).parameters


def _call(layer: nn.Module, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
    if _takes_weights(layer):
        return layer(x, edge_index, edge_weight=weight)
    return layer(x, edge_index[:, weight > 0])  # an edge that an editor removed is gone


class PygLayers(Backbone):
    """h <- relu(x W + b), and then h <- h + relu(conv(h)) for each layer."""

    make_layer: ClassVar[staticmethod]
    sums_weights = False  # so that a sampled edge can stand for several

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entry = Affine(shape.features, shape.hidden)
        self.convolutions = nn.ModuleList(self.make_layer(shape.hidden, shape.hidden) for _ in range(shape.layers))

    def start(self, x: Rows, fold: Fold) -> State:
        return (self.activate(self.entry(x, fold)),)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        (h,) = state
        if block.own_rows is not None:
            block, sources = block.compacted()
            h = h.index_select(0, sources)
        edge_index = torch.stack([block.pattern.col, block.pattern.row])
        weight = block.weight if self.sums_weights else block.unscaled_weight()
        padded = nn.functional.pad(h, (0, 0, 0, 1))  # not every layer takes an idle worker's empty batch
        gathered = _call(self.convolutions[layer], padded, edge_index, weight)[: block.num_targets]
        return (block.own(h) + self.activate(gathered.clone()),)


@dataclass
class _Probe:
    """One layer in float64, on a small random graph."""

    layer: nn.Module
    x: Tensor
    edge_index: Tensor
    weight: Tensor

    @classmethod
    def of(cls, layer: nn.Module) -> _Probe:
        linked = (torch.rand(_PROBED_NODES, _PROBED_NODES) < 0.4).fill_diagonal_(False)
        edge_index = linked.nonzero().T.flip(0)
        x = torch.randn(_PROBED_NODES, _PROBED_WIDTH, dtype=torch.float64)
        return cls(layer.double().eval(), x, edge_index, 0.5 + torch.rand(edge_index.shape[1], dtype=torch.float64))

    def output(self) -> Tensor:
        return _call(self.layer, self.x, self.edge_index, self.weight)

    def is_local(self) -> bool:
        """Whether a node's output depends only on the edges into it, which are all that a block holds."""
        into_targets = self.edge_index[1] < _PROBED_TARGETS
        part = _call(self.layer, self.x, self.edge_index[:, into_targets], self.weight[into_targets])
        return torch.allclose(part[:_PROBED_TARGETS], self.output()[:_PROBED_TARGETS])

    def is_unchanged_by_doubling(self, weight_factor: float) -> bool:
        """With each edge twice. A self-loop's share would change, so the nodes' own features are removed."""
        x = self.x.clone()
        x[:_PROBED_TARGETS] = 0
        once = _call(self.layer, x, self.edge_index, self.weight)
        twice = _call(self.layer, x, self.edge_index.repeat(1, 2), weight_factor * self.weight.repeat(2))
        return bool((twice - once)[:_PROBED_TARGETS].norm() < 0.2 * once[:_PROBED_TARGETS].norm())

    def has_exact_second_derivatives(self) -> bool:
        x, weight = (each.clone().requires_grad_() for each in (self.x, self.weight))
        return has_exact_second_derivative(lambda: _call(self.layer, x, self.edge_index, weight), [x, weight])


def _probed(name: str, make_layer: MakeLayer) -> _Probe:
    try:
        probe = _Probe.of(make_layer(_PROBED_WIDTH, _PROBED_WIDTH))
        output = probe.output()
    except (TypeError, AttributeError, AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot register '{name}' ({error}): give a function from (inputs, outputs) to a layer that is called "
            "on x and edge_index, such as lambda inputs, outputs: GATv2Conv(inputs, outputs // 4, heads=4)"
        ) from None
    if output.shape != probe.x.shape:
        raise InputError(
            f"'{name}' gives {output.shape[-1]} outputs where {_PROBED_WIDTH} are asked for: "
            "divide its outputs by its heads, or pass concat=False"
        )
    has_batch_norm = any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in probe.layer.modules())
    if has_batch_norm or not probe.is_local():
        raise InputError(
            f"'{name}' reads more than a node's own neighbours, such as their degrees, further hops or a batch's mean, "
            "so sampling would change its result: turn that off (normalize=False), or pass a whole network as model="
        )
    return probe


@torch.enable_grad()
def backbone_of(name: str, make_layer: MakeLayer) -> type[Backbone]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        probe = _probed(name, make_layer)
        takes_weights = _takes_weights(probe.layer)
        averages = probe.is_unchanged_by_doubling(weight_factor=1)
        sums_weights = takes_weights and not averages and probe.is_unchanged_by_doubling(weight_factor=0.5)
        attributes = {
            "make_layer": staticmethod(make_layer),
            "reads_edge_weights": takes_weights,
            "sums_weights": sums_weights,
            "counts_neighbours": not averages and not sums_weights,
            "twice_differentiable": probe.has_exact_second_derivatives(),
        }
    return type(PygLayers.__name__, (PygLayers,), attributes)
