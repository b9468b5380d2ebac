"""The graph attention encoder-decoder as a Policy, for observations that follow the Dict convention."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError, did_you_mean
from rlrun.models.distributions import Categorical
from rlrun.models.graph_decoder import PointerDecoder
from rlrun.models.graph_encoder import GraphEncoder, euclidean_distances, relative_distances
from rlrun.models.normalizer import Total
from rlrun.models.policy import Decision, Policy, Tensors

NODES, ADJACENCY, NODE_MASK, CONTEXT = "obs.nodes", "obs.adjacency", "obs.node_mask", "obs.context"
DISTANCES = "distances"  # [B, N, N], where the true ones are not those between the coordinates
POINTERS = ("obs.current", "obs.first")
CONVENTION = (
    "model=graph_attn needs a Discrete(N) action and a Dict observation with nodes [N, F] and action_mask [N], "
    "and optionally current, first, context [C], adjacency [N, N] and node_mask [N]"
)


@dataclass(frozen=True)
class GraphSize:
    width: int
    layers: int
    heads: int
    feedforward: int
    logit_clip: float
    norm: str
    coordinates: int = 0  # how many of the first node features are a position


class GraphPolicy(Policy):
    def __init__(self, spec: PolicySpec, size: GraphSize, critic: bool, normalize: bool) -> None:
        check_convention(spec)
        leaves = spec.observations.leaves
        features, context = (
            leaves[NODES].shape[1],
            math.prod(leaves[CONTEXT].shape) if CONTEXT in leaves else 0,
        )
        if size.coordinates > features:
            raise UsageError(f"model.coordinates={size.coordinates}, but this env's nodes have {features} features.")
        pointers = [name for name in POINTERS if name in leaves]
        encoder = GraphEncoder(features, size.width, size.layers, size.heads, size.feedforward, size.norm)
        decoder = PointerDecoder(
            size.width,
            size.heads,
            len(pointers),
            context,
            size.logit_clip,
            critic,
            spatial=size.coordinates > 0,
            gentle=size.norm == "layer",
        )
        normalized = {NODES: (features,)} | ({CONTEXT: (context,)} if context else {})
        network = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        super().__init__(spec, network, 0.0, normalized if normalize else {})
        self.parts = (encoder, decoder)
        self.pointers, self.coordinates = pointers, size.coordinates
        self.static_leaves = tuple(name for name in (NODES, ADJACENCY, NODE_MASK) if name in leaves)
        box = leaves[NODES].space
        self.unit_nodes = isinstance(box, spaces.Box) and bool((box.low == 0).all() and (box.high == 1).all())

    def encode(self, static: Tensors) -> Tensors:
        encoder, decoder = self.parts
        nodes = static[NODES].float()
        adjacency, node_mask = (static[name] != 0 if name in static else None for name in (ADJACENCY, NODE_MASK))
        distances = None
        if self.coordinates:
            given = static.get(DISTANCES)
            distances = euclidean_distances(nodes[..., : self.coordinates]) if given is None else given.float()
            distances = relative_distances(distances, node_mask)
        if NODES in self.normalizers:
            nodes = self.normalizers[NODES](nodes)
        elif self.unit_nodes:
            nodes = 2 * nodes - 1  # centred inputs learn markedly faster
        with self.autocast(nodes):
            memory = decoder.remember(encoder(nodes, adjacency, node_mask, distances), node_mask, distances)
        return memory if node_mask is None else memory | {"node_mask": node_mask}

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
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
        pointers = [obs[name].long().reshape(shape) for name in self.pointers]
        with self.autocast(mask):
            logits, value = self.parts[1](memory, pointers, context, mask)
        # Not self.head, which knows one N: these weights serve graphs of any size.
        return Decision(Categorical(logits, (logits.shape[-1],), mask), value)

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        return self.decide_once(self.encode({name: obs[name] for name in self.static_leaves}), obs, mask)

    def observe(self, obs: Mapping[str, np.ndarray], total: Total) -> None:
        real = {NODES: obs[NODES][obs[NODE_MASK] != 0]} if NODE_MASK in obs and self.normalizers else {}
        super().observe({**obs, **real}, total)


def check_convention(spec: PolicySpec) -> None:
    leaves = spec.observations.leaves
    if not isinstance(spec.action_space, spaces.Discrete):
        raise UsageError(f"{CONVENTION}. This env's action is {spec.action_space}: use model=mlp.")
    count = int(spec.action_space.n)
    if NODES not in leaves:
        raise UsageError(f"{CONVENTION}. This env has {', '.join(leaves)}: use model=mlp, or env=tsp.")
    expected = {
        NODES: (count, *leaves[NODES].shape[-1:]),
        "obs.action_mask": (count,),
        ADJACENCY: (count, count),
    }
    expected[NODE_MASK] = (count,)
    known = [*expected, *POINTERS, CONTEXT]
    for name, leaf in leaves.items():
        if name not in known:
            raise UsageError(
                f"{CONVENTION}. It would not see {name}: move that into nodes or context.{did_you_mean(name, known)}"
            )
        if leaf.shape != expected.get(name, leaf.shape) or (name in POINTERS and math.prod(leaf.shape) != 1):
            wanted = (
                "one node index" if name in POINTERS else f"[{count}, F]" if name == NODES else list(expected[name])
            )
            raise UsageError(f"{CONVENTION}. With N = {count}, {name} must be {wanted}, not {list(leaf.shape)}.")
