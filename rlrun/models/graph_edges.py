"""How the features of edges reach the graph model's encoder and its pointer."""

import torch
from torch import Tensor, nn

from rlrun.models.policy import Tensors

EDGE_WIDTH = 16
# Scaled features are cut off here, so that a huge weight for a missing road does not swamp the rest.
FEATURE_LIMIT = 6.0
BALANCE_ROUNDS = 8
BALANCE_SHARPNESS = 10.0
# Scores start at 0, and this gain lets them grow about as fast as the rest learns.
SCORE_GAIN = 3.0
SCORE_LIMIT = 12.0
TINY = 1e-6
ROUNDING = 1e-5  # float32 values whose relative difference is less count as equal


def off_diagonal(count: int, device: torch.device) -> Tensor:
    """[count, count], True but for a node's edge to itself."""
    positions = torch.arange(count, device=device)
    return positions != positions.unsqueeze(1)


def real_and_present(edges: Tensor, adjacency: Tensor | None, node_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Of edges [B, N, N, E], as [B, 1, N, N]: those between real nodes, and of these the adjacent ones, less loops."""
    real = torch.ones_like(edges[..., 0], dtype=torch.bool).unsqueeze(1)
    if node_mask is not None:
        real = node_mask[:, None, :, None] & node_mask[:, None, None, :]
    present = real & off_diagonal(edges.shape[1], edges.device)
    return real, present if adjacency is None else present & adjacency.unsqueeze(1)


def edge_features(
    edges: Tensor, adjacency: Tensor | None, node_mask: Tensor | None, standardized: Tensor | None = None
) -> Tensor:
    """[B, N, N, 11 E + 2] from [B, N, N, E]: each number, and how it compares with the others at its two ends.

    Attention is slow to learn such comparisons. They are in the instance's own units, so any scale and size will do.
    With the same edges `standardized`, so will any origin.
    """
    values = edges.permute(0, 3, 1, 2)  # [B, E, N, N]
    real, present = real_and_present(edges, adjacency, node_mask)
    if standardized is None:
        values = torch.where(real, values, 0)
        absolute = values.sign() * values.abs().log1p()
    else:
        given = real if adjacency is None else _without_filler(values, real, adjacency.unsqueeze(1))
        values = _above_least(values, present, given)
        absolute = torch.where(given, standardized.permute(0, 3, 1, 2), 0)
    scaled = values / _typical_size(values, present)
    by_tail = scaled - _least(scaled, present, -1)
    by_head = scaled - _least(scaled, present, -2)
    by_both = by_tail - _least(by_tail, present, -2)
    flags = present.float()
    directed = torch.cat([scaled - 1, 2 * by_tail - 1, 2 * by_head - 1, 2 * by_both - 1, _balanced(by_both, flags)], 1)
    directed = torch.cat([directed.clamp(-FEATURE_LIMIT, FEATURE_LIMIT), flags - 1], 1)
    return torch.cat([directed, directed.transpose(2, 3), absolute], 1).permute(0, 2, 3, 1).contiguous()


def feature_count(features: int) -> int:
    """The width of `edge_features` for edges with so many numbers."""
    return 11 * features + 2


def _without_filler(values: Tensor, real: Tensor, adjacent: Tensor) -> Tensor:
    """Edges that are not adjacent count too, unless they all hold one value, as the zeros of a padded Graph do."""
    apart = real & off_diagonal(values.shape[-1], values.device)
    missing = apart & ~adjacent
    varied = _least(values, missing, (-2, -1)) < -_least(-values, missing, (-2, -1))
    return (real & adjacent) | (apart & varied)


def _above_least(values: Tensor, present: Tensor, given: Tensor) -> Tensor:
    """How far each given edge exceeds the instance's least. A tie is exactly 0, or it would shrink the typical size."""
    least = _least(values, present, (-2, -1))
    excess = values - least
    counted = given & off_diagonal(values.shape[-1], values.device) & (excess.abs() > ROUNDING * least.abs())
    return torch.where(counted, excess, 0)


def _typical_size(values: Tensor, present: Tensor) -> Tensor:
    """The geometric mean of the magnitudes that are not 0, which a few outliers hardly move."""
    counted = present & (values != 0)
    logs = torch.where(counted, values.abs(), 1).log().sum((-2, -1), keepdim=True)
    return (logs / counted.float().sum((-2, -1), keepdim=True).clamp(min=1)).exp()


def _least(values: Tensor, present: Tensor, axis: int | tuple[int, int]) -> Tensor:
    least = torch.where(present, values, torch.inf).amin(axis, keepdim=True)
    return torch.where(least < torch.inf, least, 0)


def _balanced(costs: Tensor, present: Tensor) -> Tensor:
    """Each edge's share of a soft matching that prefers small costs (Sinkhorn's scaling), spread over about 0 to 3."""
    shares = present * (-BALANCE_SHARPNESS * costs.clamp(0.0, FEATURE_LIMIT)).exp()
    for _ in range(BALANCE_ROUNDS):
        shares = shares / (shares.sum(-2, keepdim=True) + TINY)
        shares = shares / (shares.sum(-1, keepdim=True) + TINY)
    return 3 * shares.sqrt()


class EdgeAttention(nn.Module):
    """Attention that edges bias, and that also averages the edges along which it looks."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.bias = nn.Linear(EDGE_WIDTH, heads, bias=False)
        self.project = nn.Linear(heads * EDGE_WIDTH, width, bias=False)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, edges: Tensor) -> Tensor:
        """[B, N, D], from [B, heads, N, D / heads] and embedded edges [B, N, N, EDGE_WIDTH]."""
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        scores = torch.add(scores, self.bias(edges).permute(0, 3, 1, 2), alpha=SCORE_GAIN)
        if visible is not None:
            scores = torch.where(visible, scores, -torch.inf) if visible.dtype == torch.bool else scores + visible
        weights = scores.softmax(-1)
        attended: Tensor = self.project((weights.transpose(1, 2) @ edges).flatten(2))
        return attended + (weights @ value).transpose(1, 2).flatten(2)


class EdgePointer(nn.Module):
    """Scores every edge once. A candidate's logit then gains from its edges to the query's nodes (current, first).

    It also weighs how well the candidate is joined to the other nodes that are still legal, in each direction:
    one that nothing else leads to is urgent, and one that leads nowhere is a dead end.
    """

    def __init__(self, width: int, features: int, pointers: int) -> None:
        super().__init__()
        self.pointers = pointers
        self.ends = nn.Linear(width, 2 * EDGE_WIDTH, bias=False)
        self.deep = nn.Linear(EDGE_WIDTH, max(1, pointers), bias=False)
        self.direct = nn.Linear(feature_count(features), max(1, pointers), bias=False)
        self.gates = nn.Linear(width + 1, pointers + 2)
        for parameter in (self.deep.weight, self.direct.weight, *self.gates.parameters()):
            nn.init.zeros_(parameter)

    def remember(self, embedded: Tensor, features: Tensor, edges: Tensor) -> Tensors:
        """Tables by node, from nodes [B, N, D] and the edges' features and embeddings [B, N, N, ...]."""
        tails, heads = self.ends(embedded).chunk(2, -1)
        hidden = (edges + tails.unsqueeze(2) + heads.unsqueeze(1)).relu()
        raw = (self.deep(hidden) + self.direct(features)).float()
        scores = (SCORE_LIMIT * torch.tanh(raw * (SCORE_GAIN / SCORE_LIMIT))).unbind(-1)
        flows = scores[0].exp() * off_diagonal(embedded.shape[1], embedded.device)
        tables = {f"edges{i}": nn.functional.pad(scores[i], (0, 0, 0, 1)) for i in range(self.pointers)}
        return tables | {"flows": flows}

    def forward(self, rows: list[Tensor], flows: Tensor, query: Tensor, mask: Tensor) -> Tensor:
        """What to add to the logits [B, Q, N]. `rows` are the pointers' rows of their tables."""
        legal = mask.to(flows.dtype)
        left = legal.sum(-1, keepdim=True).clamp(min=1)
        gates = self.gates(torch.cat([query, (4 / left).to(query.dtype)], -1)).float().split(1, -1)
        inward, outward = (((legal @ table).float() + TINY).log() for table in (flows, flows.transpose(1, 2)))
        total = (gates[-2] - 0.5) * inward + gates[-1] * outward
        for gate, row in zip(gates, rows, strict=False):
            total = torch.addcmul(total, 1 + gate, row)
        return total
