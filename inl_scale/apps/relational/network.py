"""The network for linked tables. Messages pass up each seed's tree, from its furthest rows to its entity.

h = relu(x W_table + ages A_table) + sum over onward routes of m_link * message, and then h <- h + MLP(LayerNorm(h)).
A message is a linear map of the rows' mean and, from children, of their mean weighted by recency and of their counts.
A pair has a tree for each end, whose rows know if the other has them too. One more layer joins the two and its history.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.apps.relational.pairs import pair_width
from inl_scale.apps.relational.stores import linked_schema_of
from inl_scale.apps.relational.temporal import routes_of
from inl_scale.apps.relational.trees import AGE_WIDTH, SHARED_WIDTH, Branch, TreeReader, Trees
from inl_scale.graph.view import View
from inl_scale.invariance.masks import SoftFeatureMask
from inl_scale.loader.plan import cut
from inl_scale.models.backbone import State
from inl_scale.models.predictor import Predictor
from inl_scale.models.query import Query
from inl_scale.ops.layers import Affine, Fold, activate_, glorot, unmasked
from inl_scale.ops.sparse import spmm, widened

SEEDS_AT_ONCE = 512


class _Encoder(nn.Module):
    def __init__(self, features: int, extras: int, hidden: int, masked: bool) -> None:
        super().__init__()
        self.weight = glorot(features, hidden) if features else None
        self.ages = Affine(extras, hidden)
        self.mask = SoftFeatureMask(features) if masked and features else None

    def forward(self, branch: Branch) -> Tensor:
        fold: Fold = self.mask or unmasked
        h = self.ages(branch.ages)
        return h if self.weight is None else h + branch.x @ fold(self.weight)


def pooled(branch: Branch, h: Tensor, from_children: bool) -> Tensor:
    if not from_children:
        return spmm(branch.pattern, branch.weight, h)
    counts = spmm(branch.pattern, branch.weight, torch.cat([branch.ages[:, :2], h.new_ones(len(h), 1)], dim=1))
    mean = spmm(branch.pattern, branch.weight, h) / counts[:, 2:].clamp(min=1)
    recent_mean = spmm(branch.pattern, branch.weight * branch.ages[:, 1], h) / (counts[:, 1:2] + 0.1)
    return torch.cat([mean, recent_mean, counts[:, :2].log1p(), branch.visible[:, None].log1p() / 2], dim=1)


class LinkedPredictor(Predictor):
    """INL's masks weigh each table's columns, and each link in each direction."""

    def _build_body(self) -> None:
        spec = self.architecture
        layout = linked_schema_of(self.schema)
        hidden = spec.hidden
        self.routes = routes_of(layout, spec.layers)
        self.table_names = list(dict.fromkeys(route.table for route in self.routes))
        self.link_kinds = list(dict.fromkeys((route.link, route.to_children) for route in self.routes if route.link))
        widths = [layout.columns[name].width if name in layout.columns else 0 for name in self.table_names]
        extras = [
            AGE_WIDTH * (1 + len(layout.dates.get(name, ()))) + SHARED_WIDTH * bool(layout.target)
            for name in self.table_names
        ]
        self.encoders = nn.ModuleList(
            _Encoder(*sizes, hidden, spec.feature_mask is not None) for sizes in zip(widths, extras)
        )
        self.pair = Affine(3 * hidden + pair_width(layout), hidden) if layout.target else None
        self._build_messages()

    def _build_messages(self) -> None:
        spec = self.architecture
        hidden = spec.hidden
        self.onward = [number for number, route in enumerate(self.routes) if route.link]
        self.messages = nn.ModuleList(
            Affine(2 * hidden + 3 if route.to_children else hidden, hidden) for route in self.routes if route.link
        )
        inner = sorted({route.origin if route.link else number for number, route in enumerate(self.routes)})
        self.norms = nn.ModuleDict({str(number): nn.LayerNorm(hidden) for number in inner})
        self.mixers = nn.ModuleDict({str(number): Affine(hidden, hidden) for number in inner})
        has_link_mask = spec.edge_mask is not None and self.link_kinds
        self.link_logits = nn.Parameter(torch.zeros(len(self.link_kinds))) if has_link_mask else None

    def _build_masks(self) -> None:
        """They are part of its body."""

    @property
    def _needs_hidden_head(self) -> bool:
        return True

    @property
    def user_module(self) -> None:
        return None

    @property
    def reads_edge_attr(self) -> bool:
        return False

    @property
    def description(self) -> str:
        return "a network over the linked tables"

    @property
    def is_a_plain_module(self) -> bool:
        return False

    @property
    def other_columns(self) -> list[str]:
        """Each with the links that lead to it."""
        layout = linked_schema_of(self.schema)
        names = []
        for route in self.routes:
            columns = layout.columns[route.table].features.columns if route.table in layout.columns else []
            names += [f"{route.path}.{column}" for column in (*columns, *layout.dates.get(route.table, ()))]
        return names

    def tree_reader(self, view: View, device: torch.device, fanout: tuple[int, ...] = ()) -> TreeReader:
        spec = self.architecture
        return TreeReader(view, spec.layers, fanout or spec.fanout, spec.latest, device)

    def takes_whole_view(self, view: View) -> bool:
        return True

    @torch.no_grad()
    def predict_trees(self, batch: Trees) -> State:
        h = self.embed(batch)
        return self.schema.task.predictions(self.classify(h)), h

    def predict(self, view: View, nodes: Tensor, query: Query) -> State:
        """The trees are sampled as in training, with one key for all."""
        group = query.group
        model = self.copy_on(group.device)
        reader = self.tree_reader(view, group.device, query.fanout)
        empty = model.predict_trees(reader.trees_of(nodes[:0]))[: 1 + query.embeddings]
        tables = [each.new_zeros(len(nodes), each.shape[1]) for each in empty]
        for piece in cut(np.arange(len(nodes)), SEEDS_AT_ONCE)[group.rank :: group.size]:
            places = slice(piece[0], piece[-1] + 1)
            for table, rows in zip(tables, model.predict_trees(reader.trees_of(nodes[places]))):
                table[places] = rows
        return tuple(map(group.sum_, tables))

    def forward(self, batch: Trees) -> Tensor:  # type: ignore[override]
        return self.classify(self.embed(batch))

    def embed(self, batch: Trees) -> Tensor:  # type: ignore[override]
        dropout = self.architecture.dropout if self.training else 0.0
        states = []
        for route, branch in zip(self.routes, batch.branches):
            encoder = self.encoders[self.table_names.index(route.table)]
            states.append(widened(activate_(encoder(branch), dropout)))
        states = self._pass_messages(batch, states, dropout)
        ends = [
            pooled(branch, h, False) for route, branch, h in zip(self.routes, batch.branches, states) if not route.link
        ]
        if self.pair is None:
            return ends[0]
        assert batch.pair is not None
        return activate_(self.pair(torch.cat([*ends, ends[0] * ends[1].tanh(), batch.pair], dim=1)), dropout)

    def _pass_messages(self, batch: Trees, states: list[Tensor], dropout: float) -> list[Tensor]:
        link_mask = None if self.link_logits is None else self.link_logits.sigmoid()
        for number, route in reversed(list(enumerate(self.routes))):
            h = states[number]
            if str(number) in self.mixers:
                states[number] = h = h + activate_(self.mixers[str(number)](self.norms[str(number)](h)), dropout)
            if route.link:
                message = self.messages[self.onward.index(number)](pooled(batch.branches[number], h, route.to_children))
                if link_mask is not None:
                    message = message * link_mask[self.link_kinds.index((route.link, route.to_children))]
                states[route.origin] = states[route.origin] + message
        return states

    def column_invariance(self) -> dict[str, float]:
        """By table.feature. 1 where there is no mask."""
        found: dict[str, float] = {}
        for name, encoder in zip(self.table_names, self.encoders):
            names = linked_schema_of(self.schema).columns[name].input_names if encoder.weight is not None else []
            values = encoder.mask.invariance().tolist() if encoder.mask else [1.0] * len(names)  # type: ignore[union-attr,operator]
            found |= {f"{name}.{feature}": value for feature, value in zip(names, values)}
        return found

    def link_invariance(self) -> list[tuple[str, str, float]]:
        """Where each kind of message comes from, where it goes, and its weight."""
        values = [1.0] * len(self.link_kinds) if self.link_logits is None else self.link_logits.sigmoid().tolist()
        ends = [(str(link), link.parent) if up else (link.parent, str(link)) for link, up in self.link_kinds if link]
        return [(*each, value) for each, value in zip(ends, values)]
