"""A replay buffer that holds each observation once, and is saved a piece at a time."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from rlrun.algos.algorithm import Setup
from rlrun.collect.rollout import Rollout
from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault

NONE = -1
EPISODE_BYTES = 110  # what `episode` and `future` add to each entry: a tuple, an int and two references
_REDRAWS = 16


class Transitions(NamedTuple):
    """A minibatch, as tensors or as arrays. The target of a value is `rewards + discounts * value(next_obs)`."""

    obs: dict[str, Any]  # [n, ...] for each leaf, as the env gave them
    masks: Any  # [n, choices], or None
    actions: Any  # [n, width]
    rewards: Any  # [n], the discounted sum over the steps spanned
    discounts: Any  # [n], 0 after a termination but not after a time limit
    next_obs: dict[str, Any]
    next_masks: Any


class ReplayBuffer:
    """The latest `size` observations, and the transitions between them. An episode of n steps takes n + 1.

    An entry is an observation, with the action and reward that led to it and the number of the entry before.
    Entries are numbered as they come and never change, so a checkpoint writes only the new ones.
    A transition's *index* is the place of the entry that it leads to, and holds until the next `add`.
    """

    def __init__(self, setup: Setup, size: int, key: str = "the replay buffer's size") -> None:
        """`key` is how messages name `size`."""
        self.setup = setup
        self.size = size
        self.key = key
        if setup.policy.memory_size:
            raise UsageError(
                "A ReplayBuffer keeps single steps, and a policy with memory learns from sequences. Use a model "
                "without memory, or algo=ppo, a2c or reinforce."
            )
        on_cpu = setup.device.type == "cpu"
        self._tensor: Any = torch.from_numpy if on_cpu else functools.partial(torch.as_tensor, device=setup.device)
        self.leaves = setup.spec.observations.leaves
        layout = setup.spec.actions
        kinds: dict[str, tuple[Any, tuple[int, ...]]] = {
            **{name: (_own_dtype(leaf), leaf.shape) for name, leaf in self.leaves.items()},
            "illegal": (bool, (layout.num_choices,)),
            "action": (layout.dtype, (layout.width,)),
            "reward": (np.float32, ()),
            "terminated": (bool, ()),
            "before": (np.int64, ()),
        }
        entry = 9 + sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in kinds.values())
        whose = f" of {setup.spec.who}" if setup.spec.who else ""
        setup.reserve(f"The replay buffer{whose}, with {key}={size:,},", size * entry)
        # Zeros take no memory until they are written.
        self.columns = {name: np.zeros((size, *shape), dtype) for name, (dtype, shape) in kinds.items()}
        self._after = np.zeros(size, np.int64)  # the number of the entry that follows, or NONE
        self._usable = np.zeros(size, bool)  # it ends a transition whose first observation is still here
        self.count = 0  # of all entries ever
        self.masked = False
        self.drawn: np.ndarray | None = None  # the indices of the latest sample
        self._transitions = 0
        self._open: np.ndarray | None = None  # each row's latest entry, while its episode lasts
        self._pieces: list[tuple[str, int, int]] = []  # each file, with its first entry and the one past its last
        # For each entry, the numbers of its episode's entries and its own position there. Made only if asked for.
        self._episodes: list[tuple[list[int], int]] = []
        self._grouped = 0  # the entries before this number are in `_episodes`

    def __len__(self) -> int:
        """How many transitions can be drawn."""
        return self._transitions

    def metrics(self) -> dict[str, float]:
        """What `OffPolicy` logs of it after each `add`."""
        return {"buffer_transitions": self._transitions}

    def add(self, rollout: Rollout, extras: Arrays | None = None) -> None:
        """Store a rollout's valid steps, in the place of the oldest once the buffer is full.

        `extras` are [time, copies, agents, ...] values for further arrays that a subclass has put into `columns`.
        """
        steps, copies, slots = rollout.valid.shape
        rows = copies * slots
        span = self.size // (2 * rows)  # steps that cannot overwrite each other
        if not span:
            raise UsageError(f"{self.key}={self.size:,} cannot hold one step of {rows:,} copies and agents. Raise it.")
        left = dict(rollout.obs)
        reached = rollout.next_obs()
        next_masks = rollout.next_masks()
        if rollout.masks is not None and next_masks is not None:
            self.masked = True
            left["illegal"] = ~rollout.masks
            reached["illegal"] = ~next_masks
        reached |= {"action": rollout.actions, "reward": rollout.rewards, "terminated": rollout.terminated()}
        if extras:
            reached |= extras
        for start in range(0, steps, span):
            times = slice(start, start + span)
            valid = rollout.valid[times].ravel()
            ends = rollout.ends[times].ravel()
            self._add(_cut(left, times, len(valid)), _cut(reached, times, len(valid)), valid, ends, rows)

    def _add(self, left: Arrays, reached: Arrays, valid: np.ndarray, ends: np.ndarray, rows: int) -> None:
        """All are [steps × rows, ...]."""
        known = self._continued(left, rows)
        first = self.count
        slot = first % self.size
        count = len(valid)
        # Most short rollouts only go on with their episodes, and then one slice takes them in a few operations.
        unbroken = np.count_nonzero(valid) == count and not np.count_nonzero(ends) and slot + count <= self.size
        if unbroken and min(known.tolist()) >= max(first + count - self.size, 0):
            self._extend(known, reached, slice(slot, slot + count))
            return
        going = valid & ~ends
        begins = valid & ~np.concatenate([known != NONE, going[:-rows]])
        # Each step has room for two entries: the observation that it left, if that is new, and the one reached.
        numbers = (begins.astype(np.int64) + valid).cumsum() + (self.count - 1)
        before = np.where(begins, numbers - 1, np.concatenate([known, numbers[:-rows]]))
        self.count = int(numbers[-1]) + 1
        self._evict(first)
        if begins.any():
            slots = (numbers[begins] - 1) % self.size
            self._write(slots, left, begins)
            self.columns["before"][slots] = NONE
        everything = valid.all()
        slots = (numbers if everything else numbers[valid]) % self.size
        self._write(slots, reached | {"before": before}, None if everything else valid)
        self._link(first)
        if everything:
            self._open = np.where(ends[-rows:], NONE, numbers[-rows:])
        else:
            latest, lasting = (np.where(steps, numbers, NONE).reshape(-1, rows).max(0) for steps in (valid, going))
            # A row that had no turn keeps its entry.
            self._open = np.where(latest == NONE, known, np.where(lasting == latest, latest, NONE))

    def _extend(self, known: np.ndarray, reached: Arrays, slots: slice) -> None:
        first = self.count
        rows = len(known)
        self.count += slots.stop - slots.start
        self._evict(first)
        numbers = np.arange(first, self.count)
        before = np.concatenate([known, numbers[:-rows]])
        self._write(slots, reached | {"before": before}, None)
        self._usable[slots] = True
        self._after[slots] = NONE
        self._after[before % self.size] = numbers
        self._transitions += len(numbers)
        self._open = numbers[-rows:]

    def _continued(self, left: Arrays, rows: int) -> np.ndarray:
        """For each row, the entry that holds its first observation already, or NONE."""
        if self._open is None or len(self._open) != rows:
            self._open = np.full(rows, NONE)
        same = self._open >= max(self.count - self.size, 0)
        # Compared, since a copy may have begun afresh in between, as after a fault.
        for name in self.leaves:
            stored = self.columns[name].take(self._open, 0, mode="wrap")
            differs = stored != left[name][:rows]
            if np.count_nonzero(differs):
                same &= ~differs.reshape(rows, -1).any(1)
        return np.where(same, self._open, NONE)

    def _write(self, slots: np.ndarray | slice, arrays: Arrays, chosen: np.ndarray | None) -> None:
        for name, array in arrays.items():
            column = self.columns[name]
            values = array if chosen is None else array[chosen]
            column[slots] = values
            if column.dtype != values.dtype and name in self.leaves and (column[slots] != values).any():
                value = values[column[slots] != values][0]
                message = f"{name} held {value}, which the replay buffer cannot keep in its declared {column.dtype}."
                hint = "Declare the dtype that the env returns in observation_space."
                raise Fault(Diagnostic("obs_out_of_space", message, hint, "env", name, self.setup.spec.who))

    def _evict(self, first: int) -> None:
        """Forget the transitions that begin at the entries which those from `first` on replace."""
        if self.count > self.size:
            after = self._after.take(np.arange(max(first, self.size), self.count), mode="wrap")
            after = after[after != NONE] % self.size
            self._transitions -= len(after)
            self._usable[after] = False

    def _link(self, first: int) -> None:
        """Make the entries from `first` on ready to be drawn."""
        numbers = np.arange(first, self.count)
        slots = numbers % self.size
        before = self.columns["before"][slots]
        usable = self._usable[slots] = before >= max(self.count - self.size, 0)
        self._after[slots] = NONE
        self._after[before[usable] % self.size] = numbers[usable]
        self._transitions += int(np.count_nonzero(usable))

    def sample(self, size: int, steps: int = 1) -> Transitions:
        """Tensors on the policy's device. Each transition spans `steps`, or fewer where its episode has no more."""
        obs, masks, actions, rewards, discounts, next_obs, next_masks = self.sample_arrays(size, steps)
        tensor = self._tensor
        return Transitions(
            {name: tensor(array) for name, array in obs.items()},
            None if masks is None else tensor(masks),
            tensor(actions),
            tensor(rewards),
            tensor(discounts),
            {name: tensor(array) for name, array in next_obs.items()},
            None if next_masks is None else tensor(next_masks),
        )

    def sample_arrays(self, size: int, steps: int = 1) -> Transitions:
        """As `sample`, in NumPy. A subclass overrides this one to change what is drawn."""
        self.drawn = self.draw(size)
        return self.transitions(self.drawn, steps)

    def transitions(self, indices: np.ndarray, steps: int = 1) -> Transitions:
        """Those at `indices`, as new arrays. Each spans `steps`, or fewer where its episode has no more."""
        columns = self.columns
        gamma = self.setup.gamma
        last = indices
        rewards = columns["reward"][indices]
        discounts = np.empty(len(indices), np.float32)
        discounts.fill(gamma)
        for _ in range(steps - 1):
            after = self._after[last]
            going = after != NONE
            if not np.count_nonzero(going):
                break
            last = np.where(going, after % self.size, last)
            rewards += going * discounts * columns["reward"][last]
            discounts[going] *= gamma
        discounts[columns["terminated"][last]] = 0
        obs, masks = self._seen(columns["before"][indices] % self.size)
        return Transitions(obs, masks, columns["action"].take(indices, 0), rewards, discounts, *self._seen(last))

    def reaches_end(self, indices: np.ndarray, steps: int = 1) -> np.ndarray:
        """For each transition, whether so many `steps` lead to the last observation that its episode has here."""
        ended = np.zeros(len(indices), bool)
        for _ in range(steps):
            after = self._after[indices]
            ended |= after == NONE
            indices = after % self.size
        return ended

    def draw(self, size: int) -> np.ndarray:
        """Indices of transitions, uniformly and with replacement."""
        if not self._transitions:
            raise ValueError("The replay buffer is empty: add a rollout first, and check len(buffer)")
        rng = self.setup.rng
        filled = min(self.count, self.size)
        # Twice as many as are wanted nearly always hold enough, as at most every other entry begins an episode.
        for _ in range(_REDRAWS):
            slots = (rng.random(2 * size + 32) * filled).astype(np.intp)
            slots = slots[self._usable[slots]]
            if len(slots) >= size:
                return slots[:size]
        return rng.choice(np.flatnonzero(self._usable), size)

    def episode(self, index: int) -> np.ndarray:
        """The indices of a transition's episode in order, without those that are overwritten or still to come."""
        self._group()
        numbers = np.array(self._episodes[index][0])
        return numbers[numbers >= self.count - self.size][1:] % self.size

    def future(self, indices: np.ndarray) -> np.ndarray:
        """For each transition, a random one of its episode, from itself to the last."""
        self._group()
        places = map(self._episodes.__getitem__, indices.tolist())
        drawn = zip(places, self.setup.rng.random(len(indices)).tolist(), strict=True)
        later = [numbers[at + int(share * (len(numbers) - at))] for (numbers, at), share in drawn]
        return np.array(later, np.intp) % self.size

    def _group(self) -> None:
        """Bring `_episodes` up to date."""
        oldest = max(self.count - self.size, 0)
        self._episodes += [([], 0)] * (self.count - oldest - len(self._episodes))
        for number in range(max(self._grouped, oldest), self.count):
            before = self.columns["before"].item(number % self.size)
            numbers = self._episodes[before % self.size][0] if before >= oldest else []
            self._episodes[number % self.size] = numbers, len(numbers)
            numbers.append(number)
        self._grouped = self.count

    def _seen(self, slots: np.ndarray) -> tuple[Arrays, np.ndarray | None]:
        columns = self.columns
        obs: Arrays = {
            name: columns[name].take(slots, 0).astype(leaf.dtype, copy=False) for name, leaf in self.leaves.items()
        }
        return obs, ~columns["illegal"].take(slots, 0) if self.masked else None

    def state_dict(self) -> dict[str, Any]:
        """Writes the entries that no file holds yet, and names all the files that it needs."""
        oldest = max(self.count - self.size, 0)
        needed = (piece for piece in self._pieces if piece[2] > oldest)
        # From the first file that is lost, all is written again.
        self._pieces = list(itertools.takewhile(lambda piece: self.setup.files.holds(piece[0]), needed))
        first = self._pieces[-1][2] if self._pieces else oldest
        while first < self.count:
            slot = first % self.size
            length = min(self.count - first, self.size - slot)
            name = self.setup.files.write({key: column[slot : slot + length] for key, column in self.columns.items()})
            self._pieces.append((name, first, first + length))
            first += length
        self.setup.files.keep(name for name, _, _ in self._pieces)
        return {"count": self.count, "masked": self.masked, "open": self._open, "pieces": list(self._pieces)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Reads the entries back from their files."""
        self.count = state["count"]
        self.masked = state["masked"]
        self._open = state["open"]
        self._pieces = list(state["pieces"])
        for name, first, end in self._pieces:  # oldest first, so that later entries replace them as they did
            slot = first % self.size
            for key, array in self.setup.files.read(name).items():
                self.columns[key][slot : slot + end - first] = array
        self._transitions = 0
        self._grouped = 0
        self._link(max(self.count - self.size, 0))


def _cut(arrays: Arrays, times: slice, count: int) -> Arrays:
    return {name: array[times].reshape(count, *array.shape[3:]) for name, array in arrays.items()}


def _own_dtype(leaf: Leaf) -> Any:
    """The space's own where that is smaller than what the policy is given."""
    return min(np.dtype(leaf.dtype), leaf.space.dtype, key=lambda dtype: dtype.itemsize)
