"""Are the copies distinct: separate objects, which different seeds send different ways?"""

from collections.abc import Iterable, Iterator

import numpy as np

from rlrun.diagnosis.env.attributes import Value, Values, changed, own_values
from rlrun.diagnosis.env.lab import Conditions, Lab
from rlrun.diagnosis.env.repeats import SEED_IT
from rlrun.diagnosis.env.trace import differences
from rlrun.envs.access import refuse_same_object
from rlrun.envs.group import EnvGroup
from rlrun.guards.records import Record

OTHER_SEEDS = Conditions(seeds=1, globals=1)


def refuse_one_instance(groups: Iterable[EnvGroup], name: str) -> None:
    """`name` is what built their copies."""
    refuse_same_object([env for envs in groups for env in envs.built()], name)


def seeds_matter(lab: Lab) -> Iterator[Record]:
    """Many sound envs have no randomness. One is at fault only if it has a generator and fixes its seed."""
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
        yield Record("seed_ignored", message, SEED_IT, "env", fixed[0])


def _generators(lab: Lab, conditions: Conditions) -> Values:
    lab.reset(lab.envs, conditions)
    values = own_values(lab.envs.copies[0].env)
    return values | {"np.random": Value(repr(np.random.random()), False, True)}
