"""Multi-head self-attention over a graph's nodes (Kool et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.models.graph_edges import EdgeAttention

MAX_SLOPE = 2.0


def split_heads(values: Tensor, heads: int) -> Tensor:
    """[B, N, D] as [B, heads, N, D / heads]."""
    return values.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(values: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    return values.transpose(1, 2).flatten(2)


def node_mean(values: Tensor, real: Tensor | None) -> Tensor:
    """[B, N, D] averaged over the nodes where `real` [B, N, 1] holds, as [B, 1, D]."""
    if real is None:
        return values.mean(1, keepdim=True)
    return torch.where(real, values, 0).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)


def euclidean_distances(points: Tensor) -> Tensor:
    """[B, N, N] between points [B, N, C]."""
    squares = torch.zeros_like(points[..., :1])
    for axis in points.split(1, -1):
        squares = squares + (axis - axis.transpose(1, 2)).square()
    return squares.sqrt()


def relative_distances(distances: Tensor, node_mask: Tensor | None) -> Tensor:
    """`distances` [B, N, N] in units of twice the mean distance to the nearest other place.

    In these units a neighbourhood looks alike in graphs of any size and scale.
    """
    real = None if node_mask is None else node_mask.unsqueeze(-1)
    if real is not None:
        distances = torch.where(real & real.transpose(1, 2), distances, 0)
    nearest = torch.where(distances > 0, distances, torch.inf).amin(-1, keepdim=True)
    return distances / (2 * node_mean(nearest, real)).clamp(min=1e-12)


class NodeNorm(nn.Module):
    """Layer norm, or instance norm over a graph's real nodes. Neither depends on the rest of the batch."""

    def __init__(self, width: int, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, nodes: Tensor, real: Tensor | None) -> Tensor:
        """Normalise nodes [B, N, D], of which `real` [B, N, 1] are no padding."""
        if self.kind == "layer":
            return F.layer_norm(nodes, self.weight.shape, self.weight, self.bias)
        centered = nodes - node_mean(nodes, real)
        return torch.addcmul(self.bias, centered, self.weight * (node_mean(centered.square(), real) + 1e-5).rsqrt())


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward block, each with a residual connection and a norm."""

    def __init__(self, width: int, heads: int, feedforward: int, norm: str, edges: bool) -> None:
        super().__init__()
        self.heads = heads
        self.project_in = nn.Linear(width, 3 * width, bias=False)
        self.project_out = nn.Linear(width, width)
        self.feedforward = nn.Sequential(nn.Linear(width, feedforward), nn.ReLU(), nn.Linear(feedforward, width))
        self.first_norm = NodeNorm(width, norm)
        self.second_norm = NodeNorm(width, norm)
        self.edge_attention = EdgeAttention(width, heads) if edges else None

    def forward(self, nodes: Tensor, visible: Tensor | None, real: Tensor | None, edges: Tensor | None) -> Tensor:
        """Nodes [B, N, D] in and out. `visible` is the attention's mask or bias."""
        query, key, value = (split_heads(part, self.heads) for part in self.project_in(nodes).chunk(3, -1))
        if self.edge_attention is None:
            attended = join_heads(F.scaled_dot_product_attention(query, key, value, visible))
        else:
            attended = self.edge_attention(query, key, value, visible, edges)
        nodes = self.first_norm(nodes + self.project_out(attended), real)
        return self.second_norm(nodes + self.feedforward(nodes), real)


class GraphEncoder(nn.Module):
    """A linear embedding of the nodes, then layers of self-attention."""

    def __init__(
        self, features: int, width: int, layers: int, heads: int, feedforward: int, norm: str, edges: bool = False
    ) -> None:
        super().__init__()
        self.heads = heads
        self.embed = nn.Linear(features, width)
        self.layers = nn.ModuleList(EncoderLayer(width, heads, feedforward, norm, edges) for _ in range(layers))

    def forward(
        self,
        nodes: Tensor,
        adjacency: Tensor | None = None,
        node_mask: Tensor | None = None,
        distances: Tensor | None = None,
        edges: Tensor | None = None,
    ) -> Tensor:
        """Embeds [B, N, F] as [B, N, D]. Node i attends to itself, and to each real j with adjacency[i, j].

        With `distances` [B, N, N], the first head still sees the whole graph and each later one less far.
        `edges` are already embedded, as [B, N, N, EDGE_WIDTH].
        """
        visible = adjacency
        real = None
        if node_mask is not None:
            real = node_mask.unsqueeze(-1)
            nodes = torch.where(real, nodes, 0)
            visible = node_mask.unsqueeze(1) if visible is None else visible & node_mask.unsqueeze(1)
        if visible is not None:
            positions = torch.arange(nodes.shape[1], device=nodes.device)
            visible = (visible | (positions == positions.unsqueeze(1))).unsqueeze(1)
        if distances is not None:
            slopes = torch.linspace(0, -MAX_SLOPE, self.heads, device=nodes.device).view(-1, 1, 1)
            penalty = slopes * distances.unsqueeze(1)
            visible = penalty if visible is None else torch.where(visible, penalty, -torch.inf)
        embedded = self.embed(nodes)
        for layer in self.layers:
            embedded = layer(embedded, visible, real, edges)
        return embedded
