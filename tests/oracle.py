"""The methods on a whole graph with dense matrices, written from the equations.

It shares the product's parameters and none of its code. a[v, u] is the weight of the edge from u to v.
"""

import math

import numpy as np
import torch
from torch.nn import functional


def dense_graph(nodes, edges, visible, directed=False):
    """Features and adjacency of the first `visible` nodes, from the arrays that the store was made of."""
    a = np.zeros((len(nodes.y),) * 2)
    weight = np.ones(len(edges.source)) if edges.weight is None else edges.weight.astype(np.float32)
    np.maximum.at(a, (edges.target, edges.source), weight)
    a = a if directed else np.maximum(a, a.T)
    np.fill_diagonal(a, 0)
    training = int(0.6 * len(a))
    a /= a[:training, :training][a[:training, :training] > 0].mean()
    x = nodes.x if isinstance(nodes.x, np.ndarray) else nodes.x.toarray()
    return torch.tensor(x[:visible].astype(np.float32)).double(), torch.tensor(a[:visible, :visible])


def inputs(x):
    """Without the columns that never vary in training, and within six deviations or training's own range."""
    columns = []
    for column in x.T:
        seen = column[:54].sort().values
        low, high = seen[1], seen[-2]
        if high > low:  # a value twenty times the others' range away is wild, and sets no bound
            seen = seen[(seen >= low - 20 * (high - low)) & (seen <= high + 20 * (high - low))]
        reach = 6 * seen.std(correction=0)
        if reach > 0:
            columns.append(column.clamp(min(seen[0], seen.mean() - reach), max(seen[-1], seen.mean() + reach)))
    return torch.stack(columns, 1)


def mean_matrix(a):
    return a / a.sum(1, keepdim=True).clamp(min=1)


def gcn_matrix(a, unmasked):
    own, source = 1 + a.sum(1), 1 + unmasked.sum(1)
    return a / (own[:, None] * source[None]).sqrt() + torch.diag(1 / own)


def sage(net, x, a, unmasked):
    for own, near, bias in zip(net.own, net.near, net.bias):
        x = (x @ own + mean_matrix(a) @ x @ near + bias).relu()
    return x


def gcn(net, x, a, unmasked):
    for layer in net.linear:
        x = torch.relu(gcn_matrix(a, unmasked) @ x @ layer.weight + layer.bias)
    return x


def gat(net, x, a, unmasked):
    for weight, (as_source, as_target), bias in zip(net.weight, net.attend, net.bias):
        heads = []
        for h, source, target in zip((x @ weight).chunk(len(as_source), dim=1), as_source, as_target):
            scores = (a + torch.eye(len(a))) * functional.leaky_relu((h @ target)[:, None] + h @ source, 0.2).exp()
            heads.append(scores / scores.sum(1, keepdim=True) @ h)
        x = (torch.cat(heads, 1) + bias).relu()
    return x


def gcnii(net, x, a, unmasked):
    h = first = (x @ net.entry.weight + net.entry.bias).relu()
    for layer, weight in enumerate(net.weight, 1):
        beta = math.log(1 / layer + 1)
        identity = torch.eye(len(weight), dtype=x.dtype)
        h = ((0.9 * gcn_matrix(a, unmasked) @ h + 0.1 * first) @ ((1 - beta) * identity + beta * weight)).relu()
    return h


def gpr(net, x, a, unmasked):
    h = (x @ net.entry.weight + net.entry.bias).relu() @ net.second.weight + net.second.bias
    return sum(gamma * gcn_matrix(a, unmasked).matrix_power(k) @ h for k, gamma in enumerate(net.gamma)).relu()


def residual(net, x, a, unmasked):
    h = (x @ net.entry.weight + net.entry.bias).relu()
    for norm, inner, outer in zip(net.norm, net.inner, net.outer):
        g = _layer_norm(h, norm)
        h = h + (torch.cat([g, mean_matrix(a) @ g], 1) @ inner.weight + inner.bias).relu() @ outer.weight + outer.bias
    return _layer_norm(h, net.norm[-1])


BACKBONES = {"sage": sage, "gcn": gcn, "gat": gat, "gcnii": gcnii, "gpr": gpr, "residual": residual}


def edge_mask(model, x, a):
    """Eq. 2, for every pair of nodes."""
    mask = model.edge_mask
    if mask is None:
        return torch.ones_like(a)
    if model.architecture.mask_network == "ego":
        hidden = sage(mask.network, x, a, a)
    elif model.architecture.mask_network == "own":
        hidden = (x @ mask.network.weight).relu()
    else:
        x = x if mask.summariser.projection is None else x @ mask.summariser.projection
        summary = torch.cat([x, mean_matrix(a) @ x, mean_matrix(a) @ mean_matrix(a) @ x, torch.ones(len(x), 1)], 1)
        hidden = (summary @ mask.network.weight).relu()
    z = hidden @ mask.output.weight.T
    return (z @ z.T).sigmoid() * (z @ z.T >= getattr(mask, "cut", -math.inf))


def feature_mask(model):
    return 1 if model.feature_mask is None else model.feature_mask.logits.sigmoid()


def logits(model, x, a, stored=None):
    """`stored` is the graph before an editor changed it."""
    stored = a if stored is None else stored
    backbone = BACKBONES[model.architecture.backbone]
    h = backbone(model.backbone, x * feature_mask(model), a * edge_mask(model, x, a), stored)
    h = (h @ model.head_hidden.weight + model.head_hidden.bias).relu()
    return h @ model.head_output.weight + model.head_output.bias


def _layer_norm(h, norm):
    return (h - h.mean(1, keepdim=True)) / (
        h.var(1, keepdim=True, correction=0) + 1e-5
    ).sqrt() * norm.weight + norm.bias


def member_logits(model, x, a, labels, smooths=False):
    """Return [nodes, members, outputs] of the default network. `labels` are each node's, as [nodes, hops, classes]."""
    trunk = model.backbone
    gain = 1 if model.edge_mask is None else 2
    masked = a * edge_mask(model, x, a) * gain
    degree = masked.sum(1, keepdim=True)
    mean = (masked + torch.diag((1 - degree[:, 0]).clamp(min=0))) / degree.clamp(min=1)
    kept = gain * feature_mask(model) * torch.ones(x.shape[1]).to(x)
    has_words = model.architecture.has_words
    numbers = x[:, :0] if has_words else x
    words = x * kept * trunk.encoder.word_scales
    log_degree = a.sum(1, keepdim=True).log1p()
    first = torch.cat([mean @ log_degree, 0 * log_degree, mean @ numbers], 1)
    table = torch.stack([torch.cat([log_degree, log_degree - mean @ log_degree, numbers], 1), first, mean @ first], 1)
    scales = torch.cat([torch.ones(2).to(x), kept[: numbers.shape[1]]])
    fitted = trunk.aggregates
    z = ((table - fitted.center) * fitted.inverse_scale).clamp(-4, 4) * scales
    ramps = (((table[..., None] - fitted.knots) * fitted.slopes).clamp(0, 1) - (fitted.slopes > 0) / 2) * scales[
        :, None
    ]

    def read(reader, values):
        return torch.tensordot(values, reader.weight, values.ndim - 1)

    def of_labels(reader):
        return 0 if reader.labels is None else read(reader.labels, 4 * labels)

    def hidden(net):
        return read(net.entry, z[:, 0, 2:]) + net.entry_bias + (words @ net.words if has_words else 0)

    found = []
    for name, net in trunk.members.items():
        start = 0 if "degrees" in name else 1
        if name.startswith("linear"):
            out = read(net.numbers, z[..., start:]) + of_labels(net.plus_labels)
            out = out + sum(mean.matrix_power(hop) @ words @ net.words[:, hop] for hop in range(3 * has_words))
        elif name.startswith("curves"):
            own = ramps[:, :, start:] / 2
            h = (read(net.entry, own) + net.entry_bias + of_labels(net.entry_labels)).relu()
            out = read(net.skip, own) + h @ net.output + of_labels(net.plus_labels)
        elif name == "deep":
            h = read(net.entry, z[:, :2, 1:]) + net.entry_bias
            if has_words:
                own, near = (words @ net.words).chunk(2, 1)
                h = h + own + mean @ near
            h = h.relu()
            g = _layer_norm(h, net.norm[0])
            inner = (torch.cat([g, mean @ g], 1) @ net.inner[0].weight + net.inner[0].bias).relu()
            out = _layer_norm(h + inner @ net.outer[0].weight + net.outer[0].bias, net.norm[1]) @ net.output
        elif name == "gcn":
            out = gcn_matrix(masked, a) @ (gcn_matrix(masked, a) @ hidden(net)).relu() @ net.output
        else:
            own = (degree / degree.clamp(min=1e-6)).clamp(min=1)
            spread = (masked + torch.diag(own[:, 0])) / (degree + own)
            out = (spread.matrix_power(8 * smooths) @ hidden(net)).relu() @ net.output
        found.append(out + net.bias + model.prior)
    return torch.stack(found, 1)


def losses(scores, y):
    y = torch.as_tensor(y[: len(scores)]).long()
    if y.ndim == 1:
        return -scores.log_softmax(1)[range(len(y)), y]
    each = -torch.where(y == 1, functional.logsigmoid(scores), functional.logsigmoid(-scores))
    return (each * (y >= 0)).sum(1) / (y >= 0).sum(1)


def flat_gradient(value, parameters, create_graph=False):
    return torch.cat(
        [each.flatten() for each in torch.autograd.grad(value, list(parameters), create_graph=create_graph)]
    )


def objective(name, weight, model, scores, y, environment):
    groups = [environment == each for each in environment.unique()]
    risks = torch.stack([losses(scores, y)[group].mean() for group in groups])
    if name == "gradient-variance":  # Eq. 8
        gradients = torch.stack(
            [flat_gradient(risk, [each for each in model.parameters() if each.requires_grad], True) for risk in risks]
        )
        return risks.mean() + weight * gradients.var(0, correction=0).sum()
    if name == "irm":
        scale = torch.ones((), dtype=scores.dtype, requires_grad=True)
        slopes = [flat_gradient(losses(scores * scale, y)[group].mean(), [scale], True) for group in groups]
        return risks.mean() + weight * torch.cat(slopes).square().mean()
    if name == "groupdro":  # the first step, from equal weights
        ascended = (weight * risks.detach()).exp()
        return (ascended / ascended.sum() * risks).sum()
    return risks.mean() + weight * ((risks - risks.mean()) ** 2).mean() if name == "vrex" else risks.mean()


def modularity(network, model, x, a):
    """Eq. 5: B, and the clusters' shares of the degree."""
    variant = a * (1 - edge_mask(model, x, a)).detach()
    h = (x - x.new_tensor(model.schema.scaling.mean)) * (1 - feature_mask(model)).detach()
    for weight in network.weight:
        h = (mean_matrix(variant + torch.eye(len(a))) @ h @ weight).tanh()
    c = (h @ network.output.weight + network.output.bias).softmax(1)
    d, twice_m = variant.sum(1, keepdim=True), variant.sum()
    return (c.T @ variant @ c - torch.diag(torch.diag(c.T @ d @ d.T @ c)) / twice_m) / twice_m, c.T @ d / twice_m


def clustering_loss(b, shares, balance):
    """Eq. 4, and the balance term."""
    count = len(b)
    terms = [(b[k, k].exp() / sum(b[k, j].exp() for j in range(count) if j != k)).log() for k in range(count)]
    return -sum(terms) / count + balance * (math.sqrt(count) * shares.norm() - 1)
