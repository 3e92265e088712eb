"""The learned masks that split a graph into its invariant and variant parts (Li et al., 2023, Eq. 2 and 3)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from inl_scale.invariance.messages import (
    are_among,
    masked_messages,
    message_layers,
    refuse_cached_layers,
    why_unmaskable,
)
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.layers import Fold
from inl_scale.ops.sparse import Pattern, Rows, dense, sddmm, uses_kernels
from inl_scale.utils.errors import InputError

# At the model's own rate, a product of two learned vectors drives every edge to 1 within a few steps.
EDGE_MASK_RATE = 0.1
MOST_COMPARED = 128  # features


EdgeWeights = Callable[[Blocks, Pattern], Tensor]  # of some edges between a batch's seeds


class FeatureMask(nn.Module):
    """M^X: one weight for each feature, shared by all nodes. Calling it folds it into a first layer's weights."""

    is_held = False  # as a constant, for one step

    def invariance(self) -> Tensor:
        raise NotImplementedError

    def forward(self, weight: Tensor) -> Tensor:
        return self.scales()[:, None] * weight

    def masked(self, x: Tensor) -> Tensor:
        return x * self.scales()

    def scales(self) -> Tensor:
        """Return the factor of each feature."""
        return self.invariance()

    def projected(self, weight: Tensor) -> Tensor | None:
        """Fold into `weight` just the part of the mask that mixes features, if there is one."""
        return None


class SoftFeatureMask(FeatureMask):
    def __init__(self, features: int, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = gain
        self.logits = nn.Parameter(torch.zeros(features))

    def scales(self) -> Tensor:
        scales = self.invariance() if self.gain == 1 else self.gain * self.invariance()
        return scales.detach() if self.is_held else scales

    def invariance(self) -> Tensor:
        return self.logits.sigmoid()


def edge_mask_output(hidden: int) -> nn.Linear:
    """The last layer before z, small enough that no edge starts in the sigmoid's flat tails."""
    layer = nn.Linear(hidden, hidden, bias=False)
    nn.init.normal_(layer.weight, std=1 / hidden)
    return layer


class EndpointSimilarity(nn.Module):
    """More columns for z, whose products add bias - slope * (the cosine of an edge's ends in some features)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.width = min(features, MOST_COMPARED)
        # Frozen parameters, since DDP would send buffers in each forward pass, of which ranks make unequal numbers.
        self.reader = nn.Parameter(torch.zeros(features, self.width), requires_grad=False)
        self.center = nn.Parameter(torch.zeros(self.width), requires_grad=False)
        self.coefficients = nn.Parameter(torch.zeros(self.width + 1), requires_grad=False)  # of each column

    def directions(self, x: Rows) -> Tensor:
        return nn.functional.normalize(x @ self.reader - self.center)

    def forward(self, x: Rows) -> Tensor:
        return nn.functional.pad(self.directions(x), (0, 1), value=1.0)

    def signed(self, z: Tensor) -> Tensor:
        """Negate the columns of z that count against an edge: the variant features, and half of the others."""
        signs = 1 - 2 * (torch.arange(z.shape[1] - self.width - 1, device=z.device) % 2)
        return z * torch.cat([signs, self.coefficients])


@runtime_checkable
class Masks(Protocol):
    """A model behind learned masks: `Masked`, or the trainer's predictor. None stands for every edge in full."""

    def variant_part(self, blocks: Blocks, layers: int) -> tuple[Tensor | None, Fold]:
        """Eq. 3, as constants: what is left out of the edges that `layers` rounds read, and of the features."""

    def variant_between(self, blocks: Blocks, pairs: Pattern) -> Tensor | None: ...


def masks_in(model: nn.Module) -> Masks:
    """Find a model's masks, which may lie inside DDP's wrapper or `torch.compile`'s."""
    found = next((each for each in model.modules() if hasattr(type(each), "variant_part")), None)
    if not isinstance(found, Masks):
        raise InputError(f"{type(model).__name__} has no masks: pass a Masked model")
    return found


def parameter_groups(model: nn.Module, edge_mask: nn.Module | None, lr: float) -> list[dict[str, Any]]:
    """Return an optimiser's groups: the rest of `model` at the rate `lr`, and then its edge mask at a slower one."""
    slow = [] if edge_mask is None else list(edge_mask.parameters())
    rest = [each for each in model.parameters() if not any(each is other for other in slow)]
    return [
        {"params": rest, "lr": lr},
        {"params": [each for each in slow if each.requires_grad], "lr": EDGE_MASK_RATE * lr},
    ]


class Masked(nn.Module):
    """Any PyG model, run on the invariant part of its graph: model(M^X x, edges weighted by M^A).

    These are Eq. 2 and 3 of Li et al. (2023). The feature mask M^X is one weight for each feature. The edge mask M^A
    is sigmoid(z_u . z_v), where z is an MLP of a node's own features, so an edge has the same weight in every batch.

    Args:
        model: A module of `MessagePassing` layers that is called as `model(x, edge_index)`.
        in_channels: The number of node features.
        hidden_channels: The width of the edge mask's MLP.

    Example:
        >>> masked = inl_scale.Masked(GraphSAGE(data.num_features, 16, 2, 3), data.num_features)
        >>> masked(data.x, data.edge_index).shape
        torch.Size([300, 3])
    """

    def __init__(self, model: nn.Module, in_channels: int, hidden_channels: int = 32) -> None:
        super().__init__()
        if not message_layers(model):
            raise InputError(f"{type(model).__name__} has no MessagePassing layer, so no edge mask can reach it")
        refuse_cached_layers(model)
        self.model = model
        self.features = SoftFeatureMask(in_channels)
        self.edges = nn.Sequential(
            nn.Linear(in_channels, hidden_channels), nn.ReLU(), edge_mask_output(hidden_channels)
        )
        self.likeness: EndpointSimilarity | None = None  # with it, the mask has its signs too
        self.directions: nn.Parameter | None = None  # that are projected out of the features
        self.is_probed = False

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if f"{prefix}likeness.reader" in state:
            self.sign_edges()
        if f"{prefix}directions" in state:
            self.project_out(state[f"{prefix}directions"])
        super()._load_from_state_dict(state, prefix, *args)

    def sign_edges(self) -> EndpointSimilarity:
        if self.likeness is None:
            self.likeness = EndpointSimilarity(len(self.features.logits)).to(self.features.logits)
        return self.likeness

    def project_out(self, directions: Tensor) -> None:
        """Remove these orthonormal directions from the masked features from now on."""
        self.directions = nn.Parameter(directions.to(self.features.logits, copy=True), requires_grad=False)

    def masked_features(self, x: Tensor) -> Tensor:
        """Return M^X x. A missing value stays missing for the model to fill in, and reaches no gradient."""
        filled = x.nan_to_num()
        projected = filled if self.directions is None else filled - filled @ self.directions @ self.directions.T
        return torch.where(x.isnan(), x, self.features.masked(projected))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Group the parameters for an optimiser. The edge mask learns at a tenth of the rate, or it would saturate.

        Args:
            lr: The learning rate of the model.

        Returns:
            The groups, as `torch.optim.Adam` takes them.
        """
        return parameter_groups(self, self.edges, lr)

    def feature_mask(self) -> Tensor:
        """Compute the feature mask M^X.

        Returns:
            A weight from 0 to 1 for each feature.
        """
        return self.features.invariance()

    def edge_mask(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Compute the edge mask M^A.

        Args:
            x: The node features.
            edge_index: The edges.

        Returns:
            A weight from 0 to 1 for each edge. A self-loop keeps 1.
        """
        return self._edge_weights(self._z(x), edge_index)

    def _z(self, x: Tensor) -> Tensor:
        x = x.nan_to_num()
        return self.edges(x) if self.likeness is None else torch.cat([self.edges(x), self.likeness(x)], dim=1)

    def _edge_weights(self, z: Tensor, edge_index: Tensor) -> Tensor:
        source, target = edge_index[0], edge_index[1]
        signed = z if self.likeness is None else self.likeness.signed(z)
        if edge_index.numel() and uses_kernels(z) and not 0 <= edge_index.min() <= edge_index.max() < len(z):
            raise InputError(f"edge_index names nodes outside the {len(z)} rows of x")
        pairs = Pattern(
            target.as_subclass(Tensor).long(),
            source.as_subclass(Tensor).long(),
            (z.shape[0], z.shape[0]),
            may_repeat=True,
        )
        mask = sddmm(pairs, signed, z).sigmoid()
        return mask.masked_fill(source == target, 1)

    @torch.no_grad()
    def variant_part(self, blocks: Blocks, layers: int) -> tuple[Tensor, Fold]:
        variant = 1 - self.feature_mask()[:, None]
        return self.variant_between(blocks, blocks.pattern(layers - 1)), lambda weight: variant * weight

    @torch.no_grad()
    def variant_between(self, blocks: Blocks, pairs: Pattern) -> Tensor:
        return 1 - self.invariant_between(blocks, pairs)

    def invariant_between(self, blocks: Blocks, pairs: Pattern) -> Tensor:
        x = dense(blocks.x)
        return self.edge_mask(x.to(self.feature_mask().dtype), torch.stack([pairs.col, pairs.row])).to(x.dtype)

    def forward(self, x: Tensor, edge_index: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise InputError("no edge mask can weigh a sparse matrix: give the model edge_index")
        masked = self.masked_features(x)
        if not self.is_probed and len(x) and torch.is_grad_enabled() and not torch.compiler.is_exporting():
            run = partial(self.model, masked.detach().requires_grad_(), edge_index, *args, **kwargs)
            torch.compiler.disable(self._probe)(run, edge_index)  # a decorator would load the compiler at import
        z = self._z(x)
        of_all = self._edge_weights(z, edge_index)

        def weights_of(edges: Tensor) -> Tensor:
            return of_all if edges is edge_index else self._edge_weights(z, edges)

        with masked_messages(self.model, weights_of, weighted_means=self.likeness is not None):
            return self.model(masked, edge_index, *args, **kwargs)

    def _probe(self, run: Callable[[], Any], edge_index: Tensor) -> None:
        if fault := why_unmaskable(self.model, run, partial(are_among, given=edge_index)):
            raise InputError(fault)
        self.is_probed = True
