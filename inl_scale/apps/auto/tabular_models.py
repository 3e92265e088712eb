"""What `linear` and `trees` share: a node's features, beside their means one and two hops away."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize as unit_length

from inl_scale.graph.known_labels import HOPS, KnownLabels, label_width
from inl_scale.graph.node_tables import full_block, map_nodes, neighbour_means
from inl_scale.graph.schema import Schema
from inl_scale.graph.view import View
from inl_scale.models.gcn import propagate
from inl_scale.models.model import Record, subgraph_radius
from inl_scale.models.query import Query
from inl_scale.ops.blocks import NodeRows
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import some_of
from inl_scale.ops.sparse import Rows, SparseRows, as_matrix, dense

WIDEST = 128  # inputs that are summarised as they are
COMPONENTS = 64  # that stand for any others
_FITTED_NODES = 20_000


def lightgbm_threads() -> int:
    """On macOS, LightGBM and torch each load an OpenMP runtime, and the two crash once LightGBM starts threads."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def booster_from(text: str) -> Any:
    import lightgbm  # slow to import

    # Reading a model takes no setting, and uses as many threads as LightGBM's last call did.
    lightgbm.Dataset(np.zeros((2, 1)), params={"num_threads": lightgbm_threads(), "verbosity": -1}).construct()
    return lightgbm.Booster(model_str=text)


def hops_of(schema: Schema) -> int:
    """The features of linked tables' task rows are summaries already."""
    return 0 if schema.extension else 2


@dataclass
class Narrower:
    """Wide inputs, such as words, are weighted by their rarity, scaled to length 1 and projected (LSA)."""

    kept: Tensor  # the inputs that pass as they are
    rarity: Tensor  # [inputs]: 0 for those
    components: Tensor  # [inputs, a few]

    @classmethod
    def fit(cls, view: View, count: int = COMPONENTS) -> Narrower:
        schema = view.schema
        if schema.width <= WIDEST or schema.extension:
            zeros = torch.zeros(schema.width, dtype=view.dtype)
            return cls(torch.arange(schema.width), zeros, zeros.new_zeros(schema.width, 0))
        from scipy.sparse import csr_matrix
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        nodes = some_of(view.num_nodes, _FITTED_NODES)
        x = csr_matrix(as_matrix(view.features(torch.as_tensor(nodes, device=view.device))))
        numbers = np.flatnonzero(schema.features.of_kind("number")[schema.inputs])
        kept = numbers[-WIDEST:] if len(numbers) < schema.width else numbers[:0]
        rarity = 1 + np.log((1 + len(nodes)) / (1 + np.bincount(x.indices, minlength=schema.width)))
        rarity[kept] = 0
        weighted = normalize(x.multiply(rarity)).astype(np.float32)
        _, _, components = randomized_svd(weighted, min(count, len(nodes)), n_iter=4, random_state=0)
        return cls(torch.from_numpy(kept), *(torch.from_numpy(each).to(view.dtype) for each in (rarity, components.T)))

    @property
    def is_wide(self) -> bool:
        return self.components.shape[1] > 0

    def unit_rows(self, x: Rows) -> Rows:
        """The wide inputs, before they are projected."""
        if isinstance(x, Tensor):
            return unit_length(x * self.rarity.to(x))
        values = x.values * self.rarity.to(x.values)[x.pattern.col]
        lengths = values.new_zeros(len(x)).index_add_(0, x.pattern.row, values.square()).sqrt()
        return SparseRows(x.pattern, values / lengths.clamp(min=1e-12)[x.pattern.row])

    def wide_part(self, view: View, nodes: Tensor) -> Rows | None:
        return self.unit_rows(view.features(nodes)) if self.is_wide else None

    def __call__(self, x: Rows) -> Tensor:
        if not self.is_wide:
            return dense(x)
        like = x if isinstance(x, Tensor) else x.values
        picker = like.new_zeros(len(self.rarity), len(self.kept))
        picker[self.kept, torch.arange(len(self.kept))] = 1
        return torch.cat([x @ picker, self.unit_rows(x) @ self.components.to(like)], dim=1)


@dataclass
class Examples:
    """Some nodes, as a model of summaries reads them."""

    summaries: Tensor
    wide: Rows | None


class Summaries:
    """Of every node of one view."""

    def __init__(self, view: View, model: TabularModel, labels: NodeRows | None, group: Group) -> None:
        self.view = view
        self.narrower = narrower = model.narrower
        (own,) = map_nodes(view, view.all_nodes(), lambda chunk: (narrower(view.features(chunk)),), group)
        self.tables: list[Tensor | NodeRows] = [*model.tables(view, own, group)]
        if labels is not None:
            self.tables.append(labels)

    def rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([table[nodes] for table in self.tables], dim=1)

    def of(self, nodes: Tensor) -> Examples:
        return Examples(self.rows(nodes), self.narrower.wide_part(self.view, nodes))


@dataclass
class TabularModel:
    """`fitted` holds the tensors of the subclass."""

    kind: ClassVar[str]
    components: ClassVar[int] = COMPONENTS
    reads_degrees: ClassVar[bool] = False
    network: ClassVar[None] = None
    row_width: ClassVar[int] = WIDEST

    schema: Schema
    narrower: Narrower
    reads_labels: bool
    fitted: dict[str, Tensor]

    def outputs(self, examples: Examples) -> Tensor:
        raise NotImplementedError

    def predict(self, view: View, nodes: Tensor, query: Query) -> tuple[Tensor, ...]:
        """A row for each of `nodes`, in a table of predictions."""
        summaries = Summaries(view, self, query.labels, query.group)

        def predictions(chunk: Tensor) -> tuple[Tensor]:
            return (self.schema.task.predictions(self.outputs(summaries.of(chunk))),)

        return map_nodes(view, nodes, predictions, query.group, compact=True)

    def takes_whole_view(self, view: View) -> bool:
        return False

    def fanout_on(self, view: View, asked: tuple[int, ...]) -> tuple[int, ...]:
        return asked

    @property
    def description(self) -> str:
        return f"{self.kind} on neighbourhood aggregates"

    def tables(self, view: View, own: Tensor, group: Group) -> list[Tensor]:
        tables = [own]
        for _ in range(self.hops):
            tables.append(neighbour_means(view, tables[-1], group))
        return tables

    @property
    def dtype(self) -> torch.dtype:
        return self.narrower.rarity.dtype

    @property
    def hops(self) -> int:
        return hops_of(self.schema)

    @property
    def width(self) -> int:
        """Of its summaries."""
        own = len(self.narrower.kept) + self.narrower.components.shape[1]
        return (1 + self.hops) * own + (label_width(self.schema.task) if self.reads_labels else 0)

    def with_fitted(self, **tensors: Tensor) -> Self:
        return replace(self, fitted=tensors)

    @property
    def hops_needed(self) -> int | None:
        return subgraph_radius(self.schema, self.hops, self.reads_degrees, self.label_hops)

    @property
    def label_hops(self) -> int:
        return HOPS[-1] * self.reads_labels

    def label_inputs(self, view: View, nodes: Tensor, known: KnownLabels | None, group: Group) -> NodeRows | None:
        return NodeRows(nodes, known.inputs(view, nodes, group)) if known and self.reads_labels else None

    def rows(self, evaluator: Any, split: str | None, nodes: np.ndarray, embeddings: bool) -> tuple[Tensor, ...]:
        return evaluator.local_rows(self, split, nodes, embeddings)

    def to_record(self) -> tuple[dict[str, Tensor], Record]:
        record = {"tabular": self.kind, "reads_labels": self.reads_labels, "schema": self.schema.model_dump()}
        return self.fitted | vars(self.narrower), record

    @staticmethod
    def from_record(tensors: dict[str, Tensor], record: Record) -> TabularModel:
        narrower = Narrower(tensors.pop("kept"), tensors.pop("rarity"), tensors.pop("components"))
        kind = TABULAR_MODELS[record["tabular"]]
        return kind(Schema.model_validate(record["schema"]), narrower, record["reads_labels"], tensors)


class Linear(TabularModel):
    kind = "linear"

    def outputs(self, examples: Examples) -> Tensor:
        own = {name: tensor.to(examples.summaries.device) for name, tensor in self.fitted.items()}
        outputs = examples.summaries @ own["weight"] + own["bias"]
        return outputs if examples.wide is None else outputs + examples.wide @ own["wide_weight"]


class Propagated(TabularModel):
    """A linear model of the directions of the features, after personalised PageRank has spread them (APPNP)."""

    kind = "self-training"
    components = 2 * COMPONENTS
    hops = 10
    reads_degrees = True
    restart = 0.1

    @property
    def width(self) -> int:
        return len(self.narrower.kept) + self.narrower.components.shape[1]

    def tables(self, view: View, own: Tensor, group: Group) -> list[Tensor]:
        def spread(h: Tensor, chunk: Tensor) -> tuple[Tensor]:
            return (propagate(full_block(view, chunk), h).lerp(start[chunk], self.restart),)

        h = start = unit_length(own)
        for _ in range(self.hops):
            (h,) = map_nodes(view, view.all_nodes(), partial(spread, h), group)
        return [unit_length(h)]

    def outputs(self, examples: Examples) -> Tensor:
        own = {name: tensor.to(examples.summaries.device) for name, tensor in self.fitted.items()}
        return unit_length(examples.summaries - own["center"]) @ own["weight"] + own["bias"]


class Trees(TabularModel):
    """`text` is LightGBM's own model file."""

    kind = "trees"
    _booster: Any = None

    def outputs(self, examples: Examples) -> Tensor:
        summaries = examples.summaries
        start = self.fitted["bias"].to(summaries)
        if not len(summaries):
            return start.expand(0, -1)
        if self._booster is None:
            self._booster = booster_from(self.fitted["text"].numpy().tobytes().decode())
        steps = self._booster.predict(summaries.cpu().numpy(), raw_score=True, num_threads=lightgbm_threads())
        return start + torch.from_numpy(steps).to(summaries).reshape(len(summaries), -1)


TABULAR_MODELS: dict[str, type[TabularModel]] = {"linear": Linear, "trees": Trees, "self-training": Propagated}
