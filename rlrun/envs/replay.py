"""Bringing new envs to where saved ones stood, by repeating each one's seed, actions and changes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.envs.carried import Texts
from rlrun.envs.drivers.base import Driver, FaultPolicy
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.values import ENV_FAILURES

_COUNTS = ("steps", "episodes", "strikes")


def replay(
    driver: Driver,
    index: int,
    seed: int,
    actions: Sequence[Any],
    history: Mapping[str, Any] | None,
    carried: Texts | None = None,
) -> None:
    """Repeat an episode on a copy's env, as far as it lasts. Any fault is raised."""
    _adopt(driver, index, history, carried)
    changes = driver.copies[index].history.rewind() if history else {}
    faults = driver.faults
    driver.faults = FaultPolicy(faults.check)
    try:
        try:
            driver.reset(index, seed)
        except ENV_FAILURES as error:
            driver.blame(index, error, "reset")
        for step in range(len(actions) + 1):
            for change in changes.get(step, ()):
                driver.change(index, change.is_call, change.name, change.payload)
            if step < len(actions):
                driver.repeat(index, actions[step])
                _forget_results(driver)
                if not driver.position(index):
                    break
    finally:
        driver.faults = faults
        _forget_results(driver)


def _forget_results(driver: Driver) -> None:
    driver.log.finished.clear()
    for buffer in driver.reader.buffers.values():
        buffer.endings.clear()


def _adopt(driver: Driver, index: int, history: Mapping[str, Any] | None, carried: Texts | None) -> None:
    """Give a copy's env stored attributes, and a history that it catches up with when it is next used."""
    copy = driver.copies[index]
    if history and copy.history:
        driver.rebuild(index)
    if carried:
        with contextlib.suppress(*ENV_FAILURES):  # the next reset reports it
            copy.env.reset(seed=0)  # the attributes may say that something is set up which the first reset does
            driver.carried[index].restore(carried)
    if history:
        copy.history.load_state_dict(history)


def between_episodes(driver: Driver) -> list[dict[str, Any]]:
    """What each env would take into a new episode, were it to begin one now."""
    carried = [own.state_dict().get("now") for own in driver.carried]
    return [own | ({"carried": texts} if texts else {}) for own, texts in zip(_histories(driver), carried, strict=True)]


def _histories(driver: Driver) -> list[dict[str, Any]]:
    return [driver.copies[index].history.present(driver.copies[index].env) for index in driver.holders]


def load_between_episodes(driver: Driver, states: Sequence[Mapping[str, Any]]) -> None:
    """Give new envs what `between_episodes` returned."""
    for index, state in zip(driver.holders, states, strict=False):
        _adopt(driver, index, {key: state[key] for key in state.keys() - {"carried"}}, state.get("carried"))


def save(driver: Driver) -> dict[str, Any]:
    """What `restore` needs."""
    copies = [{name: getattr(copy, name) for name in _COUNTS} for copy in driver.copies]
    envs = [_saved(driver, index) for index in driver.holders]
    state = {"resets": driver.resets, "between_episodes": _histories(driver)}
    if driver.batched:
        # Its copies look like ordinary ones that cannot be replayed, since a resume may change env.vectorization.
        return state | {"copies": [counts | {"actions": None} for counts in copies], "batch": envs[0]}
    return state | {"copies": [counts | env for counts, env in zip(copies, envs, strict=True)]}


def _saved(driver: Driver, index: int) -> dict[str, Any]:
    saved = driver.replay_data(index) | {"fingerprint": driver.fingerprint(index)}
    if carried := driver.carried[index].state_dict():
        saved["carried"] = carried
        saved["returns"] = [(float(copy.total), dict(copy.returns)) for copy in driver.copies_of(index)]
    return saved


def restore(driver: Driver, state: Mapping[str, Any], mid_episode: bool) -> int:
    """Bring each env back, to `mid_episode` if it can be. Returns how many copies begin a fresh episode instead."""
    envs = [state.get("batch", {"actions": None})] if driver.batched else state["copies"]
    fresh = [index for index in driver.holders if not (mid_episode and _restored(driver, index, envs[index]))]
    for copy, counts in zip(driver.copies, state["copies"], strict=True):
        for name in _COUNTS:
            setattr(copy, name, counts[name])
    for index in fresh:
        stored = envs[index]
        # After a fault, the env's latest state may be what is wrong with it.
        if mid_episode:
            history = state["between_episodes"][index] if "history" in stored else None
            _adopt(driver, index, history, stored.get("carried", {}).get("now"))
        else:
            _adopt(driver, index, stored.get("history"), _at_reset(stored))
        driver.restart(index)
    driver.resets = state["resets"]
    return len(driver.copies) if fresh and driver.batched else len(fresh)


def _at_reset(stored: Mapping[str, Any]) -> Texts:
    carried = stored.get("carried")
    return carried["now"] | carried["at_reset"] if carried else {}


def _restored(driver: Driver, index: int, stored: Mapping[str, Any]) -> bool:
    """Whether a replay has brought the env to where it was: as it is built, or else with the state that it carried."""
    if stored["actions"] is None:
        return False
    if "carried" not in stored:
        return _repeats(driver, index, stored, None)
    if not (_repeats(driver, index, stored, None) or _repeats(driver, index, stored, _at_reset(stored))):
        return False
    if lost := driver.carried[index].restore(stored["carried"]["now"]):
        message = f"{', '.join(lost[:4])} could not be saved, and a new env has other values. The run may differ."
        hint = "If that matters to later episodes, give the env state_dict() and load_state_dict()."
        driver.warn(Diagnostic("env_state_not_saved", message, hint, "env", lost[0]))
    return True


def _repeats(driver: Driver, index: int, stored: Mapping[str, Any], carried: Texts | None) -> bool:
    try:
        replay(driver, index, stored["seed"], stored["actions"], stored.get("history"), carried)
    except Fault:
        driver.rebuild(index)
        return False
    if carried:  # tables that steps change in place are known only as they are now, so the rewards may have differed
        for copy, (total, by_agent) in zip(driver.copies_of(index), stored["returns"], strict=True):
            copy.total = total
            copy.returns = dict(by_agent)
    return bool(driver.fingerprint(index) == stored["fingerprint"])
