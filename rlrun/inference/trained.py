"""What `rlrun.load_policy` returns."""

import contextlib
import functools
import math
import pkgutil
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rlrun.collect.actor import TorchActor
from rlrun.config.snapshot import Snapshot
from rlrun.diagnosis.ranges import UsualValues
from rlrun.envs.spaces.graph import padded
from rlrun.envs.step_buffer import StepBuffer
from rlrun.guards.diagnostics import EnvError
from rlrun.inference.observed_masks import observed_mask
from rlrun.models.policy import Policy
from rlrun.models.sequences import MEMORY
from rlrun.runs.metrics import read_metrics
from rlrun.seeding import generator
from rlrun.training.saved import SavedRun

_NO_MASK = (
    "This policy was trained with action masks and has been given none, so it may choose illegal actions. "
    'Pass one, as in act(obs, mask=info["action_mask"]) or act(obs, mask=env.unwrapped.action_masks()).'
)
_NO_RESET = (
    "This policy has a memory, and has taken {:,} steps without a reset, where its episodes in training lasted about "
    "{:,.0f} at most. Call reset() at the start of each episode, or reset(rows) with act_batch."
)
_FAR_OUTSIDE = "{}. Give the policy raw observations, in the units and the order of its env and env.wrappers."
# A memory is overdue after so many of training's episodes: if reset() has never been called, and if it has.
_NEVER_RESET = 2
_NOT_RESET = 10


def load_policy(run_dir: str | PathLike[str], checkpoint: str, overrides: Sequence[str], code: str) -> "TrainedPolicy":
    """The work of `rlrun.load_policy`. Notices become warnings at the line that called that."""
    notices: list[str] = []
    try:
        saved = SavedRun(run_dir, checkpoint, overrides, notify=notices.append, code=code)
        if saved.config.model.loader:
            return pkgutil.resolve_name(saved.config.model.loader)(saved)
        masked = [name for name, state in saved.checkpoint["policies"].items() if state["masked"]]
        # A program that loads a mixed strategy for each request must not make the same first draw each time.
        seed = saved.config.seed if "seed" in saved.overridden else None
        policies = saved.policies(saved.acting_specs(), saved.device)
        seen = saved.checkpoint.get("seen_data")
        ranges = seen.get("ranges") if isinstance(seen, Mapping) else None
        length = _episode_length(saved) if any(policy.memory_size for policy in policies.values()) else math.inf
        return TrainedPolicy(policies, seed, masked, saved.code, ranges, length)
    finally:
        for notice in notices:
            warnings.warn(notice.removeprefix("Warning: "), stacklevel=3)


def _episode_length(saved: SavedRun) -> float:
    """The longest mean length of episodes that the run reported. It is infinite if some did not end."""
    evaluation = saved.folder.record.get("eval") or {}
    lengths = [row.get("train/episode_length") or 0 for row in read_metrics(saved.folder.metrics_file)]
    longest = max([evaluation.get("mean_episode_length", 0), *lengths])
    return longest if longest and not evaluation.get("cut_episodes") else math.inf


class TrainedPolicy:
    """A run's policies, which take raw observations and return actions that the env accepts."""

    def __init__(
        self,
        policies: Mapping[str, Policy],
        seed: int | None,
        masked: Collection[str] = (),
        code: Snapshot | None = None,
        ranges: Mapping[str, Mapping[str, Any]] | None = None,
        episode_length: float = math.inf,
    ) -> None:
        """`masked` names the policies that were trained with action masks. `code` is what the models import.

        `ranges` are those of training's observations, by policy, and `episode_length` is that of its episodes.
        """
        self._code = code or Snapshot()
        actors = [TorchActor(policy) for policy in policies.values()]
        self._by_agent = {agent: actor for actor in actors for agent in actor.policy.spec.agents}
        self._masked = {policies[name] for name in masked}
        self._sole = actors[0]
        self._rng = np.random.default_rng() if seed is None else generator(seed, "load_policy")
        self._states = RecurrentStates()
        self._usual = {
            policy: UsualValues(policy.spec, (ranges or {}).get(name, {}), policy.scale_free_leaves)
            for name, policy in policies.items()
        }
        self._episode_length = episode_length
        self._most_episodes = _NEVER_RESET
        self._mistakes: dict[str, str] = {}  # the warnings of this call, by kind
        self._warned: set[str] = set()

    def act(self, obs: Any, mask: Any = None, deterministic: bool | None = None) -> Any:
        """An action that the env accepts, for one raw observation. An `action_mask` inside `obs` is used too.

        By default it is the likeliest action, but a draw if the policy is a mixed strategy, as a Nash equilibrium is.
        With several agents, `obs`, `mask` and the result are mappings by agent.
        A policy with memory takes each call for the next step of one episode, until `reset`.
        """
        return self._each_agent(functools.partial(self._act_once, deterministic=deterministic), obs, mask)

    def act_batch(self, obs: Any, mask: Any = None, deterministic: bool | None = None) -> Any:
        """Actions [B, ...] for B observations, in one pass of the network.

        `obs` is a list of observations, or batched as a Gymnasium vector env gives it. `mask` is [B, choices].
        With several agents, all three are mappings by agent.
        """
        return self._each_agent(functools.partial(self._act_batch, deterministic=deterministic), obs, mask)

    def reset(self, rows: Any = None, agent: Any = None) -> None:
        """Begin an episode, so that a policy with memory forgets the one before. Any other has nothing to forget.

        With `act_batch`, `rows` picks the episodes that have ended, as booleans [B] or as indices.
        `agent` picks one of several agents.
        """
        if agent is not None and str(agent) not in self._by_agent:
            raise ValueError(f"This policy has no agent {agent}. Its agents: {', '.join(self._by_agent) or 'none'}.")
        self._states.clear(rows, None if agent is None else str(agent))
        self._most_episodes = _NOT_RESET

    def _each_agent(self, act: Callable[[str, Any, Any], Any], obs: Any, mask: Any) -> Any:
        with self._states.all_or_none(), self._code.in_use():
            self._mistakes = {}
            actions = self._agents_actions(act, obs, mask) if self._by_agent else act("", obs, mask)
            for kind in sorted(self._mistakes.keys() - self._warned):
                self._warned.add(kind)
                warnings.warn(self._mistakes[kind], stacklevel=3)
            return actions

    def _actor(self, agent: str) -> TorchActor:
        return self._by_agent.get(agent, self._sole)

    def _agents_actions(self, act: Callable[[str, Any, Any], Any], obs: Any, mask: Any) -> Any:
        if not isinstance(obs, Mapping) or any(str(agent) not in self._by_agent for agent in obs):
            raise ValueError(f"Give a mapping from agent to observation. The agents are {', '.join(self._by_agent)}.")
        if not isinstance(mask, Mapping | None):
            raise ValueError("With several agents, give `mask` as a mapping from agent to mask.")
        actions = {}
        for agent, own in obs.items():
            try:
                actions[agent] = act(str(agent), own, (mask or {}).get(agent))
            except ValueError as error:
                raise ValueError(f"Agent {agent}: {error}") from None
        return actions

    def _act_once(self, agent: str, obs: Any, mask: Any, deterministic: bool | None) -> Any:
        return self._act(agent, [obs], [mask], deterministic)[0]

    def _act_batch(self, agent: str, obs: Any, mask: Any, deterministic: bool | None) -> Any:
        spec = self._actor(agent).policy.spec
        try:
            rows = obs if isinstance(obs, list) else list(iterate(batch_space(spec.observation_space), obs))
        except (TypeError, ValueError, KeyError) as error:
            raise ValueError(f"Cannot act: that is no batch of {spec.observation_space} ({error}).") from None
        masks = [None] * len(rows) if mask is None else list(mask)
        if not rows or len(masks) != len(rows):
            raise ValueError(f"Cannot act on {len(rows)} observations with {len(masks)} masks.")
        actions = self._act(agent, rows, masks, deterministic)
        batch: Any = create_empty_array(spec.action_space, len(rows))
        return concatenate(spec.action_space, actions, batch)

    def _act(self, agent: str, rows: Sequence[Any], masks: Sequence[Any], deterministic: bool | None) -> Any:
        actor = self._actor(agent)
        specs = [actor.policy.spec_for(obs) for obs in rows]
        spec = specs[0]
        has_several_sizes = any(other.action_space != spec.action_space for other in specs if other is not spec)
        if has_several_sizes:
            return [self._act_once(agent, *row, deterministic) for row in zip(rows, masks, strict=True)]
        buffer = StepBuffer(spec, len(rows), check=True)
        for row, (obs, mask) in enumerate(zip(rows, masks, strict=True)):
            try:
                obs = padded(obs, spec.observation_space)
                own = observed_mask(spec, obs)
                if mask is None and own is None and actor.policy in self._masked:
                    self._mistakes["mask"] = _NO_MASK
                if mask is not None and own is not None and spec.actions.num_choices:
                    mask = spec.actions.read_mask(mask) & spec.actions.read_mask(own)
                buffer.write(row, obs, own if mask is None else mask)
                buffer.verify(row)
            except EnvError as error:
                where = f" on row {row}" if len(rows) > 1 else ""
                cause = error.message.replace("the environment returned", "got")
                raise ValueError(f"Cannot act{where}: {cause}") from None
        if "range" not in self._warned and (oddity := self._usual[actor.policy].oddity(buffer.obs)):
            self._mistakes["range"] = _FAR_OUTSIDE.format(f"Agent {agent}'s {oddity}" if agent else oddity)
        if deterministic is None:
            deterministic = not actor.policy.mixed_strategy
        noise = None if deterministic else spec.actions.noise(self._rng, len(rows))
        size = actor.policy.memory_size
        state = {MEMORY: self._states.get(agent, len(rows), size)} if size else {}
        actions, log_probs, _, *following = actor.act(buffer.obs | state, buffer.mask, noise)
        if not all(np.isfinite(array).all() for array in (log_probs, *following)):
            raise ValueError("Cannot act: the model's output is not finite for this observation.")
        if following and (steps := self._states.put(agent, following[0])) > self._most_episodes * self._episode_length:
            self._mistakes["reset"] = _NO_RESET.format(steps, self._episode_length)
        return spec.actions.for_env(actions)


class RecurrentStates:
    """A recurrent policy's hidden states, by agent and row of the batch. An env without agents has the agent ""."""

    def __init__(self) -> None:
        self._by_agent: dict[str, np.ndarray] = {}  # [rows, size + 1], with each row's steps so far at the end

    def get(self, agent: str, rows: int, size: int) -> np.ndarray:
        """An agent's states [rows, size]; zeros at the start of an episode."""
        state = self._by_agent.get(agent, np.zeros((rows, size + 1), np.float32))
        if len(state) != rows:
            raise ValueError(
                f"Cannot act on a batch of {rows}: the policy remembers {len(state)} episodes, one in each row. "
                "Keep each episode in its row, or call reset() first."
            )
        return state[:, :-1].copy()

    def put(self, agent: str, state: np.ndarray) -> int:
        """Keep the states for the next step. Returns the most steps that a row has taken since it was cleared."""
        steps = self._by_agent[agent][:, -1] + 1 if agent in self._by_agent else np.ones(len(state), np.float32)
        self._by_agent[agent] = np.column_stack([state, steps])
        return int(steps.max())

    def clear(self, rows: Any, agent: str | None) -> None:
        """Zero some rows, or drop all. With no `agent`, of every agent."""
        for name in [name for name in self._by_agent if agent in (None, name)]:
            if rows is None:
                del self._by_agent[name]
            elif np.size(rows):
                try:
                    self._by_agent[name][np.asarray(rows)] = 0
                except IndexError:
                    count = len(self._by_agent[name])
                    raise ValueError(f"Give `rows` as {count} booleans, or as indices below {count}.") from None

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """A call that is refused is no step, even for the agents that it had got through."""
        before = dict(self._by_agent)
        try:
            yield
        except BaseException:
            self._by_agent = before
            raise
