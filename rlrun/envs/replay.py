"""Bringing new envs to where saved ones stood, by repeating each one's seed, actions and changes."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.envs.drivers.base import Driver, FaultPolicy
from rlrun.guards.records import Fault
from rlrun.guards.values import ENV_FAILURES

_COUNTS = ("steps", "episodes", "strikes")


def replay(driver: Driver, index: int, seed: int, actions: Sequence[Any], history: Mapping[str, Any] | None) -> None:
    """Repeat an episode on a copy's env, as far as it lasts. Any fault is raised."""
    faults = driver.faults
    driver.faults = FaultPolicy(faults.check)
    if history:
        _adopt(driver, index, history)
    changes = driver.copies[index].history.rewind() if history else {}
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


def _adopt(driver: Driver, index: int, history: Mapping[str, Any]) -> None:
    """Give a copy a stored history, which its env catches up with when it is next used."""
    if driver.copies[index].history:
        driver.rebuild(index)
    driver.copies[index].history.load_state_dict(history)


def between_episodes(driver: Driver) -> list[dict[str, Any]]:
    """What each env would take into a new episode, were it to begin one now."""
    return [driver.copies[index].history.present(driver.copies[index].env) for index in driver.holders]


def load_between_episodes(driver: Driver, histories: Sequence[Mapping[str, Any]]) -> None:
    """Give new envs what `between_episodes` returned."""
    for index, history in zip(driver.holders, histories, strict=False):
        if history:
            _adopt(driver, index, history)


def save(driver: Driver) -> dict[str, Any]:
    """What `restore` needs."""
    copies = [{name: getattr(copy, name) for name in _COUNTS} for copy in driver.copies]
    envs = [driver.replay_data(index) | {"fingerprint": driver.fingerprint(index)} for index in driver.holders]
    state = {"resets": driver.resets, "between_episodes": between_episodes(driver)}
    if driver.batched:
        # Its copies look like ordinary ones that cannot be replayed, since a resume may change env.vectorization.
        return state | {"copies": [counts | {"actions": None} for counts in copies], "batch": envs[0]}
    return state | {"copies": [counts | env for counts, env in zip(copies, envs, strict=True)]}


def restore(driver: Driver, state: Mapping[str, Any], mid_episode: bool) -> int:
    """Bring each env back, to `mid_episode` if it can be. Returns how many copies begin a fresh episode instead."""
    envs = [state.get("batch", {"actions": None})] if driver.batched else state["copies"]
    fresh = [index for index in driver.holders if not (mid_episode and _restored(driver, index, envs[index]))]
    for copy, counts in zip(driver.copies, state["copies"], strict=True):
        for name in _COUNTS:
            setattr(copy, name, counts[name])
    for index in fresh:
        if "history" in envs[index]:
            # After a fault, the env's latest state may be what is wrong with it.
            _adopt(driver, index, state["between_episodes"][index] if mid_episode else envs[index]["history"])
        driver.restart(index)
    driver.resets = state["resets"]
    return len(driver.copies) if fresh and driver.batched else len(fresh)


def _restored(driver: Driver, index: int, stored: Mapping[str, Any]) -> bool:
    """Whether a replay has brought the env to where it was."""
    if stored["actions"] is None:
        return False
    try:
        replay(driver, index, stored["seed"], stored["actions"], stored.get("history"))
    except Fault:
        driver.rebuild(index)
        return False
    return bool(driver.fingerprint(index) == stored["fingerprint"])
