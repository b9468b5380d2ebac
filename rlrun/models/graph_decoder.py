"""A pointer decoder: a query glimpses at the legal nodes, then scores each one."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.models.graph_encoder import join_heads, node_mean, split_heads
from rlrun.models.policy import Tensors


class PointerDecoder(nn.Module):
    """Queries do not attend to each other, so any number of starts and time steps go through in one call."""

    def __init__(
        self, width: int, heads: int, pointers: int, context: int, logit_clip: float, critic: bool
    ) -> None:
        """A query is made of the whole graph, `pointers` nodes (current, first) and `context` features."""
        super().__init__()
        self.heads, self.logit_clip = heads, logit_clip
        self.project_nodes = nn.Linear(width, 3 * width, bias=False)
        self.project_graph = nn.Linear(width, width)
        self.project_pointers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(pointers))
        self.no_node = nn.Parameter(torch.zeros(1, 1, width)) if pointers else None
        self.project_context = nn.Linear(context, width, bias=False) if context else None
        self.value = (
            nn.Sequential(nn.Linear(2 * width + 1, width), nn.ReLU(), nn.Linear(width, 1)) if critic else None
        )

    def remember(self, embedded: Tensor, node_mask: Tensor | None) -> Tensors:
        """All that depends on the embeddings [B, N, D] alone."""
        keys, values, targets = self.project_nodes(embedded).chunk(3, -1)
        memory = {
            "keys": split_heads(keys, self.heads).contiguous(),
            "values": split_heads(values, self.heads).contiguous(),
            "targets": (targets / math.sqrt(targets.shape[-1])).transpose(1, 2).contiguous(),
            "graph": self.project_graph(
                node_mean(embedded, None if node_mask is None else node_mask.unsqueeze(-1))
            ),
        }
        if self.no_node is not None:
            padded = torch.cat([embedded, self.no_node.expand(embedded.shape[0], 1, -1)], 1)
            memory |= {f"pointer{i}": project(padded) for i, project in enumerate(self.project_pointers)}
        return memory

    def forward(
        self, memory: Tensors, pointers: list[Tensor], context: Tensor | None, mask: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Logits [B, Q, N] and values [B, Q], from node indices [B, Q], context [B, Q, C] and a mask [B, Q, N]."""
        nodes = mask.shape[-1]
        query = memory["graph"].expand(-1, mask.shape[1], -1)
        for i, pointer in enumerate(pointers):
            index = torch.where((pointer < 0) | (pointer >= nodes), nodes, pointer)
            query = query + memory[f"pointer{i}"].gather(1, index.unsqueeze(-1).expand(query.shape))
        if self.project_context is not None:
            query = query + self.project_context(context)
        heads = split_heads(query, self.heads)
        glimpse = join_heads(
            F.scaled_dot_product_attention(heads, memory["keys"], memory["values"], mask.unsqueeze(1))
        )
        logits = self.logit_clip * torch.tanh((glimpse @ memory["targets"]).float())
        if self.value is None:
            return logits, None
        # Attention averages, so it cannot tell how many choices are left.
        left = mask.sum(-1, keepdim=True).to(glimpse.dtype).sqrt()
        return logits, self.value(torch.cat([glimpse, query, left], -1)).squeeze(-1).float()
