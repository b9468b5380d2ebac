"""What a copy of an env has been through besides seeds and actions: its own state, and changes from outside."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rlrun.envs import access
from rlrun.guards.diagnostics import Diagnostic, EnvError

# For each copy: the most changes that are kept, and the most bytes of their arguments.
MAX_CHANGES = 10_000
MAX_BYTES = 64 << 20
BEFORE_FIRST_RESET = -1


class Change(NamedTuple):
    """One `set_attr` or `call` on one copy."""

    step: int  # how many steps of its episode the copy had taken
    is_call: bool
    name: str
    payload: bytes  # the value, or the arguments

    def apply(self, env: Any) -> Any:
        """Make the change, and return a call's result."""
        return access.apply(env, access.call if self.is_call else access.set_attr, self.name, self.payload)


class History:
    """Brings a newly built env to where a copy stood before its current episode, and knows that episode's changes."""

    def __init__(self) -> None:
        self.earlier: list[Change] = []  # made before the episode's reset
        self.state: bytes | None = None  # the env's own, just before that reset
        self.during: list[Change] = []
        self.seed: int | None = None  # of that reset, once it has succeeded
        self.whole = True  # `during` holds all of this episode's changes
        self.behind = False  # the env was built anew, and has had none of this yet
        self.begun = False  # the copy has had a reset
        self._stateless = False
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self.earlier or self.during or self.state)

    def reset(self, env: Any, seed: int) -> Any:
        """Begin an episode in an env that has caught up, and return what its reset does."""
        if self.during:
            self._close_episode()
        self.seed = None
        self.whole = True
        if not self._stateless:
            self._take_state(env)
        result = env.reset(seed=seed)
        self.note_reset(seed)
        return result

    def note_reset(self, seed: int) -> None:
        """Enough by itself for an env with no state of its own, which something else has reset."""
        if self.during:
            self._close_episode()
        self.seed = seed
        self.whole = self.begun = True

    def _take_state(self, env: Any) -> None:
        try:
            self.state = access.apply(env, access.own_state)
            self._stateless = self.state is None
        except EnvError as error:
            # Some envs have no state to give until their first reset, and building them anew restores that.
            if self.begun or error.code != "env_raised":
                raise

    def catch_up(self, env: Any) -> None:
        """Give a newly built env all that the one before it had, except the steps of its last episode."""
        if not self.behind:
            return
        begun = False
        for change in self.earlier:
            if change.step != BEFORE_FIRST_RESET and not begun:
                begun = True
                env.reset(seed=0)  # the change may need what a reset sets up
            change.apply(env)
        # After the changes, since it knows better what they and the episodes since then have led to.
        if self.state is not None:
            access.apply(env, access.load_own_state, self.state)
        if self and self.seed is not None:
            env.reset(seed=self.seed)
        for change in self.during:
            change.apply(env)
        self.behind = False

    def add(self, change: Change, env: Any) -> Diagnostic | None:
        """Note a change that the env has had. Returns a warning if older ones had to be forgotten for it."""
        self.during.append(change)
        self._bytes += len(change.payload)
        if len(self.earlier) + len(self.during) <= MAX_CHANGES and self._bytes <= MAX_BYTES:
            return None
        self.whole = False
        self.seed = None
        self._close_episode()
        self._take_state(env)
        latest = {(old.is_call, old.name): index for index, old in enumerate(self.earlier)}
        self.earlier = [self.earlier[index] for index in sorted(latest.values())]
        self._bytes = sum(len(old.payload) for old in self.earlier)
        return Diagnostic(
            "env_changes_forgotten",
            f"callbacks have changed an env more than {MAX_CHANGES:,} times or by more than {MAX_BYTES >> 20} MiB, "
            "so only the latest change of each name is kept. A resumed run may differ from an uninterrupted one.",
            "Call the env only when something changes, read with get_attr, and set values with set_attr.",
            "env",
        )

    def _close_episode(self) -> None:
        for change in self.during:
            # A value replaces an older one, unless a call in between may have used that.
            for index in range(len(self.earlier) - 1, -1, -1):
                old = self.earlier[index]
                if change.is_call or old.is_call:
                    break
                if old.name == change.name:
                    self._bytes -= len(self.earlier.pop(index).payload)
                    break
            self.earlier.append(change)
        self.during = []

    def state_dict(self) -> dict[str, Any]:
        """Empty for an env with no state of its own that nothing has changed."""
        if not self:
            return {}
        changes = {"earlier": [tuple(one) for one in self.earlier], "during": [tuple(one) for one in self.during]}
        return changes | {"state": self.state, "seed": self.seed, "begun": self.begun}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave, for a newly built env."""
        self.earlier = [Change(*one) for one in state.get("earlier", ())]
        self.during = [Change(*one) for one in state.get("during", ())]
        self.state = state.get("state")
        self.seed = state.get("seed")
        self.begun = state.get("begun", False)
        self.whole = True
        self.behind = bool(state)
        self._stateless = False
        self._bytes = sum(len(change.payload) for change in self.earlier + self.during)

    def rewind(self) -> dict[int, list[Change]]:
        """Go back to before the episode's reset. Returns its changes by step, for a replay to make again."""
        by_step: dict[int, list[Change]] = {}
        for change in self.during:
            by_step.setdefault(change.step, []).append(change)
            self._bytes -= len(change.payload)
        self.during = []
        self.seed = None
        return by_step

    def present(self, env: Any) -> dict[str, Any]:
        """Like `state_dict`, but of the env as it is now, for one that will go on with a fresh episode."""
        if self.behind or self._stateless:
            return self.state_dict()
        now = History()
        now.load_state_dict(self.state_dict())
        now.begun = self.begun
        now.seed = None
        now._close_episode()
        try:
            now._take_state(env)
        except EnvError:  # its process has died, which its next step reports
            return self.state_dict()
        return now.state_dict()
