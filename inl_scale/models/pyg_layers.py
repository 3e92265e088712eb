"""A user's PyG convolution as a backbone. The probe says what that convolution can be trusted with."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.module_probe import Probe, probe
from inl_scale.models.trimming import FAILURES
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold
from inl_scale.ops.sparse import Rows
from inl_scale.utils.errors import InputError

MakeLayer = Callable[[int, int], nn.Module]
# Most numbers of heads and towers divide its width.
_PROBED_SHAPE = Shape(features=48, hidden=48, layers=1, outputs=48, weighted=True)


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


def _probed(name: str, make_layer: MakeLayer) -> Probe:
    try:
        found = probe(lambda inputs, outputs: make_layer(inputs, outputs), _PROBED_SHAPE)
    except (InputError, *FAILURES) as error:
        raise InputError(
            f"cannot register '{name}' ({str(error).replace('--model', 'it')}). Give a function from (inputs, outputs) "
            "to a layer, such as lambda inputs, outputs: GATv2Conv(inputs, outputs // 4, heads=4); with several "
            "heads, divide its outputs by them, or pass concat=False"
        ) from None
    if not found.reads_only_incoming_edges():
        raise InputError(
            f"'{name}' reads more than a node's own neighbours, such as their degrees, further hops or a batch's mean, "
            "so sampling would change its result: turn that off (normalize=False), or pass a whole network as model="
        )
    return found


@torch.enable_grad()
def backbone_of(name: str, make_layer: MakeLayer) -> type[Backbone]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        found = _probed(name, make_layer)
        takes_weights = _takes_weights(found.module)
        averages = found.is_unchanged_by_doubling(weight_factor=1)
        sums_weights = takes_weights and not averages and found.is_unchanged_by_doubling(weight_factor=0.5)
        attributes = {
            "make_layer": staticmethod(make_layer),
            "reads_edge_weights": takes_weights,
            "sums_weights": sums_weights,
            "counts_neighbours": not averages and not sums_weights,
            "twice_differentiable": found.layer_with_false_second_derivative(by_weights=takes_weights) is None,
        }
    return type(PygLayers.__name__, (PygLayers,), attributes)
