"""The graph attention encoder-decoder as a Policy, for observations that follow the Dict convention."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic
from rlrun.models.distributions import Categorical
from rlrun.models.graph_convention import (
    ACTION_MASK,
    ADJACENCY,
    CONTEXT,
    EDGES,
    NODE_AXES,
    NODE_CONTEXT,
    NODE_MASK,
    NODES,
    POINTERS,
    STATIC,
    check_convention,
    node_count,
    resized,
    weighted_adjacency,
)
from rlrun.models.graph_decoder import PointerDecoder, comparisons
from rlrun.models.graph_edges import EDGE_WIDTH, edge_features, feature_count, real_and_present
from rlrun.models.graph_encoder import GraphEncoder, euclidean_distances, relative_distances
from rlrun.models.normalizer import Total
from rlrun.models.policy import Decision, Policy, Tensors

DISTANCES = "distances"  # [B, N, N], where the true ones are not those between the coordinates


@dataclass(frozen=True)
class GraphSize:
    """The graph model's sizes and options, from the `model` keys."""

    width: int
    layers: int
    heads: int
    feedforward: int
    logit_clip: float
    norm: str
    coordinates: int = 0  # how many of the first node features are a position
    compare_nodes: bool = False


class GraphPolicy(Policy):
    """Its weights fit any number of nodes."""

    any_size = True
    node_axes = NODE_AXES

    def __init__(
        self, spec: PolicySpec, size: GraphSize, critic: bool, normalize: bool, unit_free: bool = True
    ) -> None:
        """Unless `unit_free`, as with model.normalize_epsilon, edges stay raw and every node's context counts."""
        check_convention(spec)
        leaves = spec.observations.leaves
        features = leaves[NODES].shape[1] if NODES in leaves else 0
        edges = math.prod(leaves[EDGES].shape[2:]) if EDGES in leaves else 0
        context = math.prod(leaves[CONTEXT].shape) if CONTEXT in leaves else 0
        node_context = leaves[NODE_CONTEXT].shape[1] if NODE_CONTEXT in leaves else 0
        if size.coordinates > features:
            raise UsageError(f"model.coordinates={size.coordinates}, but this env's nodes have {features} features.")
        pointers = [name for name in POINTERS if name in leaves]
        compared = features * (1 + len(pointers)) * size.compare_nodes
        encoder = GraphEncoder(
            features or 1, size.width, size.layers, size.heads, size.feedforward, size.norm, edges > 0
        )
        decoder = PointerDecoder(
            size.width,
            size.heads,
            len(pointers),
            context,
            size.logit_clip,
            critic,
            spatial=size.coordinates > 0,
            gentle=size.norm == "layer",
            edge_features=edges,
            node_context=node_context + compared,
        )
        widths = {NODES: features, CONTEXT: context, NODE_CONTEXT: node_context, EDGES: edges * unit_free}
        normalized = {name: (width,) for name, width in widths.items() if width}
        network = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        if edges:
            network["embed_edges"] = nn.Sequential(nn.Linear(feature_count(edges), EDGE_WIDTH), nn.ReLU())
        super().__init__(spec, network, 0.0, normalized if normalize else {})
        self.parts = (encoder, decoder)
        self.pointers = pointers
        self.compares = compared > 0
        self.unit_free = unit_free
        self.coordinates = size.coordinates
        self.scale_free_leaves = (EDGES,)
        self.static_leaves = tuple(name for name in STATIC if name in leaves)
        box = leaves[NODES].space if features else None
        self.unit_nodes = isinstance(box, spaces.Box) and bool((box.low == 0).all() and (box.high == 1).all())

    def encode(self, static: Tensors) -> Tensors:
        """Embed the graph, and make the decoder's tables of it."""
        encoder, decoder = self.parts
        edges = _edges_in(static) if EDGES in static else None
        nodes = static[NODES].float() if edges is None or NODES in static else torch.zeros_like(edges[:, :, 0, :1])
        adjacency, node_mask = _masks_in(static)
        distances = None
        if self.coordinates:
            given = static.get(DISTANCES)
            distances = euclidean_distances(nodes[..., : self.coordinates]) if given is None else given.float()
            distances = relative_distances(distances, node_mask)
        if NODES in self.normalizers:
            nodes = self.normalizers[NODES](nodes)
        elif self.unit_nodes:
            nodes = 2 * nodes - 1  # centred inputs learn markedly faster
        standardized = self.normalizers[EDGES](edges) if EDGES in self.normalizers else None
        features = None if edges is None else edge_features(edges, adjacency, node_mask, standardized)
        with self.autocast(nodes):
            edges = None if features is None else self.network.get_submodule("embed_edges")(features)
            embedded = encoder(nodes, adjacency, node_mask, distances, edges)
            memory = decoder.remember(embedded, node_mask, distances)
            if decoder.edges is not None and features is not None and edges is not None:
                memory |= decoder.edges.remember(embedded, features, edges)
        if self.compares:
            memory["nodes"] = nodes if node_mask is None else torch.where(node_mask.unsqueeze(-1), nodes, 0)
        return memory if node_mask is None else memory | {"node_mask": node_mask}

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        """A distribution over the legal nodes for each query."""
        if mask is None:
            queries = next(iter(obs.values())).shape[1] if obs else 1
            mask = torch.ones_like(memory["targets"][:, :1], dtype=torch.bool).expand(-1, queries, -1)
        if "node_mask" in memory:
            real = mask & memory["node_mask"].unsqueeze(1)
            mask = real | (mask & ~real.any(-1, keepdim=True))
        shape = mask.shape[:2]
        context = obs[CONTEXT].float().reshape(*shape, -1) if CONTEXT in obs else None
        if CONTEXT in self.normalizers:
            context = self.normalizers[CONTEXT](context)
        node_context = obs[NODE_CONTEXT].float() if NODE_CONTEXT in obs else None
        if NODE_CONTEXT in self.normalizers:
            node_context = self.normalizers[NODE_CONTEXT](node_context)
        pointers = [obs[name].long().reshape(shape) for name in self.pointers]
        if self.compares:
            compared = comparisons(memory["nodes"], pointers, shape[1])
            node_context = compared if node_context is None else torch.cat([node_context, compared], -1)
        with self.autocast(mask):
            logits, value = self.parts[1](memory, pointers, context, mask, node_context)
        # Not self.head, which knows one N: these weights serve graphs of any size.
        return Decision(Categorical(logits, (logits.shape[-1],), mask), value)

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        """Encode each graph, and decide once on it."""
        return self.decide_once(self.encode({name: obs[name] for name in self.static_leaves}), obs, mask)

    def spec_for(self, obs: Any) -> PolicySpec:
        """The spaces for a graph of this observation's size."""
        count = node_count(obs, self.spec)
        return self.spec if count == self.spec.actions.num_choices else resized(self.spec, count)

    def review(self, obs: Mapping[str, np.ndarray]) -> list[Diagnostic]:
        """A warning if the adjacency holds weights."""
        return weighted_adjacency(obs[ADJACENCY], self.spec.who) if ADJACENCY in obs else []

    def observe(self, obs: Mapping[str, np.ndarray], total: Total) -> None:
        """Update the normalisers, leaving out padding, edges that are absent, and nodes that cannot be chosen."""
        samples = dict(obs)
        real = obs[NODE_MASK] != 0 if NODE_MASK in obs else None
        if NODES in self.normalizers and real is not None:
            samples[NODES] = obs[NODES][real]
        if EDGES in self.normalizers:
            static = {name: torch.as_tensor(obs[name]) for name in STATIC if name in obs}
            edges = _edges_in(static)
            samples[EDGES] = edges[real_and_present(edges, *_masks_in(static))[1][:, 0]].numpy()
        if NODE_CONTEXT in self.normalizers and self.unit_free:
            legal = obs[ACTION_MASK] != 0 if ACTION_MASK in obs else np.ones(obs[NODE_CONTEXT].shape[:2], bool)
            # A batched problem has one node_mask for all of an instance's decisions, and its padding is not legal.
            samples[NODE_CONTEXT] = obs[NODE_CONTEXT][legal if real is None or self.spec.batched else legal & real]
        super().observe(samples, total)


def _edges_in(static: Tensors) -> Tensor:
    edges = static[EDGES].float()
    return edges if edges.ndim == 4 else edges.unsqueeze(-1)


def _masks_in(static: Tensors) -> tuple[Tensor | None, Tensor | None]:
    adjacency, node_mask = (static[name] != 0 if name in static else None for name in (ADJACENCY, NODE_MASK))
    return adjacency, node_mask
