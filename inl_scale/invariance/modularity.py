"""INL's environment inference (Li et al., 2023, Eq. 4 and 5): clustering the variant graph by modularity."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from inl_scale.invariance.edge_draws import DrawnEdges, EdgeDraws
from inl_scale.invariance.masks import Masks, masks_in
from inl_scale.loader.plan import plan_pass, shard
from inl_scale.ops.blocks import Block, Blocks
from inl_scale.ops.collectives import Group
from inl_scale.ops.layers import Affine, Fold, glorot, unmasked
from inl_scale.ops.sparse import Rows, dense, spmm
from inl_scale.ops.threads import in_parallel, threads_for_tasks
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader

CLUSTER_LR = 0.01
FIRST_STEPS = 20
FIRST_ROUNDS = 5  # of those steps, at most
SADDLE = 0.05  # a lower modularity is still that of the uniform start, which a few steps an epoch would not leave
FOLLOWING_STEPS = 2  # once the clustering has only to follow the masks
CLUSTER_FANOUT = (5, 3)  # at most; a few neighbours tell a node's community
FEWEST_DRAWN = 512  # seeds of a clustering step, for a user's loader of small batches


def edge_shares(links: Tensor) -> Tensor:
    """P: the share of the variant edge weight that joins each pair of clusters, from S = C^T A^S C."""
    symmetric = links + links.T
    return symmetric / symmetric.sum().clamp(min=1e-30)


def modularity_matrix(links: Tensor) -> Tensor:
    """Eq. 5. Rows of C sum to 1, so the clusters' degrees are the row sums of P."""
    shares = edge_shares(links)
    return shares - torch.diag(shares.sum(dim=1) ** 2)


def clustering_loss(links: Tensor, balance: float) -> Tensor:
    """Eq. 4, plus DMoN's collapse term: alone, Eq. 4 prefers one cluster to any weak partition."""
    count = len(links)
    b = modularity_matrix(links)
    others = b.masked_fill(torch.eye(count, dtype=torch.bool, device=b.device), -torch.inf)
    contrastive = -(b.diagonal() - others.logsumexp(dim=1)).mean()
    return contrastive + balance * (count**0.5 * edge_shares(links).sum(dim=1).norm() - 1)


class ClusterNetwork(nn.Module):
    """C = softmax(GNN^C(X^S, A^S)), where each layer averages over a node and its neighbours.

    Features are centred and the activation is odd, so no direction is common to all nodes. Otherwise
    the balance term swamps the gradient, and C stays at the saddle where every row is uniform.
    """

    mean: Tensor

    def __init__(self, mean: list[float], hidden: int, layers: int, clusters: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float64), persistent=False)
        self.weight = nn.ParameterList(glorot(width, hidden) for width in [len(mean), *[hidden] * (layers - 1)])
        self.output = Affine(hidden, clusters)

    def forward(self, x: Rows, blocks: Sequence[Block], fold: Fold) -> Tensor:
        first = fold(self.weight[0])
        h = x @ first - self.mean @ first
        for layer, (weight, block) in enumerate(zip(self.weight, blocks)):
            h = h[: block.pattern.shape[1]]
            h = (block.own(h) + block.gather(h)) / (1 + block.degree)[:, None]
            h = (h @ weight if layer else h).tanh()
        return self.output(h).softmax(dim=1)


class ModularityEnvironments(nn.Module):
    """Infers environments for a loader's seeds, by clustering the variant part of the graph for modularity.

    These are Eq. 4 and 5 of Li et al. (2023), on mini-batches of edges. It has its own optimiser, and needs no DDP.

    Args:
        in_channels: The number of node features.
        count: The number of environments, K.
        hidden_channels: The width of the clustering network.
        balance: The weight of the term that keeps clusters filled. 0 gives the paper's loss.
        layers: The clustering network's rounds of message passing.
        mean: The mean of the features. By default it is measured at the first refresh.

    Example:
        >>> inl_scale.ModularityEnvironments(data.num_features).refresh(loader, masked).shape
        torch.Size([200])
    """

    def __init__(
        self,
        in_channels: int,
        count: int = 3,
        hidden_channels: int = 32,
        balance: float = 0.5,
        *,
        layers: int = 2,
        mean: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if count < 2:
            raise InputError(f"count is {count}: ask for two or more environments")
        self.count = count
        self.balance = balance
        self.network = ClusterNetwork(list(mean or [0.0] * in_channels), hidden_channels, layers, count)
        self.optimizer = torch.optim.Adam(self.network.parameters(), CLUSTER_LR, fused=True)
        self.is_centred = mean is not None
        self.seed: int | None = None
        self.refreshes = 0
        self.figures: dict[str, float] = {}  # of the last clustering step

    @property
    def modularity(self) -> float:
        return self.figures.get("modularity", 0.0)

    def get_extra_state(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("is_centred", "seed", "refreshes", "figures")}
        return state | {"mean": self.network.mean, "optimizer": self.optimizer.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.network.to(state["mean"].dtype).mean.copy_(state.pop("mean"))
        self.optimizer.load_state_dict(state.pop("optimizer"))
        vars(self).update(state)

    def refresh(self, loader: NeighborLoader, masks: nn.Module | None = None, steps: int | None = None) -> Tensor:
        """Cluster what the masks leave out. The loader's batches then carry each seed's environment as `env`.

        Every rank must call this. Environments that `Corrections` found stay as they are.

        Args:
            loader: The `NeighborLoader` of the training nodes.
            masks: A `Masked` model, whose device the clustering moves to. Without one, the whole graph is clustered.
            steps: The number of clustering steps. By default it is 20 to 100 in the first call, and 2 in later ones.

        Returns:
            The environment of each of the loader's input nodes.
        """
        rounds = FIRST_ROUNDS if steps is None and not self.refreshes else 1
        steps = (FOLLOWING_STEPS if self.refreshes else FIRST_STEPS) if steps is None else steps
        if masks is not None and not self.refreshes:
            self.to(next(masks.parameters()).device)
        if not loader.holds_environments or loader.environments is None:
            draw_size = max(loader.batch_size or 1, FEWEST_DRAWN)
            loader.environments = self.infer(loader, masks, steps, draw_size, rounds=rounds)
        return cast(Tensor, loader.environments)

    @torch.enable_grad()
    @threads_for_tasks()
    def infer(
        self,
        loader: NeighborLoader,
        masks: nn.Module | None,
        steps: int,
        draw_size: int,
        mask_hops: int = 0,
        rounds: int = 1,
    ) -> Tensor:
        """Take `steps` clustering steps on `draw_size` seeds each, and return each input node's environment.

        It samples only the hops that its network reads, and the `mask_hops` that the edge mask reads beyond those.
        While the modularity stays near 0, it repeats the steps, for at most `rounds` in all.
        """
        fanout = loader.node_sampler.num_neighbors[: len(self.network.weight) + mask_hops]
        loader = loader.with_fanout([min(count, most) for count, most in zip(fanout, cycle(CLUSTER_FANOUT))])
        variant = None if masks is None else masks_in(masks)
        device = self.network.mean.device
        sharing, seed = loader.group_and_seed()
        group = sharing if loader.distributed else Group.current(device)
        group = group if group.device == device else replace(group, device=device)
        self.seed = seed if self.seed is None else self.seed
        self.refreshes += 1
        if not self.is_centred:
            self._centre(loader, group)
        edges = EdgeDraws(loader, device, draw_size)
        for key in ("cluster", *(f"cluster {again}" for again in range(1, rounds))):
            self._fit(edges.draws(steps, self.seed, key, self.refreshes), variant, group)
            if rounds > 1 and group.share_object(self.modularity) >= SADDLE:
                break
        most = len(loader.dataset) if edges.fits_one_batch else 4 * loader.micro_batch
        return self._assigned(loader, variant, most, group if loader.distributed else Group())

    @torch.no_grad()
    def _centre(self, loader: NeighborLoader, group: Group) -> None:
        """Centre the clustering network's features, and give every rank the first one's weights."""
        nodes = loader.input_data.node.numpy()
        _, blocks = next(loader.blocks(plan_pass(nodes[:: 1 + len(nodes) // 1024], len(nodes)), Group()))
        x = dense(blocks.x)[: blocks.batch_size]
        self.network.to(x.dtype).mean.copy_(x.mean(dim=0))
        for tensor in (self.network.mean, *self.network.parameters()):
            group.share(tensor.data, 0)
        self.is_centred = True

    def _fit(self, draws: Iterator[list[DrawnEdges]], masks: Masks | None, group: Group) -> None:
        """A step down the loss of all ranks' edges for each draw."""
        parameters = list(self.network.parameters())
        is_on_cpu = parameters[0].is_cpu
        previous = None
        figures = {}
        for parts in draws:
            if parts is not previous:  # the masks are constants here, so a reused batch keeps them
                previous = parts
                variant: dict[int, tuple[Tensor, Tensor | None, Fold]] = {}
            links = in_parallel(partial(self._links_at, masks, parts, variant), range(len(parts)), is_on_cpu)
            own = sum((each.detach() for each in links), parameters[0].new_zeros(self.count, self.count))
            total = group.sum_(own).requires_grad_()
            loss = clustering_loss(total, self.balance)
            self.optimizer.zero_grad()
            gradients_of = partial(
                torch.autograd.grad, inputs=parameters, grad_outputs=torch.autograd.grad(loss, total)
            )
            for parameter, *terms in zip(parameters, *in_parallel(gradients_of, links, is_on_cpu)):
                parameter.grad = torch.stack(terms).sum(dim=0) if terms else None
            group.sum_gradients_(parameters)
            self.optimizer.step()
            figures = {"cluster_loss": loss.detach(), "modularity": modularity_matrix(total.detach()).trace()}
        self.figures = {name: float(value) for name, value in figures.items()}

    def _links_at(self, masks: Masks | None, parts: list[DrawnEdges], variant: dict[int, Any], at: int) -> Tensor:
        if at not in variant:
            variant[at] = self.variant_part(masks, parts[at])
        return self.links(parts[at], *variant[at])

    def _around(self, masks: Masks | None, blocks: Blocks) -> tuple[Tensor | None, Fold]:
        return (None, unmasked) if masks is None else masks.variant_part(blocks, len(self.network.weight))

    @torch.no_grad()
    def variant_part(self, masks: Masks | None, part: DrawnEdges) -> tuple[Tensor, Tensor | None, Fold]:
        """The drawn edges' variant weights, and the variant masks of the batch around them."""
        share = None if masks is None else masks.variant_between(part.blocks, part.pairs)
        return part.weight if share is None else part.weight * share, *self._around(masks, part.blocks)

    def clusters(self, blocks: Blocks, mask: Tensor | None, fold: Fold) -> Tensor:
        """The seeds' rows of C."""
        layers = len(self.network.weight)
        return self.network(blocks.x, [blocks.block(hops, mask) for hops in reversed(range(layers))], fold)

    def links(self, part: DrawnEdges, weight: Tensor, mask: Tensor | None, fold: Fold) -> Tensor:
        """S = sum over the drawn edges of (1 - mask_uv) c_u c_v^T."""
        clusters = self.clusters(part.blocks, mask, fold)
        return clusters.T @ spmm(part.pairs, weight, clusters)

    @torch.no_grad()
    def _assigned(self, loader: NeighborLoader, masks: Masks | None, most: int, group: Group) -> Tensor:
        device = self.network.mean.device
        plan = plan_pass(loader.input_data.node.numpy(), most, self.seed or 0, "assign", self.refreshes)
        found = torch.zeros(len(loader.dataset), dtype=torch.long, device=device)
        pieces = found.split([len(micro.seeds) for micro in plan])

        def assign(position: int) -> None:
            blocks = loader.blocks_of(plan[position]).to(device)
            pieces[position].copy_(self.clusters(blocks, *self._around(masks, blocks)).argmax(dim=1))

        sharing = loader.group_and_seed()[0]
        in_parallel(assign, shard(plan, sharing.rank, sharing.size), device.type == "cpu" and loader.is_thread_safe)
        return group.sum_(found).cpu()
