"""What is left out of a prediction, to see how far it moves."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.columns import Columns
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import Rows, dense


@dataclass
class Omission:
    """A feature that is left out reads as 0 after scaling: training's mean, or no category or word."""

    features: np.ndarray = field(default_factory=lambda: np.arange(0))  # positions in the schema
    columns: frozenset[str] = frozenset()  # their names, by which a network on linked tables finds them
    is_redrawn: bool = False  # in the place of 0, each node gets values drawn as training's were spread
    everywhere: bool = False  # or only in the first node
    neighbour: object = None  # of the first node, as `Occlusion.neighbours` gives it
    all_edges: bool = False


def redrawn(x: Rows, inputs: np.ndarray, columns: Columns, rows: np.ndarray) -> Tensor:
    """`rows` key the draws, so that a node reads the same values whenever it is asked for."""
    x = dense(x).clone()
    mean, deviation = (np.array(each)[inputs] for each in (columns.scaling.mean, columns.scaling.deviation))
    chance = stream("redrawn").random((1009, len(inputs)))[rows % 1009]
    is_flag = columns.features.of_kind("flag", "word")[columns.inputs][inputs]
    values = np.where(is_flag, chance < mean, mean + deviation * 12**0.5 * (chance - 0.5))
    x[:, inputs] = torch.from_numpy(values).to(x)
    return x
