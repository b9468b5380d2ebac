"""The Dict observation that the graph model reads: its keys, their shapes, and the same spaces at another size."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs.spaces.graph import graph_in
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import Diagnostic

NODES = "obs.nodes"
EDGES = "obs.edges"
ADJACENCY = "obs.adjacency"
NODE_MASK = "obs.node_mask"
ACTION_MASK = "obs.action_mask"
CONTEXT = "obs.context"
NODE_CONTEXT = "obs.node_context"
POINTERS = ("obs.current", "obs.first")
STATIC = (NODES, EDGES, ADJACENCY, NODE_MASK)
# How many first axes have length N.
NODE_AXES = {NODES: 1, EDGES: 2, ADJACENCY: 2, NODE_MASK: 1, ACTION_MASK: 1, NODE_CONTEXT: 1}
CONVENTION = (
    "model=graph_attn needs a Discrete(N) action and a Dict observation with nodes [N, F] and action_mask [N], "
    "and optionally edges [N, N, E], current, first, context [C], node_context [N, K], adjacency [N, N] "
    "and node_mask [N]"
)


def check_convention(spec: PolicySpec) -> None:
    """Refuse spaces that the graph model cannot read, and say what it would need."""
    leaves = spec.observations.leaves
    if not isinstance(spec.action_space, spaces.Discrete):
        raise UsageError(f"{CONVENTION}. This env's action is {spec.action_space}: use model=mlp.")
    count = int(spec.action_space.n)
    if NODES not in leaves and EDGES not in leaves:
        raise UsageError(f"{CONVENTION}. This env has {', '.join(leaves)}: use model=mlp, or env=tsp.")
    known = [*NODE_AXES, *POINTERS, CONTEXT]
    for name, leaf in leaves.items():
        if name not in known:
            home = "edges" if leaf.shape[:2] == (count, count) else "nodes or context"
            raise UsageError(
                f"{CONVENTION}. It would not see {name}: move that into {home}.{did_you_mean(name, known)}"
            )
        wanted = _wanted(name, leaf.shape, count)
        if wanted:
            advice = " Features of edges belong in edges." if name == ADJACENCY else ""
            raise UsageError(
                f"{CONVENTION}. With N = {count}, {name} must be {wanted}, not {list(leaf.shape)}.{advice}"
            )


def weighted_adjacency(adjacency: np.ndarray, agent: str | None) -> list[Diagnostic]:
    """A warning if it holds weights, which are lost. Its space cannot tell: 0 and 1 often come in a Box."""
    weights = adjacency[adjacency != 0]
    if not weights.size or weights.min() == weights.max():
        return []
    message = (
        f"{ADJACENCY} holds weights from {weights.min():.3g} to {weights.max():.3g}, "
        "but the model sees only whether each is 0."
    )
    hint = "A matrix of travel times or costs belongs in edges [N, N, E]. Keep adjacency for which nodes are joined."
    return [Diagnostic("weighted_adjacency", message, hint, "env", ADJACENCY, agent)]


def _wanted(name: str, shape: tuple[int, ...], count: int) -> str | None:
    """The shape that a leaf should have, if it has another."""
    if name in POINTERS:
        return None if math.prod(shape) == 1 else "one node index"
    if name in (NODES, NODE_CONTEXT):
        return None if shape[:-1] == (count,) else f"[{count}, F]"
    if name == EDGES:
        return None if shape[:2] == (count, count) and len(shape) <= 3 else f"[{count}, {count}, E]"
    return None if name == CONTEXT or shape == (count,) * NODE_AXES[name] else str([count] * NODE_AXES[name])


def node_count(obs: Any, spec: PolicySpec) -> int:
    """Of a raw observation. A Graph is padded at least as far as in training."""
    trained = spec.actions.num_choices
    if (graph := graph_in(obs)) is not None:
        return max(trained, len(graph.nodes))
    tables = [obs[key] for key in ("nodes", "edges") if key in obs] if isinstance(obs, Mapping) else []
    return len(tables[0]) if tables and np.ndim(tables[0]) > 1 and len(tables[0]) else trained


def resized(spec: PolicySpec, count: int) -> PolicySpec:
    """`spec` for graphs of `count` nodes."""
    declared: dict[str, spaces.Space[Any]] = {}
    for name, leaf in spec.observations.leaves.items():
        space = leaf.space
        if name in NODE_AXES:
            axes = NODE_AXES[name]
            space = spaces.Box(-np.inf, np.inf, (count,) * axes + leaf.shape[axes:], np.float32)
        elif name in POINTERS and leaf.kind == "index":
            space = spaces.Discrete(count + 2, start=-1)
        declared[name.removeprefix("obs.")] = space
    assert isinstance(spec.action_space, spaces.Discrete)
    actions = spaces.Discrete(count, start=int(spec.action_space.start))
    return dataclasses.replace(spec, observation_space=spaces.Dict(list(declared.items())), action_space=actions)
