"""The default network: a few small members that share one ego-graph, and whose logits are averaged."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.config.tasks import ERROR_METRICS, merit
from inl_scale.graph.categories import TargetStatistics
from inl_scale.graph.known_labels import HOPS, KnownLabels, Walks
from inl_scale.graph.view import View
from inl_scale.models.backbone import State
from inl_scale.models.members import DEGREE_COLUMNS, Sizes
from inl_scale.models.mixing import NEAR_WITH_LABELS, margin_for, member_weights
from inl_scale.models.predictor import Predictor, shape_of
from inl_scale.models.query import Query
from inl_scale.models.trunk import Encoder, Smoothing, Trunk
from inl_scale.ops.blocks import Blocks, NodeRows
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import some_of
from inl_scale.ops.sparse import dense, first, leading_rows, sent
from inl_scale.tasks.task import Task

PRIOR_FREE = ("linear", "smooth")  # the members whose reading of words is weak enough for the label prior to sway it
MASK_DECAY = 1 / 8  # since they have a gradient in only so many of the steps
AFFINITY_EDGES = 200_000
SCORED_CELLS = 1 << 18  # of validation's predictions, when members are compared


class Ensemble(Predictor):
    """In training it gives logits of [seeds, members, outputs]. Validation sets `mixture` and `prior_share`."""

    mask_gain = 2.0
    holds_masks = False
    backbone: Trunk
    prior: Tensor  # the logits of a constant answer, which the members add to
    mixture: Tensor  # [2, members], for nodes with labelled neighbours and for those without
    prior_share: Tensor  # of each member, in prediction

    def _build_body(self) -> None:
        spec = self.architecture
        shape = shape_of(spec, self.schema)
        encoder = Encoder(self.schema, spec.has_words)
        label_width = self.schema.task.centred_width
        self.walk_hops = tuple(hops for hops in HOPS if hops <= spec.reach and self.reads_labels)
        sizes = Sizes(
            columns=DEGREE_COLUMNS + encoder.numbers,
            words=encoder.words,
            hops=shape.layers,
            knots=spec.knots,
            hidden=shape.hidden,
            outputs=shape.outputs,
            edge_features=shape.edge_features,
            dropout=shape.dropout,
            labels=(len(self.walk_hops), label_width),
            statistics=(len(spec.categories), label_width),
        )
        self.backbone = Trunk(shape, encoder, sizes, spec.members)
        self.smoothing = Smoothing(self.backbone, spec.reach)
        self.statistics: Any = nn.ModuleList(TargetStatistics(*each, label_width) for each in spec.categories.items())

    def _build_head(self) -> None:
        names = self.architecture.members
        self.register_buffer("prior", torch.from_numpy(self.schema.task.constant_outputs()))
        self.register_buffer("mixture", torch.from_numpy(member_weights(dict.fromkeys(names, 0.0), 1, 0.0)))
        self.register_buffer("prior_share", torch.ones(len(names)))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Give each member a weight decay of its own, against its share of the loss. The biases have none."""
        members = list(self.backbone.members.values())
        groups = [
            {
                "params": [each for each in member.parameters() if each is not member.bias],
                "decay_scale": member.decay / len(members),
            }
            for member in members
        ]
        groups.append({"params": [member.bias for member in members], "decay_scale": 0.0})
        rest, of_the_edge_mask = super().parameter_groups(lr)
        rest["params"] = list(self.feature_mask.parameters()) if self.feature_mask else []
        of_masks = [group | {"decay_scale": MASK_DECAY} for group in (rest, of_the_edge_mask)]
        return [*(group | {"lr": lr} for group in groups), *of_masks]

    def hold_masks(self, is_between_penalties: bool) -> None:
        """The masks learn only in the steps that take the penalty. Their gradient would double the cost of the rest."""
        self.holds_masks = is_between_penalties
        if self.feature_mask:
            self.feature_mask.is_held = is_between_penalties

    def edge_weights(self, batch: Blocks) -> Tensor | None:
        weights = super().edge_weights(batch)
        return weights.detach() if weights is not None and self.holds_masks else weights

    def class_axes(self) -> dict[str, tuple[int, ...]]:
        has_a_column_each = self.schema.task.centred_width == len(self.schema.task.classes)
        axes = {}
        for name in self.state_dict():
            of_outputs = re.search(
                r"members\.[^.]+\.(bias|output|numbers|skip|plus_labels)|members\.linear.*words", name
            )
            of_labels = has_a_column_each and re.search(r"members\..*_labels\.", name)
            axes[name] = (-1,) * bool(of_outputs) + (-2,) * bool(of_labels)
        return {name: own for name, own in axes.items() if own} | {"prior": (-1,)}

    @property
    def reads_labels(self) -> bool:
        return any("labels" in name for name in self.architecture.members)

    @property
    def label_hops(self) -> int:
        return self.architecture.reach * self.reads_labels

    @property
    def hops(self) -> int:
        return super().hops + max(0, self.smoothing.shape.layers - self.architecture.layers)

    @property
    def embedding_width(self) -> int:
        return sum(self.backbone.widths)

    @property
    def row_width(self) -> int:
        return self.embedding_width

    @property
    def is_a_plain_module(self) -> bool:
        return True

    @property
    def description(self) -> str:
        names = [name for name, weights in zip(self.architecture.members, self.mixture.T) if weights.any()]
        return f"the default network, with the members {', '.join(names)}"

    # What it reads of labels: a node's labels nearby, its target statistics, and whether it has labelled neighbours.

    def _label_rows(
        self, view: View, nodes: Tensor, known: KnownLabels | None, group: Group, statistics: list[Tensor]
    ) -> NodeRows:
        parts = [torch.zeros(len(nodes), 1, dtype=self.dtype, device=view.device)]
        if known and self.reads_labels:
            walks = Walks(self.walk_hops, stop_at_labels=True, edge_weights=self.backbone.affinity)
            table = known.spread(view, nodes, group, walks)
            is_in_reach = table[:, :2, -1].amax(dim=1, keepdim=True) > 0.5
            parts = [is_in_reach.to(self.dtype), table[..., :-1].flatten(1)]
        return NodeRows(nodes, torch.cat([*parts, *(each.to(view.device) for each in statistics)], dim=1))

    def label_inputs(self, view: View, nodes: Tensor, known: KnownLabels | None, group: Group) -> NodeRows:
        return self._label_rows(view, nodes, known, group, [each.of_nodes(view, nodes) for each in self.statistics])

    def have_labelled_neighbours(self, subgraph: Any) -> State:
        """Return a column that marks those of a subgraph's wanted nodes that have known labels within two hops."""
        return (subgraph.labels(self)[subgraph.wanted][:, :1],)

    def without_statistics(self, rows: NodeRows, columns: Collection[str]) -> NodeRows:
        """Return `label_inputs` in which these columns' target statistics are those of an unknown value."""
        sizes = self.backbone.sizes
        table = rows.table.clone()
        statistics = table[:, 1 + math.prod(sizes.labels) :].unflatten(1, sizes.statistics)
        statistics[:, [index for index, each in enumerate(self.statistics) if each.column in columns]] = 0
        return NodeRows(rows.nodes[rows.order.argsort()], table)

    def training_inputs(self, view: View, known: KnownLabels, group: Group) -> NodeRows:
        nodes = torch.as_tensor(known.nodes, device=view.device)
        return self._label_rows(view, nodes, known, group, [each.cross_fit(view, known) for each in self.statistics])

    @torch.no_grad()
    def fit_inputs(self, view: View, known: KnownLabels, batches: Iterable[Blocks], group: Group) -> None:
        """The first worker's figures decide for all, so that rounding cannot give them different inputs."""
        trunk = self.backbone
        if trunk.affinity:
            entries, agreement = known.agreement(view, AFFINITY_EDGES)
            if len(entries):
                trunk.affinity.fit(view.edge_attr(entries).double().cpu(), agreement)
        trunk.aggregates.fit(torch.cat([trunk.split(trunk(batch, None, self.fold))[0] for batch in batches]))
        for buffer in trunk.buffers():
            group.share(buffer, 0)

    def _member_logits(self, embedding: Tensor, smoothed: Tensor, label_rows: Tensor) -> Tensor:
        sizes = self.backbone.sizes
        _, labels, statistics = label_rows.split([1, math.prod(sizes.labels), math.prod(sizes.statistics)], dim=1)
        return self.backbone.logits(embedding, smoothed, labels, statistics, self.fold) + self.prior

    def forward(self, batch: Blocks) -> Tensor:
        assert batch.labels is not None
        (alone,) = self.smoothing.start(leading_rows(batch.x, batch.batch_size), self.fold)
        logits = self._member_logits(self.embed(batch), first(alone, batch.batch_size), batch.labels)
        if not self.holds_masks:
            return logits
        # DDP waits for a gradient of every parameter, used or not.
        masks = filter(None, (self.edge_mask, self.feature_mask))
        return logits + 0 * sum(each.sum() for mask in masks for each in mask.parameters())

    def validation_rows(self, batch: Blocks) -> State:
        assert batch.labels is not None
        mask = self.edge_weights(batch)
        smoothed = first(self.smoothing(batch, mask, self.fold), batch.batch_size)
        logits = self._member_logits(self.backbone(batch, mask, self.fold), smoothed, batch.labels)
        return logits.flatten(1), batch.labels[:, :1]

    def _with_prior_share(self, logits: Tensor) -> Tensor:
        return logits - (1 - self.prior_share[:, None]).to(logits) * self.prior.to(logits)

    def mixed(self, logits: Tensor, has_labels: Tensor) -> Tensor:
        """Average the members' logits. `has_labels` is a column that marks the nodes with labelled neighbours."""
        with_labels, without = self.mixture.to(logits)
        return (without.lerp(with_labels, has_labels)[..., None] * self._with_prior_share(logits)).sum(dim=1)

    def whole_graph_logits(self, batch: Blocks) -> Tensor:
        """Give the answer for nodes with no known labels nearby."""
        x = dense(batch.x)
        mask = self.edge_weights(batch)
        statistics = [each.of_one_hot(x, self.schema) for each in self.statistics]
        no_labels = x.new_zeros(x.shape[0], 1 + math.prod(self.backbone.sizes.labels))
        label_rows = torch.cat([no_labels, *statistics], dim=1)
        logits = self._member_logits(
            self.backbone(batch, mask, self.fold), self.smoothing(batch, mask, self.fold), label_rows
        )
        return self.mixed(logits, label_rows[:, :1])

    def node_embeddings(self, embedding: Tensor) -> Tensor:
        """Return the last layer of the `deep` member, or without it, all that the members read."""
        return self.backbone.split(embedding)[1].get("deep", embedding)

    def _by_layer(self, view: View, nodes: Tensor, query: Query, finish: Callable[..., State], smooths: bool) -> State:
        """`finish` gets the model, and a chunk's logits by member, its column for `mixed` and its embedding."""
        model = self.copy_on(query.group.device)
        layerwise = model.layerwise(view, query)
        smoothed = None
        if smooths:
            smoothed = NodeRows(nodes, layerwise.run(model.smoothing, model.fold, nodes, lambda h, _: (h,))[0])

        def finish_chunk(h: Tensor, chunk: Tensor) -> State:
            assert query.labels
            label_rows = sent(query.labels[chunk], h.device)
            hidden = sent(smoothed[chunk], h.device) if smoothed else h.new_zeros(len(h), self.architecture.hidden)
            return finish(model, model._member_logits(h, hidden, label_rows), label_rows[:, :1], h)

        return layerwise.run(model.backbone, model.fold, nodes, finish_chunk)

    @torch.no_grad()
    def predict(self, view: View, nodes: Tensor, query: Query) -> State:
        def finish(model: Ensemble, logits: Tensor, has_labels: Tensor, embedding: Tensor) -> State:
            predictions = model.schema.task.predictions(model.mixed(logits, has_labels))
            return (predictions, model.node_embeddings(embedding)) if query.embeddings else (predictions,)

        weights = dict(zip(self.architecture.members, self.mixture.sum(dim=0).tolist()))
        return self._by_layer(view, nodes, query, finish, smooths=weights.get("smooth", 0) > 0)

    @torch.no_grad()
    def validation_tables(self, view: View, nodes: Tensor, query: Query) -> State:
        def finish(model: Ensemble, logits: Tensor, has_labels: Tensor, embedding: Tensor) -> State:
            return logits.flatten(1), has_labels

        return self._by_layer(view, nodes, query, finish, smooths="smooth" in self.backbone.members)

    def fit_to_validation(self, tables: State, targets: np.ndarray, weight: np.ndarray | None, group: Group) -> Tensor:
        names = self.architecture.members
        task = self.schema.task
        logits = tables[0].cpu().unflatten(1, (len(names), -1))
        has_labels = tables[1].cpu()
        rows = some_of(len(targets), max(2000, SCORED_CELLS // logits.shape[2]))
        merit_of = _merit_function(task, targets[rows], None if weight is None else weight[rows])
        merits = {name: merit_of(logits[rows, index]) for index, name in enumerate(names)}
        prior_share = np.ones(len(names))
        for index, name in enumerate(names):
            # The label prior moves under most shifts, so it predicts without that unless validation objects.
            if self.architecture.has_words and task.kind == "multiclass" and name.partition("+")[0] in PRIOR_FREE:
                merit = merit_of(logits[rows, index] - self.prior.cpu())
                if merit >= merits[name] - margin_for(len(rows), NEAR_WITH_LABELS):
                    merits[name] = merit
                    prior_share[index] = 0
        chosen = group.share_object((member_weights(merits, len(rows), float(has_labels.mean())), prior_share))
        for buffer, values in zip((self.mixture, self.prior_share), chosen):
            buffer.copy_(torch.from_numpy(values))
        return task.predictions(self.mixed(logits, has_labels))


def _merit_function(task: Task, targets: np.ndarray, weight: np.ndarray | None) -> Callable[[Tensor], float]:
    """Return a function from logits to their score, on a scale of about 0 to 1 where higher is better."""
    constant = np.broadcast_to(task.constant_answer(), (len(targets), len(task.classes)))
    unit = (task.score(constant, targets) or 1.0) if task.metric in ERROR_METRICS else 1.0

    def merit_of(logits: Tensor) -> float:
        predictions = task.predictions(logits).numpy()
        if not np.isfinite(predictions).all():
            return -math.inf
        tuned = task.tuned(predictions, targets) if task.scores_decisions else task
        return merit(tuned.score(predictions, targets, weight) or 0.0, task.metric) / unit

    return merit_of
