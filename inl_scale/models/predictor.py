"""The predictor f = w . g . Psi: masks, then a backbone, then a two-layer head."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from inl_scale.config.models import ENSEMBLE
from inl_scale.graph.aggregates import Aggregator
from inl_scale.graph.known_labels import HOPS, KnownLabels, label_width
from inl_scale.graph.schema import Schema
from inl_scale.graph.view import View
from inl_scale.invariance.masks import FeatureMask, SoftFeatureMask, parameter_groups
from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.edge_gated import EdgeGated
from inl_scale.models.fixed_masks import FixedFeatureMask, SimilarityMask
from inl_scale.models.gat import Gat
from inl_scale.models.gcn import Gcn
from inl_scale.models.gcnii import Gcnii
from inl_scale.models.gpr import Gpr
from inl_scale.models.layerwise import Layerwise
from inl_scale.models.masks import EdgeMask, SignedEdgeMask, SoftEdgeMask, TopEdgeMask
from inl_scale.models.model import Record, subgraph_radius
from inl_scale.models.query import Query
from inl_scale.models.residual import Residual
from inl_scale.models.sage import Sage
from inl_scale.models.smoothed import Smoothed
from inl_scale.models.trunk import Trunk
from inl_scale.models.user_module import UserModule
from inl_scale.models.whole_batches import fitting_fanout, outputs_in_batches, takes_whole_graph
from inl_scale.ops.blocks import Blocks, NodeRows
from inl_scale.ops.collectives import Group
from inl_scale.ops.layers import Affine, Fold, activate_, bfloat16_products, has_bfloat16, unmasked
from inl_scale.ops.sparse import Pattern, sent, widened
from inl_scale.utils.registry import MODULE, Registry

_BACKBONES: dict[str, type[Backbone]] = {
    ENSEMBLE: Trunk,
    "gcn": Gcn,
    "sage": Sage,
    "gat": Gat,
    "gcnii": Gcnii,
    "gpr": Gpr,
}
_BACKBONES |= {"residual": Residual, "smoothed": Smoothed, "edge-gated": EdgeGated, MODULE: UserModule}
BACKBONES = Registry("backbone", _BACKBONES)

EdgeMaskKind = Literal["soft", "signed", "top", "similarity"] | None
FeatureMaskKind = Literal["soft", "fixed"] | None


class Architecture(BaseModel):
    """With a schema, all that is needed to rebuild a predictor."""

    backbone: str
    hidden: int
    layers: int
    heads: int
    dropout: float
    edge_mask: EdgeMaskKind
    feature_mask: FeatureMaskKind
    mask_network: str
    mask_hidden: int
    dtype: str
    is_registered: bool = False  # the backbone is a user's
    neighbour_labels: bool = False
    projected_directions: int = 0
    similarity_widths: tuple[int, ...] = ()
    # For a network that is sampled in prediction too.
    fanout: tuple[int, ...] = ()
    latest: bool = False
    weighted_means: bool = False  # a user's layers that average divide by the edge mask's sum, not by the degree
    is_robust: bool = False  # it was trained against a shortcut
    # Of the default network.
    members: tuple[str, ...] = ()
    has_words: bool = False
    knots: int = 0
    reach: int = 0  # hops over which labels and hidden states spread
    categories: dict[str, int] = {}  # the number of values of each column that has target statistics


# Those in which a run's robust model differs from its ordinary one.
MASK_FIELDS = {"edge_mask", "feature_mask", "projected_directions", "similarity_widths", "weighted_means", "is_robust"}


def shape_of(architecture: Architecture, schema: Schema) -> Shape:
    return Shape(
        **architecture.model_dump(include={"hidden", "layers", "dropout", "heads"}),
        features=schema.width,
        outputs=len(schema.task.classes),
        edge_features=schema.edges.width if schema.edges else 0,
        weighted=schema.weighted,
    )


class Predictor(nn.Module):
    mask_gain = 1.0  # learned masks start at a half, which a gain of 2 undoes

    def __init__(self, architecture: Architecture, schema: Schema) -> None:
        super().__init__()
        self.architecture = architecture
        self.schema = schema
        self._build_body()
        self._build_head()
        self.feature_mask: FeatureMask | None = None
        self.edge_mask: EdgeMask | None = None
        self._build_masks()
        self.dtype: torch.dtype = getattr(torch, architecture.dtype)
        self.to(self.dtype)

    def _build_body(self) -> None:
        spec = self.architecture
        self.backbone = BACKBONES.as_saved(spec.backbone, spec.is_registered)(shape_of(spec, self.schema))

    def _build_head(self) -> None:
        spec = self.architecture
        task = self.schema.task
        width = self.embedding_width + (label_width(task) if spec.neighbour_labels else 0)
        self.head_hidden = Affine(width, spec.hidden) if self._needs_hidden_head else None
        self.head_output = None
        if self.user_module is None or spec.neighbour_labels:
            self.head_output = Affine(spec.hidden if self.head_hidden else width, len(task.classes))
            self.head_output.bias.data.copy_(torch.from_numpy(task.starting_outputs()))

    @property
    def user_module(self) -> UserModule | None:
        return self.backbone if isinstance(self.backbone, UserModule) else None

    @property
    def embedding_width(self) -> int:
        return len(self.schema.task.classes) if self.user_module else self.architecture.hidden

    @property
    def reads_edge_attr(self) -> bool:
        return self.backbone.reads_edge_attr

    @property
    def _needs_hidden_head(self) -> bool:
        return self.backbone.needs_hidden_head

    def _build_masks(self) -> None:
        spec = self.architecture
        features = self.schema.width
        if spec.feature_mask:
            fixed = spec.feature_mask == "fixed"
            self.feature_mask = (
                FixedFeatureMask(features, spec.projected_directions)
                if fixed
                else SoftFeatureMask(features, self.mask_gain)
            )
        if self.user_module:
            self.user_module.weighted_means = spec.weighted_means or spec.edge_mask == "signed"
        if spec.edge_mask == "similarity":
            self.edge_mask = SimilarityMask(features, spec.similarity_widths)
        elif spec.edge_mask == "signed":
            self.edge_mask = SignedEdgeMask(features, spec.mask_hidden)
        elif spec.edge_mask:
            kind = {"soft": SoftEdgeMask, "top": TopEdgeMask}[spec.edge_mask]
            self.edge_mask = kind(self.schema, spec.mask_network, spec.mask_hidden)
            self.edge_mask.gain = self.mask_gain

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return parameter_groups(self, self.edge_mask, lr)

    def class_axes(self) -> dict[str, tuple[int, ...]]:
        """Return the axes of classes in each of its own tensors that has any. The bias of the logits comes last."""
        return {name: (-1,) for name in self.state_dict() if name.startswith("head_output.")}

    @property
    def summariser(self) -> Aggregator | None:
        return None if self.edge_mask is None else self.edge_mask.summariser

    def summaries(self, view: View, group: Group) -> Tensor | None:
        """The per-node table that the edge mask reads, if it reads one."""
        return None if self.summariser is None else self.summariser.table(view, group)

    @property
    def fold(self) -> Fold:
        return self.feature_mask or unmasked

    def edge_weights(self, batch: Blocks) -> Tensor | None:
        """Return the edge mask's weights of all the edges that the backbone reads."""
        mask = self.edge_mask
        return None if mask is None else mask.amplified(mask(batch, self.architecture.layers - 1))

    def hold_masks(self, is_between_penalties: bool) -> None:
        """Prepare the masks for a step. Under a named backbone they learn in every one."""

    def embed(self, batch: Blocks) -> Tensor:
        return self.backbone(batch, self.edge_weights(batch), self.fold)

    def node_embeddings(self, embedding: Tensor) -> Tensor:
        """Return the part of `embed`'s output that a user is given."""
        return embedding

    def whole_graph_logits(self, batch: Blocks) -> Tensor:
        return self(batch)

    def classify(self, embedding: Tensor, labels: Tensor | None = None) -> Tensor:
        """Neighbours' `labels` enter only here: through the backbone, a node's own would come back to it."""
        h = embedding if labels is None else torch.cat([embedding, labels], dim=1)
        if self.head_hidden:
            h = activate_(self.head_hidden(h), self.architecture.dropout if self.training else 0.0)
        return widened(self.head_output(h) if self.head_output else h)

    def forward(self, batch: Blocks) -> Tensor:
        """The logits of the seeds."""
        return self.classify(self.embed(batch), batch.labels)

    def precision(self, is_bfloat16: bool, device: torch.device) -> AbstractContextManager[Any]:
        """Return a context for bfloat16. On a CPU, our own layers narrow only their wide products, which alone gain."""
        if device.type == "cpu" and self.user_module is None and not self.architecture.is_registered:
            return bfloat16_products(is_bfloat16)
        return torch.autocast(device.type, torch.bfloat16, is_bfloat16 and (device.type != "cpu" or has_bfloat16()))

    def copy_on(self, device: torch.device) -> Self:
        """Return a copy in evaluation mode, so that training may go on with the original."""
        return copy.deepcopy(self, {id(self.schema): self.schema}).to(device).eval()

    def layerwise(self, view: View, query: Query) -> Layerwise:
        is_ours = not self.architecture.is_registered  # a user's layers may not be thread-safe
        return Layerwise(view, self.edge_mask, query, is_thread_safe=is_ours)

    @torch.no_grad()
    def predict(self, view: View, nodes: Tensor, query: Query) -> State:
        """A row for each of `nodes`, in a table of predictions and perhaps one of embeddings."""
        model = self.copy_on(query.group.device)
        layerwise = model.layerwise(view, query)

        def finish(h: Tensor, chunk: Tensor) -> State:
            outputs = model.classify(h, None if query.labels is None else sent(query.labels[chunk], h.device))
            predictions = model.schema.task.predictions(outputs)
            return (predictions, h) if query.embeddings else (predictions,)

        if model.user_module is None:
            return layerwise.run(model.backbone, model.fold, nodes, finish)
        logits, embeddings = outputs_in_batches(layerwise, model.user_module, model.fold, nodes)
        tables = (finish(logits, nodes)[0], embeddings)
        return tuple(table.to(view.device) for table in tables[: 1 + query.embeddings])

    def takes_whole_view(self, view: View) -> bool:
        """Return whether it needs the whole graph. Otherwise a k-hop subgraph gives the same predictions."""
        return self.user_module is not None and takes_whole_graph(view, self.user_module)

    def fanout_on(self, view: View, asked: tuple[int, ...]) -> tuple[int, ...]:
        """Return the fan-out of prediction. A user's module holds a message for each edge, and so may not fit all."""
        if self.user_module is None:
            return asked
        if self.takes_whole_view(view):
            return ()
        return asked or fitting_fanout(view, self.user_module, self.architecture.fanout)

    @property
    def description(self) -> str:
        if self.user_module:
            return f"your own {type(self.user_module.module).__name__}"
        return f"backbone {self.architecture.backbone}"

    @property
    def is_a_plain_module(self) -> bool:
        """Return whether it reads nothing but `x` and the edges."""
        return not self.reads_labels and not self.schema.degree_features

    @property
    def other_columns(self) -> list[str] | None:
        """Return the columns that it reads in the place of the schema's features, if any."""
        return None

    @property
    def hops(self) -> int:
        """Return how far a prediction reads, apart from neighbours' labels."""
        own = self.user_module.hops if self.user_module else self.architecture.layers
        if self.edge_mask is None:
            return own
        return own + (2 if self.summariser else self.edge_mask.network.shape.layers)

    @property
    def hops_needed(self) -> int | None:
        if self.user_module and self.user_module.reach.hops is None:
            return None
        reads_degrees = self.user_module is None  # the probe has counted those that a user's module reads
        return subgraph_radius(self.schema, self.hops, reads_degrees, self.label_hops)

    @property
    def label_hops(self) -> int:
        return HOPS[-1] * self.reads_labels

    def label_inputs(self, view: View, nodes: Tensor, known: KnownLabels | None, group: Group) -> NodeRows | None:
        return NodeRows(nodes, known.inputs(view, nodes, group)) if known and self.reads_labels else None

    def training_inputs(self, view: View, known: KnownLabels, group: Group) -> NodeRows | None:
        """Return the `label_inputs` of the training nodes, whose labels are the `known` ones."""
        return self.label_inputs(view, torch.as_tensor(known.nodes, device=view.device), known, group)

    def fit_inputs(self, view: View, known: KnownLabels, batches: Iterable[Blocks], group: Group) -> None:
        """Fit whatever is fixed before training. Every worker gives the same `batches` of training nodes."""

    def validation_tables(self, view: View, nodes: Tensor, query: Query) -> State:
        """Return what `fit_to_validation` needs, with a row for each of `nodes`."""
        return self.predict(view, nodes, query)

    def validation_rows(self, batch: Blocks) -> State:
        """Return the rows of `validation_tables` for the seeds of a sampled batch."""
        return (self.schema.task.predictions(self(batch)),)

    def fit_to_validation(self, tables: State, targets: np.ndarray, weight: np.ndarray | None, group: Group) -> Tensor:
        """Set whatever validation chooses besides the epoch, and return validation's predictions."""
        return tables[0]

    @property
    def network(self) -> Self:
        return self

    @property
    def row_width(self) -> int:
        return self.architecture.hidden

    def rows(self, evaluator: Any, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        return evaluator.local_rows(self, split, nodes, embeddings)

    def to_record(self) -> tuple[dict[str, Tensor], Record]:
        record: Record = {"schema": self.schema.model_dump(), "architecture": self.architecture.model_dump()}
        if (outputs := self.example_outputs()) is not None:
            record["example_outputs"] = outputs
        return dict(self.state_dict()), record

    def example_outputs(self) -> list[float] | None:
        """Return a user's network's outputs on a fixed graph. Its code is not saved, so these identify it."""
        return self.user_module.example_outputs(self.dtype) if self.user_module else None

    @property
    def reads_labels(self) -> bool:
        return self.architecture.neighbour_labels

    @torch.no_grad()
    def variant_part(self, batch: Blocks, layers: int) -> tuple[Tensor | None, Fold]:
        """Eq. 3: the complements of both masks, as constants. Where there is no mask, everything."""
        mask = None if self.edge_mask is None else 1 - self.edge_mask(batch, layers - 1)
        if self.feature_mask is None:
            return mask, unmasked
        variant = 1 - self.feature_mask.invariance()[:, None]
        return mask, lambda weight: variant * weight

    @torch.no_grad()
    def variant_between(self, batch: Blocks, pairs: Pattern) -> Tensor | None:
        return None if self.edge_mask is None else 1 - self.invariant_between(batch, pairs)

    def invariant_between(self, batch: Blocks, pairs: Pattern) -> Tensor:
        assert self.edge_mask is not None
        return self.edge_mask.weigh(self.edge_mask.between_seeds(batch, pairs))
