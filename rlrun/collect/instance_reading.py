"""Reading and checking the file or the folder of `env.instances`."""

from pathlib import Path

import numpy as np

from rlrun.collect.problem_calls import calling
from rlrun.envs.instance_files import Stored
from rlrun.envs.instances import Instances, by_key, checked, mapped, taken
from rlrun.envs.problem import Problem
from rlrun.errors import UsageError
from rlrun.guards.records import Fault
from rlrun.guards.values import OBSERVATION_LIMIT


def read_instances(problem: Problem, path: Path, model: Instances | None) -> tuple[list[Stored], list[str]]:
    """The instances, which must have the keys and features of `model` or of the first, and notes on files left out.

    A folder may also hold solutions or notes, so a suffix is left out if none of its files can be read.
    """
    if not path.exists():
        raise UsageError(f"env.instances={path} does not exist.")
    files = [file for file in sorted(path.glob("[!.]*")) if file.is_file()] if path.is_dir() else [path]
    found: list[Stored] = []
    suffixes: set[str] = set()
    errors: dict[str, list[UsageError | Fault]] = {}
    for file in files:
        try:
            with calling("read"):
                given = list(problem.read(file))
        except (UsageError, Fault) as error:
            errors.setdefault(file.suffix.lower(), []).append(error)
            continue
        suffixes.add(file.suffix.lower())
        for each in given:
            instance, unit = each if isinstance(each, Stored) else (each, 1.0)
            batch = _checked(file, instance, model)
            model = batch if model is None else model
            found.append(
                Stored(taken(dict(by_key(batch)) if isinstance(model, dict) else by_key(batch)["nodes"], 0), unit)
            )
    for suffix in sorted(errors, key=lambda suffix: -len(errors[suffix])):
        if suffix in suffixes or not found:
            raise errors[suffix][0]
    if not found:
        raise UsageError(f"env.instances={path} holds no instances.")
    return found, [f"{len(alike):,} of the files, such as {_reason(alike[0])}" for alike in errors.values()]


def _reason(error: UsageError | Fault) -> str:
    return f"one on which {error.record.message}" if isinstance(error, Fault) else str(error)


def _checked(file: Path, instance: Instances, model: Instances | None) -> Instances:
    """As a batch of one."""
    try:
        batch = checked(mapped(lambda array: np.asarray(array)[None], instance))
    except ValueError as error:
        raise UsageError(f"{file} holds {error}") from None
    if model is not None and _form(batch) != _form(model):
        raise UsageError(f"{file} holds {_form(batch)}, but the problem's instances are {_form(model)}.")
    for key, array in by_key(batch).items():
        if not (np.abs(array) < OBSERVATION_LIMIT).all():
            raise UsageError(f"{file} holds a value in {key} that is NaN, infinite or above {OBSERVATION_LIMIT:g}.")
    return batch


def _form(instances: Instances) -> str:
    shapes = {"nodes": "[N, {}]", "edges": "[N, N, {}]"}
    arrays = sorted(by_key(instances).items())
    return " and ".join(f"{key} {shapes.get(key, '').format(array.shape[-1])}".strip() for key, array in arrays)
