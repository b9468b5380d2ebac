"""What becomes of each key under `hydra`: it is honoured, or refused with what to do instead."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rlrun.config.trees import Tree
from rlrun.errors import UsageError, did_you_mean

GRID_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
LOCAL_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
DEFAULT_RUN_DIR = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"
RUN_DIR = "hydra.run.dir"
PARAMS = "hydra.sweeper.params"
# Mappings whose keys are the user's to name.
OPEN = ("hydra.job.env_set", PARAMS, "hydra.callbacks")
SWEEP_ONLY = ("hydra.sweep.", "hydra.sweeper", "hydra/sweeper", "hydra.launcher", "hydra/launcher")

_JOB = ("job.chdir", "job.env_set", "job.env_copy")
_HONOURED = ("mode", "searchpath", "verbose", "run.dir", "sweep.dir", "sweep.subdir", *_JOB)
_SEARCH = ["direction", "n_trials", "n_jobs", "max_failure_rate", "storage", "study_name", "sampler"]
# These only give a value to an interpolation, so one must refer to them.
_VARIABLES = {"job.name": "job.name", "job.config.override_dirname": "job.override_dirname"}
_LOGGING = "rlrun writes train.log itself. hydra.verbose=true or hydra.verbose=[NAME] shows your own loggers."
_INSTEAD = {
    "callbacks": "Give Lightning callbacks as trainer.callbacks.",
    "job_logging": _LOGGING,
    "hydra_logging": _LOGGING,
    "output_subdir": "A run's folder has its config as config.yaml, and its command in run.json.",
    "sweeper.max_batch_size": "Jobs start as devices come free; sweep.devices and sweep.jobs_per_device say how many.",
    "launcher": "The local launcher has no settings; sweep.devices and sweep.jobs_per_device steer it.",
}
# Values that ask for what rlrun does anyway.
_ALREADY_SO: dict[str, tuple[Any, ...]] = {
    "output_subdir": (None,),
    "sweeper.max_batch_size": (None,),
    "callbacks": (None, {}),
}


def check_hydra_keys(given: Mapping[str, Any], hydra: Tree, used: Collection[str] | None) -> None:
    """`given` are the user's dotted keys. `used` are those that interpolations refer to, or None if unknown."""
    honoured = [*_HONOURED, "sweeper._target_", "sweeper.params", "launcher._target_"]
    if hydra["sweeper"].get("_target_") != GRID_SWEEPER:
        honoured += [f"sweeper.{name}" for name in _SEARCH]
    if hydra["launcher"].get("_target_") != LOCAL_LAUNCHER:
        honoured.append("launcher")
    for key, value in given.items():
        name = key.removeprefix("hydra.")
        if name == key or _under(name, honoured) or value in _ALREADY_SO.get(name, ({},)):
            continue
        if variable := _VARIABLES.get(_under(name, _VARIABLES)):
            if used is None or f"hydra.{variable}" in used:
                continue
            raise UsageError(
                f"{key} has no effect, since nothing refers to ${{hydra.{variable}}}. "
                "Use that in hydra.run.dir or logger.name, or leave it out."
            )
        hint = _INSTEAD.get(_under(name, _INSTEAD)) or did_you_mean(key, [f"hydra.{name}" for name in honoured])
        raise UsageError(f"rlrun does not use {key}. {hint.strip() or 'Leave it out.'}")
    for group, option in hydra["runtime"]["choices"].items():
        if group.endswith("_logging") and option not in (None, "default", "none", "disabled"):
            raise UsageError(f"rlrun does not use {group}={option}. {_LOGGING}")
    verbose = hydra["verbose"]
    if not isinstance(verbose, bool) and not all(isinstance(name, str) for name in _logger_names(verbose)):
        raise UsageError(f"hydra.verbose is true, false, a logger's name or a list of names, not {verbose!r}.")


def job_keys(hydra: Tree) -> Tree:
    """Hydra's job settings as keys of `trainer`, so that a run still has them when it is resumed."""
    job = hydra["job"]
    keys = {
        "env_set": {name: str(value) for name, value in job["env_set"].items()} or None,
        "chdir": job["chdir"],
        "verbose": _logger_names(hydra["verbose"]) or None,
    }
    return {name: value for name, value in keys.items() if value is not None}


def _logger_names(verbose: Any) -> list[str]:
    """The loggers that hydra.verbose names. The root logger's name is empty."""
    if isinstance(verbose, bool):
        return [""] if verbose else []
    return verbose if isinstance(verbose, list) else [verbose]


def _under(key: str, names: Iterable[str]) -> str:
    """The one of `names` that is `key` or holds it, if any."""
    return next((name for name in names if f"{key}.".startswith(f"{name}.")), "")
