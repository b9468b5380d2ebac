"""The user's own controller as an actor: a function or a class that works in the env's terms."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.collect.actor import Acted
from rlrun.collect.random_play import UniformPolicy
from rlrun.config.objects import Ready
from rlrun.config.parts import Part, instantiated
from rlrun.config.user_code import check_arguments
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout, shown_action
from rlrun.envs.spaces.graph import PaddedObservation
from rlrun.envs.spaces.nesting import flattened
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.guards.exceptions import raised
from rlrun.guards.values import ENV_FAILURES, as_numbers, element_name, spell, summary
from rlrun.models.distributions import Categorical
from rlrun.models.policy import Decision, Policy, Tensors
from rlrun.seeding import derive_seed, global_state, own_globals, set_global_state

# What a controller gets besides the observation, if it has a parameter of that name.
OFFERED = ("mask", "action_mask", "agent")


class ControllerActor:
    """An Actor that keeps its own state for each row, and so must see the envs that it plays.

    `play_episodes` calls `follow_episodes`. Whoever else steps envs with it must do so too, before starting them.
    Asked twice at one step, it takes that for one step.
    """

    def __init__(self, name: str, spec: PolicySpec, key: str) -> None:
        """`name` is that of the policy in whose place it acts, and `key` the config key that names it."""
        self.name = name
        self.spec = spec
        self.key = key
        self.role = key.rpartition(".")[2]  # the source of its faults
        self.policy: Policy = _NoNetwork(spec, key)
        self.envs: EnvGroup | None = None

    def follow_episodes(self, envs: EnvGroup) -> None:
        """Forget all state, and play these envs from now on."""
        self.envs = envs
        self._asked_at = np.full((envs.buffers[self.name].rows, 2), -1)  # each row's episode and step

    def refresh(self) -> None:
        """Its weights never change."""

    def due(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have a new decision to make, and which of those the first of an episode. Without envs, all."""
        if self.envs is None:
            return np.ones(rows, bool), np.ones(rows, bool)
        now = np.repeat([(one.episodes, one.length) for one in self.envs.copies], self.spec.slots, 0)
        due = self.envs.buffers[self.name].live & (now != self._asked_at).any(1)
        first = due & (now[:, 0] != self._asked_at[:, 0])
        self._asked_at[due] = now[due]
        return due, first

    def agent(self, row: int) -> str | None:
        """Whose row it is."""
        return self.spec.agents[row % self.spec.slots] if self.spec.agents else None

    def placed(self, record: Diagnostic, row: int) -> Diagnostic:
        """The record with a row's agent, env copy and step."""
        record.agent = self.agent(row)
        return self.envs.locate(row // self.spec.slots, record).record if self.envs else record


class PartActor(ControllerActor):
    """Asks a function, or one instance of a class for each row, with global random streams of their own.

    Box actions are float64 rows, so that the env gets the very numbers that the controller chose.
    """

    def __init__(self, name: str, spec: PolicySpec, part: Part, warn: Warn) -> None:
        super().__init__(name, spec, part.key)
        self.part = part
        self.warn = warn
        self._has_clipped = False
        self._forget(0)
        with own_globals(0):
            example = self._build()
        self._wanted = _wanted_arguments(getattr(example, "act", example), part)
        self._has_reset = callable(getattr(example, "reset", None))
        if spec.batched:
            self.policy = _RulePolicy(self)

    def _build(self) -> Any:
        made = self.part.load()
        if inspect.isclass(made):
            return self.part.build()
        if isinstance(made, Ready):
            try:
                return copy.deepcopy(made.value)
            except Exception as error:
                raise UsageError(f"{self.key} is an object that cannot be copied: {error}. Give its class.") from error
        kwargs = instantiated(self.part.kwargs, self.key)
        kwargs.pop("_partial_", None)
        if kwargs:
            check_arguments(made, 1, kwargs | dict.fromkeys(_offered(made)), self.key)
        return functools.partial(made, **kwargs) if kwargs else made

    def _forget(self, seed: int) -> None:
        self._instances: dict[int, Any] = {}
        self._actions: dict[int, np.ndarray] = {}
        with own_globals(derive_seed(seed, "controller", self.name)):
            self.streams = global_state()

    def instances_of(self, index: int) -> list[Any]:
        """Those that play in one env copy."""
        return [self._instances.get(index * self.spec.slots + slot) for slot in range(self.spec.slots)]

    def refresh(self) -> None:
        """Without envs to follow, each evaluation begins afresh."""
        if self.envs is None:
            self._forget(0)

    def follow_episodes(self, envs: EnvGroup) -> None:
        """See `ControllerActor`. Its random streams follow from the seeds of `envs`."""
        super().follow_episodes(envs)
        self._forget(envs.seeds(0, 0))

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """The controller's checked actions. It ignores `noise`, and its log-probabilities and values are 0."""
        if self.envs is None and self._has_reset:
            raise UsageError(f"{self.key} has a reset(), and this kind of env does not say when episodes start.")
        rows = len(next(iter(obs.values())))
        due, first = self.due(rows)
        return self.ask(obs, mask, np.flatnonzero(due).tolist(), first), *np.zeros((2, rows), np.float32)

    def ask(self, obs: Arrays, mask: np.ndarray | None, due: Iterable[int], first: np.ndarray) -> np.ndarray:
        """Actions [rows, width]: new ones for the rows that are `due`, and the latest for the others."""
        layout = self.spec.actions
        callers = global_state()
        set_global_state(self.streams)
        try:
            for row in due:
                legal = np.ones(layout.num_choices, bool) if mask is None else mask[row]
                try:
                    action = self._call(row, self._observation(obs, row), legal, first[row])
                    self._actions[row] = self._read(action, legal, row)
                except Fault as fault:
                    # A batch goes on asking for a finished solution, which keeps one legal choice.
                    if not (self.spec.batched and legal.sum() <= 1):
                        raise Fault(self.placed(fault.record, row)) from None
                    self._actions[row] = legal.argmax(0, keepdims=True)
        finally:
            self.streams = global_state()
            set_global_state(callers)
        actions: np.ndarray = np.zeros(
            (len(first), layout.width), np.float64 if layout.kind == "gaussian" else layout.dtype
        )
        for row, action in self._actions.items():
            if row < len(actions):
                actions[row] = action
        return actions

    def _observation(self, obs: Arrays, row: int) -> Any:
        """A copy of what the env gave. Of a batch, it is one row in the types of the space."""
        given = self.envs.buffers[self.name].given[row] if self.envs else None
        if given is not None:
            return copy.deepcopy(given.original if isinstance(given, PaddedObservation) else given)
        layout = self.spec.observations
        values = {name: np.array(obs[name][row], leaf.space.dtype) for name, leaf in layout.leaves.items()}
        return layout.nest({name: value if value.ndim else value.item() for name, value in values.items()})

    def _call(self, row: int, obs: Any, legal: np.ndarray, first: bool) -> Any:
        if row not in self._instances:
            self._instances[row] = self._build()
        instance = self._instances[row]
        offered = {"agent": self.agent(row)}
        more = {name: offered.get(name, legal.copy() if legal.size else None) for name in self._wanted}
        try:
            if first and self._has_reset:
                instance.reset()
            return getattr(instance, "act", instance)(obs, **more)
        except ENV_FAILURES as error:
            raise raised(error.with_traceback(_inner(error)), self.role, f"the {self.role}") from None

    def _read(self, action: Any, legal: np.ndarray, row: int) -> np.ndarray:
        layout = self.spec.actions
        if not isinstance(layout, NestedLayout):
            return self._read_plain(layout, "action", action, legal, row)
        values = []
        for part, (_, path, _) in zip(layout.parts, flattened(layout.space, "action"), strict=True):
            try:
                value = functools.reduce(lambda whole, key: whole[key], path, action)
            except (LookupError, TypeError):
                raise self._invalid(f"{summary(action)}, which has no {part.name}", part.name) from None
            values.append(self._read_plain(part.layout, part.name, value, legal[part.choices], row))
        return np.concatenate(values)

    def _read_plain(self, layout: ActionLayout, name: str, action: Any, legal: np.ndarray, row: int) -> np.ndarray:
        """One action of a plain space as a policy's row."""
        array = as_numbers(action)
        if array.dtype.kind not in "biuf":
            raise self._invalid(f"{summary(action)} as its {name}, not numbers", name)
        if array.squeeze().shape != tuple(size for size in layout.shape if size != 1):
            raise self._invalid(f"an {name} of shape {array.shape}, not {layout.shape}", name)
        values = array.astype(np.float64).ravel()

        def first_of(bad: np.ndarray) -> tuple[str, str]:
            field = element_name(name, np.unravel_index(bad.argmax(), layout.shape))
            return f"{spell(values[bad.argmax()])} in {field}", field

        if not np.isfinite(values).all():
            hint = "Look for a division by zero, or a log or root of a negative number."
            raise self._invalid(*first_of(~np.isfinite(values)), hint)
        if isinstance(layout.space, spaces.Box):
            clipped = np.clip(values, layout.low, layout.high)
            if not self._has_clipped and (outside := np.abs(values - clipped) > 1e-6 * np.abs(clipped)).any():
                self._warn_of_clipping(*first_of(outside), layout, row)
            return (clipped - layout.center) / layout.radius
        indices = values - layout.start
        if (bad := (indices < 0) | (indices >= layout.sizes) | (indices % 1 != 0)).any():
            found, field = first_of(bad)
            raise self._invalid(f"{found}, which is no choice of {layout.space}", field)
        chosen = indices.astype(np.int64)
        if not legal[np.cumsum([0, *layout.sizes[:-1]]) + chosen].all():
            message = f"the {self.role} chose the {name} {shown_action(array)}, which the action mask forbids."
            hint = "Give it a parameter `mask`, as in act(obs, mask), and choose where that is True."
            raise Fault(Diagnostic(f"{self.role}_action_illegal", message, hint, self.role, name))
        return chosen

    def _invalid(self, found: str, field: str, hint: str = "") -> Fault:
        hint = hint or f"Return one action as the env's step() takes it, from {self.spec.action_space}."
        message = f"the {self.role} returned {found}."
        return Fault(Diagnostic(f"{self.role}_action_invalid", message, hint, self.role, field))

    def _warn_of_clipping(self, found: str, field: str, layout: ActionLayout, row: int) -> None:
        self._has_clipped = True
        message = f"the {self.role} returned {found}, outside {layout.space}. It is clipped, as a policy's actions are."
        hint = f"Clip it in {self.key}, or widen the env's action_space."
        self.warn(self.placed(Diagnostic(f"{self.role}_action_clipped", message, hint, self.role, field), row))


def _inner(error: BaseException) -> Any:
    """Its traceback without the frame that caught it."""
    return error.__traceback__ and error.__traceback__.tb_next


def _offered(act: Callable[..., Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(act).parameters)
    except ValueError:  # a compiled function
        return []
    return [name for name in parameters[1:] if name in OFFERED]


def _wanted_arguments(act: Any, part: Part) -> list[str]:
    """Those of OFFERED that `act` takes. Refuses one that needs anything else."""
    if not callable(act):
        raise UsageError(f"{part.key}={part.id} has no method act(obs). Write it, or name a function.")
    wanted = _offered(act)
    try:
        inspect.signature(act).bind(None, **dict.fromkeys(wanted))
    except TypeError as error:
        raise UsageError(
            f"{part.key}={part.id} cannot be called with an observation: {error}. Besides that, it may have the "
            f"parameters mask and agent. Give any others as '{part.key}={{id:FILE.py:NAME,kwargs:{{gain:2}}}}'."
        ) from error
    except ValueError:
        pass
    return wanted


class _NoNetwork(UniformPolicy):
    """What a ControllerActor has for a policy: only its spaces."""

    def __init__(self, spec: PolicySpec, key: str) -> None:
        super().__init__(spec)
        self.key = key

    def forward(self, obs: Tensors, mask: Tensor | None) -> Decision:
        raise UsageError(f"{self.key} has no network for this env to call. Let the env use the actor's act().")


class _RulePolicy(UniformPolicy):
    """A controller for a batched problem, which asks a policy and not an actor. Each solution is an episode."""

    any_size = True

    def __init__(self, actor: PartActor) -> None:
        super().__init__(actor.spec)
        self.actor = actor
        self._step = 0

    def encode(self, static: Tensors) -> Tensors:
        self._step = 0
        return static

    def decide(self, memory: Tensors, obs: Tensors, mask: Tensor | None) -> Decision:
        assert mask is not None
        count, starts, size = mask.shape
        arrays = {name: value.repeat_interleave(starts, 0).cpu().numpy() for name, value in memory.items()}
        arrays |= {name: value.flatten(0, 1).cpu().numpy() for name, value in obs.items()}
        if size != self.actor.spec.actions.num_choices:
            self.actor.spec = PolicySpec(self.spec.observation_space, spaces.Discrete(size), batched=True)
        first = np.full(count * starts, not self._step)
        try:
            chosen = self.actor.ask(arrays, mask.flatten(0, 1).cpu().numpy(), range(len(first)), first)
        except Fault as fault:
            fault.record.before = f"it had made {self._step:,} choices for an instance of {size:,} nodes"
            raise
        self._step += 1
        only = torch.zeros_like(mask).scatter(-1, torch.as_tensor(chosen, device=mask.device).view(count, starts, 1), 1)
        return Decision(Categorical(torch.zeros(mask.shape, device=mask.device), [size], only), None)
