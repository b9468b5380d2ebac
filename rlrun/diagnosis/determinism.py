"""Experiments on an env's randomness: does a seed repeat its episode, and are the copies independent?"""

import contextlib
import pickle
from collections.abc import Callable, Iterator

import numpy as np

from rlrun.diagnosis.attributes import Value, Values, changed, clearly_differ, own_values, shared_values
from rlrun.diagnosis.deadline import OutOfTime
from rlrun.diagnosis.lab import SAME, Conditions, Difference, Lab, Trace, differences, real_difference
from rlrun.envs.access import own_state
from rlrun.envs.group import EnvGroup
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.seeding import global_state, own_globals, set_global_state

TWO_RESULTS = "one seed and its actions gave two results"
SEED_IT = "Call super().reset(seed=seed) first in reset(), and draw only from self.np_random."
NOT_EXACT = "It can still be learnt, but resume and explain cannot repeat an episode"
_GLOBALS = {"python": "Python's random", "numpy": "np.random", "torch": "torch's generator"}
GROSS = 0.5
_OTHER = Conditions(seeds=1, actions=1)


def repeats(lab: Lab) -> Iterator[Diagnostic]:
    """Does one seed with the same actions repeat? If not: a global generator, a leak, shared state or no seeding?

    A sound env passes one play with every disturbance at once. Only a failure is taken apart.
    """
    neighbour = lab.neighbour()
    again = play_beside(lab, lab.envs, neighbour, Conditions(globals=1))
    if not real_difference(lab.base, again):
        lab.repeats = not any(differences(lab.base, again))
        return
    lab.keeps_state = True
    declared = lab.apply(lab.envs, own_state) is not None
    envs = lab.new_copy()
    before = _shared(lab, envs)
    first = lab.play(envs)
    moved = changed(before, _shared(lab, envs))
    if found := real_difference(lab.base, first):
        # State that is kept on purpose may be kept anywhere.
        if not declared:
            yield _differs_when_new(lab, found, moved, before)
        return
    leak = real_difference(lab.base, lab.play(envs))
    lab.keeps_state = leak is not None
    lab.repeats = not any(differences(lab.base, first))
    if leak and not declared:
        yield from _differs_when_used(lab, leak, envs)
    shared = neighbour and real_difference(lab.base, play_beside(lab, lab.clean(), neighbour, apart=True))
    if shared:
        yield _sharing(f"{TWO_RESULTS} when another copy was stepped in between: {shared}", moved)
    found = real_difference(lab.base, lab.play(lab.clean(), Conditions(globals=1)))
    if neighbour and not found and not shared:  # it may seed the global generator in reset()
        found = real_difference(lab.base, play_beside(lab, lab.clean(), neighbour))
    if found and (used := _globals_used(lab)):
        yield _global_generator(used, found)


def play_beside(
    lab: Lab, envs: EnvGroup, neighbour: EnvGroup | None, conditions: Conditions = SAME, apart: bool = False
) -> Trace:
    """Play `envs`, with a step of `neighbour` after each of its own.

    With `apart`, the neighbour leaves the global generators as it found them.
    """
    theirs = lab.steps(neighbour, _OTHER, keep_globals=True) if neighbour else iter(())
    trace = []
    for _, step in zip(lab.base, lab.steps(envs, conditions), strict=False):
        trace.append(step)
        state = global_state() if apart else None
        next(theirs, None)
        if state:
            set_global_state(state)
    return trace


def _shared(lab: Lab, envs: EnvGroup) -> Values:
    return {} if envs.parallel else shared_values(envs.copies[0].env, lab.envs.copies[0].env)


def _after_reset(lab: Lab, envs: EnvGroup) -> Values:
    lab.reset(envs)
    values: Values = lab.apply(envs, own_values)
    return values


def _unseeded_generators(lab: Lab) -> list[str]:
    one, other = (_after_reset(lab, lab.new_copy()) for _ in range(2))
    return [name for name in changed(one, other) if one[name].is_generator]


def _differs_when_new(lab: Lab, found: Difference, moved: list[str], shared: Values) -> Diagnostic:
    if generators := [name for name in moved if shared[name].is_generator]:
        return _global_generator(generators[0], found)
    unseeded = [] if lab.envs.parallel else _unseeded_generators(lab)
    if moved and not unseeded:
        return _sharing(f"{TWO_RESULTS} in two new copies: {found}", moved)
    return _unseeded(found, unseeded)


def _differs_when_used(lab: Lab, found: Difference, used: EnvGroup) -> Iterator[Diagnostic]:
    new = _after_reset(lab, lab.new_copy())
    old = _after_reset(lab, used)
    kept = changed(new, old)
    if generators := [name for name in kept if new[name].is_generator]:
        if unseeded := _unseeded_generators(lab):
            yield _unseeded(found, unseeded)  # two new copies had agreed by luck
            return
        message = (
            f"the env's copies are not distinct: {generators[0]} starts alike in each and ignores reset()'s seed, "
            "so all of them, and evaluation, draw the same numbers."
        )
        yield Diagnostic("seed_ignored", message, SEED_IT, "env", generators[0])
        return
    # A physics engine that keeps its world, as Box2D does, solves contacts in another order after a reset.
    if not _gross(lab.base, found) and not any(clearly_differ(new[name], old[name]) for name in kept):
        return
    kept.sort(key=lambda name: not new[name].is_number)
    shown = [f"{name} ({new[name].text}, then {old[name].text})" if new[name].is_number else name for name in kept]
    suspects = f" After reset() these differ from a new copy's: {', '.join(shown[:4])}." if kept else ""
    message = f"reset() leaves state behind, so {TWO_RESULTS}: {found}.{suspects}"
    hint = "Set it anew in reset(). If it is kept on purpose, give the env state_dict() and load_state_dict()."
    yield Diagnostic("reset_leaves_state", message, hint, "env", kept[0] if kept else None)


def _gross(base: Trace, found: Difference) -> bool:
    """One reward may be near 0 by chance, so it is set against the play's largest."""
    if found.field != "the reward":
        return found.size >= GROSS
    largest = max(float(np.abs(rewards).max(initial=0)) for step in base for rewards in step.rewards.values())
    return abs(float(found.first) - float(found.second)) >= GROSS * largest


def _unseeded(found: Difference, generators: list[str]) -> Diagnostic:
    source = f"{generators[0]} is not seeded by reset()" if generators else "the env has randomness that no seed fixes"
    message = f"{source}, so {TWO_RESULTS}: {found}. {NOT_EXACT}, and one seed gives different runs."
    return Diagnostic("env_not_seeded", message, SEED_IT, "env", generators[0] if generators else None)


def _sharing(what: str, moved: list[str]) -> Diagnostic:
    suspects = f" All copies hold and change {', '.join(moved[:4])}." if moved else ""
    hint = (
        "Build such state in __init__ or reset(), as an attribute of self; "
        "or give each copy a process, with env.vectorization=async and as many env.workers as copies."
    )
    message = f"the env's copies share state, so {what}.{suspects}"
    return Diagnostic("copies_share_state", message, hint, "env", moved[0] if moved else None)


def _globals_used(lab: Lab) -> str:
    envs = lab.clean()
    before = global_state()
    for _ in zip(lab.base, lab.steps(envs, keep_globals=True), strict=False):
        pass
    after = global_state()
    return " and ".join(label for key, label in _GLOBALS.items() if _bytes(before[key]) != _bytes(after[key]))


def _bytes(state: object) -> bytes:
    return pickle.dumps(state.tolist() if hasattr(state, "tolist") else state)


def _global_generator(name: str, found: Difference) -> Diagnostic:
    message = (
        f"the env draws from a global generator, {name}, so {TWO_RESULTS}: {found}. "
        f"{NOT_EXACT}, and env.vectorization=async gives other weights than sync."
    )
    return Diagnostic("global_randomness", message, SEED_IT, "env", name)


OTHER_SEEDS = Conditions(seeds=1, globals=1)


def seeds_matter(lab: Lab) -> Iterator[Diagnostic]:
    """Do other seeds give other episodes?

    Many sound envs have no randomness. One is at fault only if it has a generator and fixes its seed.
    """
    other = lab.play(lab.clean() if lab.repeats else lab.envs, OTHER_SEEDS)
    lab.seen.append(other)
    if not lab.repeats or lab.keeps_state or lab.envs.parallel or any(differences(lab.base, other)):
        return
    first = _generators(lab, Conditions())
    second = _generators(lab, OTHER_SEEDS)
    fixed = [name for name, value in first.items() if value.is_generator and second.get(name) == value]
    if fixed:  # one that only the constructor draws from is no fault
        unused = lab.apply(lab.new_copy(), own_values)
        fixed = [name for name in fixed if name not in unused or name in changed(unused, first)]
    if fixed:
        message = f"every episode is the same one: {fixed[0]} is given a fixed seed in place of reset()'s."
        yield Diagnostic("seed_ignored", message, SEED_IT, "env", fixed[0])


def _generators(lab: Lab, conditions: Conditions) -> Values:
    lab.reset(lab.envs, conditions)
    values = own_values(lab.envs.copies[0].env)
    return values | {"np.random": Value(repr(np.random.random()), False, True)}


SHARING_STEPS = 16
SHARING_SECONDS = 6.0


def can_share_a_process(build: Callable[[], EnvGroup]) -> bool:
    """Whether a copy plays the same beside another as alone. What goes wrong is left for training to report."""
    with contextlib.closing(Lab(build, 0, SHARING_STEPS, SHARING_SECONDS)) as lab, own_globals(0):
        try:
            lab.begin()
            return not real_difference(lab.base, play_beside(lab, lab.envs, lab.neighbour()))
        except (Fault, OutOfTime, UsageError):
            return False
