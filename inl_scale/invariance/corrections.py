"""The corrections that make a user's own INL loop drop a shortcut."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from inl_scale.invariance.detector import find_latent_environments
from inl_scale.invariance.label_priors import LabelPriors, independence_weights
from inl_scale.invariance.labels import as_labels
from inl_scale.invariance.masks import Masked, masks_in
from inl_scale.invariance.regulariser import MaskRegulariser
from inl_scale.invariance.seeds import Seeds
from inl_scale.ops.sparse import as_matrix
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader


class Corrections:
    """Looks for a shortcut among a loader's input nodes, and corrects INL for it. Every rank must make one.

    A loop has only one model, so a false alarm would harm it. The detector therefore uses its strict test, which
    leaves communities, topics and single columns alone. If it finds a shortcut:

    1. The loader keeps the detector's environments, which are assigned by a node's own features.
    2. The feature mask starts closed on the features that predict the environment, and what remains of the
       environments' offsets is projected out. The edge mask counts cosine similarity in those against an edge.
    3. `offset` takes the environments' label priors out of the loss (logit adjustment).
    4. `price` regularises the masks against whatever predicts the environment.

    Otherwise nothing changes: `offset` and `price` are 0, and `weight` is 1.

    Args:
        loader: A `NeighborLoader` over the labelled training nodes.
        model: A `Masked` model. Pass it before DDP wraps it.

    Example:
        >>> corrections = inl_scale.Corrections(loader, masked)
        >>> corrections.are_on
        False
    """

    def __init__(self, loader: NeighborLoader, model: nn.Module) -> None:
        masks = masks_in(model)
        if not isinstance(masks, Masked):
            raise InputError(f"{type(model).__name__} is no Masked model: `train` corrects its own, by --shortcuts")
        self.masks = masks
        self.device = next(model.parameters()).device
        self.seeds = seeds = Seeds.of(loader, self.device)
        self.masked_ids: Tensor | None = loader.input_data.input_id  # PyG's, if `input_nodes` is a mask
        found = find_latent_environments(seeds)
        self.found = found = found if found and found.is_beyond_doubt else None
        if seeds.group.rank == 0:
            notice(
                f"{found.describe()} The corrections are on."
                if found
                else "Found no shortcut, so the corrections are off."
            )
        if found is None:
            return
        loader.hold_environments(torch.from_numpy(found.table).long())
        self.priors = LabelPriors.of(seeds, found.table, found.count)
        self._regulariser = MaskRegulariser(seeds, found.table, found.anova)
        self._regulariser.fit(masks.sign_edges())
        # A network that has once learned the shortcut would undo a mask that only then closes.
        masks.features.logits.data.copy_(torch.from_numpy(found.features.kept_share).clamp(1e-3, 0.9).logit())
        if found.features.mixed:
            masks.project_out(torch.from_numpy(found.features.directions))

    @property
    def are_on(self) -> bool:
        """Return whether a shortcut was found."""
        return self.found is not None

    def offset(self, env: Tensor) -> Tensor:
        """Return log P(y | e) / P(y), to add to the seeds' logits in the loss alone.

        Args:
            env: The environment of each seed.

        Returns:
            A row for each seed, or 0 where the corrections are off.
        """
        if not self.are_on:
            return torch.zeros((), device=env.device)
        return torch.from_numpy(self.priors.offsets).float().to(env.device)[env]

    def weight(self, input_id: Tensor) -> Tensor:
        """Return P(y) / P(y | e), to multiply the seeds' losses by. It takes the place of `offset` in a regression.

        Args:
            input_id: The batch's `input_id`.

        Returns:
            A weight for each seed, or 1 where none is needed.
        """
        if not self.are_on or self.priors.weights is None:
            return torch.ones((), device=input_id.device)
        positions = input_id.cpu() if self.masked_ids is None else torch.searchsorted(self.masked_ids, input_id.cpu())
        return torch.from_numpy(self.priors.weights)[positions].float().to(input_id.device)

    def validation_weight(self, x: Tensor, y: Tensor) -> Tensor:
        """Return P(e) / P(e | y). Validation that is like training rewards the shortcut unless it is so weighted.

        Args:
            x: The features of the validation nodes.
            y: Their labels.

        Returns:
            A weight for each node.
        """
        if self.found is None:
            return torch.ones(len(x), device=x.device)
        columns = self.seeds.coding.indicators(as_labels(y))
        table = self.found.of_labelled(as_matrix(x.detach().to_dense().nan_to_num()), columns)
        return torch.from_numpy(independence_weights(table, columns)).float().to(x.device)

    def price(self) -> Tensor:
        """Return the masks' regulariser.

        Returns:
            A scalar to add to each step's loss.
        """
        if not self.are_on:
            return torch.zeros((), device=self.device)
        return self._regulariser.of_features(self.masks.features) + self._regulariser.of_edges(
            self.masks.invariant_between
        )
