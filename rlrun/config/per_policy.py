"""The settings that `per_policy` changes for single policies."""

import dataclasses
import fnmatch
from collections.abc import Collection, Mapping

from rlrun.config.keys import rules
from rlrun.config.schema import Config
from rlrun.config.sections.algo import AlgoConfig
from rlrun.config.trees import flatten, merged
from rlrun.config.validate import validate
from rlrun.errors import UsageError, did_you_mean

# All policies collect together, and are built and loaded alike.
_SHARED = {*(f"algo.{key}" for key in rules(AlgoConfig) if key != "gamma"), "algo.baseline", "algo.id"}
_SHARED |= {"algo.noise_beta", "algo.objective", "algo.estimator", "optim.name", "optim.kind", "optim.id"}


def policy_configs(config: Config, agents: Mapping[str, Collection[str]]) -> dict[str, Config]:
    """The config of each policy, from its `agents`. An entry's name may be a pattern; the longer name wins."""
    chosen: dict[str, list[str]] = {policy: [] for policy in agents}
    for name in sorted(config.per_policy, key=lambda name: (len(str(name)), str(name))):
        _check_keys(name, config.per_policy[name])
        matches = [policy for policy in agents if policy == str(name) or fnmatch.fnmatchcase(policy, str(name))]
        if not matches:
            sharing = [f" {name} acts through the policy {p}." for p in agents if str(name) in agents[p]]
            hint = sharing[0] if sharing else did_you_mean(str(name), agents)
            raise UsageError(f"per_policy names {name}, but the policies are {', '.join(agents)}.{hint}")
        for policy in matches:
            chosen[policy].append(name)
    return {policy: _with_entries(config, names) if names else config for policy, names in chosen.items()}


def _check_keys(name: str, entry: object) -> None:
    if not isinstance(entry, Mapping):
        raise UsageError(f"per_policy.{name} holds keys of optim and algo, as in per_policy.{name}.optim.lr=1e-4.")
    for key in flatten(entry):
        if not key.startswith(("optim.", "algo.")) or ".".join(key.split(".")[:2]) in _SHARED:
            raise UsageError(
                f"per_policy.{name}.{key} cannot differ between policies. What can: the settings of optim, and "
                f"those of algo that shape updates, as in per_policy.{name}.algo.entropy_coef=0.01."
            )


def _with_entries(config: Config, names: list[str]) -> Config:
    raw = dataclasses.asdict(config)
    for name in names:
        raw = merged(raw, config.per_policy[name])
    try:
        return validate(raw)
    except UsageError as error:
        raise UsageError(f"In per_policy.{names[-1]}: {error}") from error
