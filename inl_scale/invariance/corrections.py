"""Four corrections that make INL drop a shortcut. A guard leaves them off where there is none.

1. Modularity assigns a node by its own features, so that its neighbours do not outvote it.
2. The edge mask counts likeness against an edge: in half of z, and in the features that tell the environment.
3. The environments' class shares are given to the loss, and so taken out of the risk and of the penalty.
4. The masks pay for what tells the environment.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from inl_scale.invariance.guard import Verdict, look_for_a_shortcut
from inl_scale.invariance.labels import as_labels
from inl_scale.invariance.masks import masks_in
from inl_scale.invariance.price import MaskPrice
from inl_scale.invariance.seeds import Seeds
from inl_scale.invariance.shares import ClassShares
from inl_scale.ops.sparse import as_matrix

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader


class Correction:
    """The corrections for a given verdict."""

    def __init__(self, seeds: Seeds, verdict: Verdict, model: nn.Module) -> None:
        self.masks = masks_in(model)
        self.device = next(model.parameters()).device
        self.seeds = seeds
        loader = seeds.loader
        self.verdict = verdict
        self.masked_ids: Tensor | None = loader.input_data.input_id  # PyG's, if `input_nodes` is a mask
        self.shares: ClassShares | None = None
        self._price: MaskPrice | None = None
        if (shortcut := self.verdict.shortcut) is None:
            return

        self.shares = shortcut.shares
        self._price = MaskPrice(seeds, shortcut.table, shortcut.anova)
        self._likeness = self.masks.sign_edges()
        if self._likeness:
            self._price.fit(self._likeness)
        if features := self.masks.learned_feature_mask:  # a network that has once learned the shortcut undoes a mask
            features.logits.data.copy_(torch.from_numpy(shortcut.anova.kept_share).clamp(1e-3, 0.9).logit())

    @property
    def are_on(self) -> bool:
        return self.shares is not None

    def offset(self, env: Tensor) -> Tensor:
        """To add to the logits of seeds in these environments, in the loss alone."""
        if self.shares is None:
            return torch.zeros((), device=env.device)
        return torch.from_numpy(self.shares.offsets).float().to(env.device)[env]

    def weight(self, input_id: Tensor) -> Tensor:
        """To multiply the losses of a batch's seeds by. It takes the place of `offset` in a regression."""
        if self.shares is None or self.shares.weights is None:
            return torch.ones((), device=input_id.device)
        positions = input_id.cpu() if self.masked_ids is None else torch.searchsorted(self.masked_ids, input_id.cpu())
        return torch.from_numpy(self.shares.weights)[positions].float().to(input_id.device)

    def validation_weight(self, x: Tensor, y: Tensor) -> Tensor:
        """Of each held-out node. Validation that is like training rewards the shortcut, unless it is so weighted."""
        if not self.are_on:
            return torch.ones(len(x), device=x.device)
        columns = self.seeds.coding.indicators(as_labels(y))
        features = as_matrix(x.detach().to_dense().nan_to_num())
        weight = self.verdict.weights_of(features.dot, columns)
        return torch.from_numpy(weight).float().to(x.device)

    def price(self) -> Tensor:
        """To add to each step's loss."""
        total = torch.zeros((), device=self.device)
        if self._price and (features := self.masks.learned_feature_mask):
            total = total + self._price.of_features(features)
        if self._price and self._likeness:
            total = total + self._price.of_edges(self.masks.invariant_between)
        return total


class Corrections(Correction):
    """Looks for a shortcut among a loader's input nodes, and says in a line what it found. Every rank must make one.

    If there is one, the loader keeps its environments from then on, and the masks of `model` start without it.
    Otherwise nothing changes: `offset` and `price` are 0, and `weight` is 1.
    """

    def __init__(self, loader: NeighborLoader, model: nn.Module, count: int = 3) -> None:
        masks_in(model)
        seeds = Seeds.of(loader, next(model.parameters()).device)
        super().__init__(seeds, look_for_a_shortcut(seeds, count), model)
        if seeds.group.rank == 0:
            logging.getLogger("inl_scale").warning(Verdict.in_words(self.verdict.reason, self.are_on))
        if self.verdict.shortcut:
            loader.hold_environments(torch.from_numpy(self.verdict.shortcut.table).long())
