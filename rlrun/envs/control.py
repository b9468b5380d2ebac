"""Reading and changing the copies of an env from outside, as a callback does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rlrun.envs import access
from rlrun.envs.history import BEFORE_FIRST_RESET, Change
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError, Record
from rlrun.guards.values import ENV_FAILURES, as_env_error

if TYPE_CHECKING:
    from rlrun.envs.copies import Copy, FaultPolicy


class EnvControl(ABC):
    """The part of an EnvGroup that is for users. Its methods follow those of Gymnasium's vector envs.

    Each copy notes its changes, so that a resumed run, a replay and a copy rebuilt after a fault get them again.
    """

    copies: list["Copy"]
    faults: "FaultPolicy"

    @abstractmethod
    def _recover(self, index: int, error: EnvError) -> None:
        """Raise the fault, or leave the copy working again."""

    def _holder(self, index: int) -> "Copy":
        """What holds a copy's env and history."""
        return self.copies[index]

    @property
    def num_envs(self) -> int:
        return len(self.copies)

    def apply(self, index: int, function: Callable[..., Any]) -> Any:
        """`function(env)` for a copy's env, run in the process that holds it. It must change nothing."""
        return self._reach(index, access.apply, function)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each copy's attribute, from the outermost wrapper that has it, or else from the env."""
        return tuple(self._reach(index, access.apply, access.get_attr, name) for index in range(self.num_envs))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an existing attribute in every copy. A list or tuple holds one value for each copy."""
        what = f"The value for {name}"
        if not isinstance(values, list | tuple):
            payloads = [access.packed(values, what)] * self.num_envs
        elif len(values) == self.num_envs:
            payloads = [access.packed(value, what) for value in values]
        else:
            raise UsageError(
                f"set_attr({name!r}, ...) takes a list or tuple as one value for each of the {self.num_envs} copies, "
                f"but got {len(values)}. To give all of them the same one, pass [value] * envs.num_envs."
            )
        for index, payload in enumerate(payloads):
            self._change(index, False, name, payload)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every copy, and return the results."""
        if name in ("reset", "step", "close"):
            raise UsageError(f"call({name!r}) is not allowed, since the run itself resets, steps and closes its envs.")
        return self._call(name, args, kwargs)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        payload = access.packed((args, kwargs), f"An argument of {name}()")
        return tuple(self._change(index, True, name, payload) for index in range(self.num_envs))

    def warn_of_unsaved_state(self) -> None:
        if self.faults.warn and self.copies and (found := self._reach(0, access.apply, access.half_kept)):
            name, has, lacks = found
            message = f"{name} has {has}() but no {lacks}(), so a resumed run will not get its state back."
            self.faults.warn(Record("env_state_not_saved", message, f"Define {name}.{lacks}() too.", "env", lacks))

    def _change(self, index: int, is_call: bool, name: str, payload: bytes) -> Any:
        copy = self._holder(index)

        def change(env: Any) -> Any:
            made = Change(copy.length if copy.history.begun else BEFORE_FIRST_RESET, is_call, name, payload)
            result = made.apply(env)
            if (warning := copy.history.add(made, env)) and self.faults.warn:
                self.faults.warn(warning)
            return result

        return self._reach(index, change)

    def _reach(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        copy = self._holder(index)
        while True:
            try:
                copy.history.catch_up(copy.env)
                return function(copy.env, *args)
            except UsageError:
                raise
            except ENV_FAILURES as error:
                self._recover(index, as_env_error(error, "reset"))
