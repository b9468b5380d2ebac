"""Gymnasium's Graph observations as the padded arrays that a policy reads."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError

GRAPH_KEYS = ("nodes", "edges", "adjacency", "node_mask")
MAX_NODES = 2_000


def with_padded_graph(env: Any, max_nodes: int | None) -> Any:
    """`env` itself, unless it observes a Graph, alone or as an entry of a Dict."""
    space = getattr(env, "observation_space", None)
    parts: dict[str, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
    graphs = [parts.pop(key) for key in list(parts) if isinstance(parts[key], spaces.Graph)]
    if not graphs:
        if max_nodes is not None:
            raise UsageError("env.max_nodes pads a Graph observation, and this env has none. Leave it out.")
        return env
    if len(graphs) > 1 or parts.keys() & set(GRAPH_KEYS):
        raise UsageError(f"An observation may hold one Graph, and beside it no key out of {', '.join(GRAPH_KEYS)}.")
    if max_nodes is None and isinstance(env.action_space, spaces.Discrete):
        max_nodes = int(env.action_space.n)
    if max_nodes is None or max_nodes > MAX_NODES:
        raise UsageError(
            f"This env observes a Graph. Say how many nodes it can have with env.max_nodes, up to {MAX_NODES:,}."
        )
    return PaddedGraph(env, _padded_space(graphs[0], parts, max_nodes))


class PaddedObservation(dict[str, Any]):
    """It keeps the `original` with its Graph, for a controller of the user's."""

    original: Any


class PaddedGraph(gym.ObservationWrapper):
    """Gives each Graph as nodes, edges, adjacency and node_mask."""

    def __init__(self, env: Any, space: spaces.Dict) -> None:
        super().__init__(env)
        self.observation_space = self.padded_space = space

    def observation(self, observation: Any) -> Any:
        """The observation with its Graph padded."""
        if graph_in(observation) is None:
            message = f"the environment returned {type(observation).__name__} without the Graph that it declared."
            raise EnvError("obs_invalid", message, "Return a gymnasium.spaces.GraphInstance.", field="obs")
        result = PaddedObservation(padded(observation, self.padded_space))
        result.original = observation
        return result


def graph_in(obs: Any) -> Any:
    """The GraphInstance that `obs` is or holds, or None."""
    parts = obs.values() if isinstance(obs, Mapping) else [obs]
    return next((part for part in parts if isinstance(part, spaces.GraphInstance)), None)


def padded(obs: Any, space: Any) -> Any:
    """An observation that holds a Graph, in the form of `space`. Any other is left as it is."""
    graph = graph_in(obs)
    if graph is None or not (isinstance(space, spaces.Dict) and "adjacency" in space.spaces):
        return obs
    size = _shape(space, "nodes")[0]
    count = len(graph.nodes)
    if not 0 < count <= size:
        message = f"the environment returned a graph of {count} nodes, and there is room for 1 to {size}."
        hint = "Raise env.max_nodes. Where an action picks a node, it is the n of the Discrete action space."
        raise EnvError("obs_shape", message, hint, field="obs.nodes")
    result = {key: value for key, value in obs.items() if value is not graph} if isinstance(obs, Mapping) else {}
    nodes = _features(graph.nodes, count, _shape(space, "nodes")[1], "nodes")
    result |= {"nodes": np.pad(nodes, ((0, size - count), (0, 0))), "node_mask": np.arange(size) < count}
    tails, heads = _links(graph.edge_links, count).T
    links = np.zeros((size, size), np.float32)
    np.add.at(links, (tails, heads), 1)
    result["adjacency"] = links > 0
    if "edges" in space.spaces:
        edges = np.zeros(_shape(space, "edges"), np.float32)
        if len(tails):
            np.add.at(edges, (tails, heads), _features(graph.edges, len(tails), edges.shape[-1], "edges"))
        result["edges"] = edges / np.maximum(links, 1)[..., None]
    if np.shape(result.get("action_mask", ())) == (count,) and _shape(space, "action_mask") == (size,):
        result["action_mask"] = np.pad(result["action_mask"], (0, size - count))
    return result


def _shape(space: spaces.Dict, key: str) -> tuple[int, ...]:
    return (space[key].shape or ()) if key in space.spaces else ()


def _padded_space(graph: spaces.Graph, others: dict[str, Any], size: int) -> spaces.Dict:
    def table(space: Any, *axes: int) -> spaces.Box:
        width = int(space.n) if isinstance(space, spaces.Discrete) else math.prod(space.shape)
        return spaces.Box(-np.inf, np.inf, (*axes, width), np.float32)

    own: dict[str, Any] = {"nodes": table(graph.node_space, size), "node_mask": spaces.MultiBinary(size)}
    own["adjacency"] = spaces.MultiBinary((size, size))
    if graph.edge_space is not None:
        own["edges"] = table(graph.edge_space, size, size)
    return spaces.Dict(others | own)


def _features(values: Any, count: int, width: int, name: str) -> np.ndarray:
    """[count, width], with the values of a Discrete space one-hot."""
    array = np.asarray(values)
    if array.shape == (count,) and array.dtype.kind in "iu" and width > 1:
        return np.eye(width, dtype=np.float32)[array % width]
    if array.dtype.kind not in "biuf" or array.shape[:1] != (count,) or array.size != count * width:
        message = f"the environment returned a graph's {name} with shape {array.shape}, not ({count}, {width})."
        hint = "Give a row of the declared space for each node, and for each row of edge_links."
        raise EnvError("obs_shape", message, hint, field=f"obs.{name}")
    return array.reshape(count, width).astype(np.float32)


def _links(given: Any, count: int) -> np.ndarray:
    """[M, 2]: from and to."""
    links = np.asarray(given) if given is not None and np.size(given) else np.zeros((0, 2), int)
    if links.shape[1:] != (2,) or links.dtype.kind not in "iu" or ((links < 0) | (links >= count)).any():
        message = f"the environment returned edge_links of shape {links.shape} that are not pairs of 0 to {count - 1}."
        hint = "Give one row (from, to) of whole numbers for each edge."
        raise EnvError("obs_invalid", message, hint, field="obs.adjacency")
    return links
