"""A pointer decoder: a query glimpses at the legal nodes, then scores each one."""

import math

import torch
from torch import Tensor, nn

from rlrun.models.distributions import MASKED
from rlrun.models.graph_edges import EdgePointer
from rlrun.models.graph_encoder import join_heads, node_mean, split_heads
from rlrun.models.policy import Tensors

# The slope on distance starts at 0, and this gain lets it grow about as fast as the rest learns.
SLOPE_GAIN = 3.0
GENTLE_GAIN = 0.1
NARROW = 16


def rows_at(table: Tensor, index: Tensor) -> Tensor:
    """Rows `index` [B, Q] of `table` [B, R, D], as [B, Q, D]. It is several times as fast as gather."""
    offsets = torch.arange(table.shape[0], device=index.device).unsqueeze(1) * table.shape[1]
    return table.flatten(0, 1).index_select(0, (index + offsets).flatten()).view(*index.shape, table.shape[2])


def comparisons(nodes: Tensor, pointers: list[Tensor], queries: int) -> Tensor:
    """[B, Q, N, (1 + P) F]: the features of `nodes` [B, N, F], and how far each is from that of P `pointers` [B, Q].

    A score is then linear in a prize and a distance, which attention takes many updates to find.
    """
    parts = [nodes.unsqueeze(1).expand(-1, queries, -1, -1)]
    for pointer in pointers:
        somewhere = (pointer >= 0) & (pointer < nodes.shape[1])
        gaps = (nodes.unsqueeze(1) - rows_at(nodes, torch.where(somewhere, pointer, 0)).unsqueeze(2)).abs()
        parts.append(gaps * somewhere[..., None, None])
    return torch.cat(parts, -1)


class NodeContext(nn.Module):
    """Scores what changes about each node from one decision to the next, without encoding the graph again."""

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.project = nn.Linear(features, NARROW)
        self.project_nodes = nn.Linear(width, NARROW, bias=False)
        self.project_query = nn.Linear(width, NARROW + features, bias=False)
        self.deep = nn.Parameter(torch.zeros(NARROW))
        self.direct = nn.Parameter(torch.zeros(features))

    def forward(self, nodes: Tensor, query: Tensor, features: Tensor) -> Tensor:
        """[B, Q, N], from projected nodes [B, N, NARROW], the query [B, Q, D] and features [B, Q, N, K]."""
        shift, weights = self.project_query(query).unsqueeze(2).split([NARROW, features.shape[-1]], -1)
        hidden = (self.project(features) + nodes.unsqueeze(1) + shift).relu()
        direct = (features * (self.direct + GENTLE_GAIN * weights)).sum(-1)
        scores: Tensor = SLOPE_GAIN * (hidden @ self.deep + direct)
        return scores.float()


class PointerDecoder(nn.Module):
    """Queries do not attend to each other, so any number of starts and time steps go through in one call."""

    def __init__(
        self,
        width: int,
        heads: int,
        pointers: int,
        context: int,
        logit_clip: float,
        critic: bool,
        spatial: bool,
        gentle: bool,
        edge_features: int = 0,
        node_context: int = 0,
    ) -> None:
        """A query is made of the whole graph, `pointers` nodes (current, first) and `context` features.

        If `spatial`, it also learns how much a node's distance from the first pointer counts against it.
        If `gentle`, the first policy is nearly uniform. Layer norm needs that: it leaves what all nodes
        share in each embedding, which would saturate the logits.
        """
        super().__init__()
        self.heads = heads
        self.logit_clip = logit_clip
        self.gentle = gentle
        self.project_nodes = nn.Linear(width, 3 * width, bias=False)
        self.project_graph = nn.Linear(width, width)
        self.project_pointers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(pointers))
        self.no_node = nn.Parameter(torch.zeros(1, 1, width)) if pointers else None
        self.project_context = nn.Linear(context, width, bias=False) if context else None
        self.slope = nn.Linear(width, 1) if spatial and pointers else None
        for parameter in self.slope.parameters() if self.slope else ():
            nn.init.zeros_(parameter)
        self.value = nn.Sequential(nn.Linear(2 * width + 1, width), nn.ReLU(), nn.Linear(width, 1)) if critic else None
        self.edges = EdgePointer(width, edge_features, pointers) if edge_features else None
        self.node_context = NodeContext(width, node_context) if node_context else None

    def remember(self, embedded: Tensor, node_mask: Tensor | None, distances: Tensor | None) -> Tensors:
        """All that depends on the embeddings [B, N, D] alone."""
        keys, values, targets = self.project_nodes(embedded).chunk(3, -1)
        real = None if node_mask is None else node_mask.unsqueeze(-1)
        if self.gentle:
            targets = GENTLE_GAIN * (targets - node_mean(targets, real))
        keys = split_heads(keys, self.heads)
        memory = {
            "keys": (keys / math.sqrt(keys.shape[-1])).transpose(2, 3).contiguous(),
            "values": split_heads(values, self.heads).contiguous(),
            "targets": (targets / math.sqrt(targets.shape[-1])).transpose(1, 2).contiguous(),
            "graph": self.project_graph(node_mean(embedded, real)),
        }
        if self.no_node is not None:
            padded = torch.cat([embedded, self.no_node.expand(embedded.shape[0], 1, -1)], 1)
            memory |= {f"pointer{i}": project(padded) for i, project in enumerate(self.project_pointers)}
        if self.slope is not None and distances is not None:
            memory["distances"] = nn.functional.pad(distances, (0, 0, 0, 1))
        if self.node_context is not None:
            memory["narrow"] = self.node_context.project_nodes(embedded)
        return memory

    def forward(
        self,
        memory: Tensors,
        pointers: list[Tensor],
        context: Tensor | None,
        mask: Tensor,
        node_context: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Logits [B, Q, N] and values [B, Q], from pointers [B, Q], context [B, Q, C] and mask [B, Q, N]."""
        query = memory["graph"].expand(-1, mask.shape[1], -1)
        # Row N of each table stands for no node.
        nowhere = mask.new_full(mask.shape[:2], mask.shape[-1], dtype=torch.long)
        indices = [torch.where(pointer < 0, nowhere, torch.minimum(pointer, nowhere)) for pointer in pointers]
        for i, index in enumerate(indices):
            query = query + rows_at(memory[f"pointer{i}"], index)
        if self.project_context is not None:
            query = query + self.project_context(context)
        distances = rows_at(memory["distances"], indices[0]) if self.slope is not None else None
        penalty = torch.where(mask, 0.0 if distances is None else -distances, MASKED)
        bias = None
        if self.edges is not None:
            rows = [rows_at(memory[f"edges{i}"], index) for i, index in enumerate(indices)]
            bias = self.edges(rows, memory["flows"], query, mask)
        if self.node_context is not None:
            scores = self.node_context(memory["narrow"], query, node_context)
            bias = scores if bias is None else bias + scores
        if bias is not None:
            penalty = torch.where(mask, penalty + bias, MASKED)
        # On a CPU this beats scaled_dot_product_attention at these sizes.
        attention = (split_heads(query, self.heads) @ memory["keys"] + penalty.unsqueeze(1)).softmax(-1)
        glimpse = join_heads(attention @ memory["values"])
        logits = self.logit_clip * torch.tanh((glimpse @ memory["targets"]).float())
        if self.slope is not None and distances is not None:
            logits = torch.addcmul(logits, self.slope(query).float(), distances, value=-SLOPE_GAIN)
        if bias is not None:
            logits = logits + bias
        if self.value is None:
            return logits, None
        # Attention averages, so it cannot tell how many choices are left.
        left = mask.sum(-1, keepdim=True).to(glimpse.dtype).sqrt()
        return logits, self.value(torch.cat([glimpse, query, left], -1)).squeeze(-1).float()
