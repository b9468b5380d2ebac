import dataclasses
import re

import pytest

from rlrun.config.sections.algo import CustomAlgo, PolicyGradientAlgo
from rlrun.config.sections.off_policy import DqnAlgo, SacAlgo
from rlrun.diagnosis.case import Case
from rlrun.diagnosis.evidence import bounds, rewards
from rlrun.guards.watchers import EnvWatcher, PolicyWatcher, WatchedSettings


@pytest.mark.parametrize(
    ("section", "changed", "expected"),
    [
        (PolicyGradientAlgo, {"baseline": "critic"}, {"entropy_coef", "normalize_values"}),
        (PolicyGradientAlgo, {"baseline": "linear"}, {"entropy_coef", "normalize_returns"}),
        (SacAlgo, {"normalize_returns": False}, {"target_entropy", "normalize_returns"}),
        (DqnAlgo, {}, {"epsilon_steps"}),
        (SacAlgo, {}, {"target_entropy"}),
        (CustomAlgo, {}, set()),
    ],
)
def test_hints_name_only_keys_that_the_algorithm_has(section, changed, expected):
    algo = {field.name: field.default for field in dataclasses.fields(section)} | changed
    watcher = PolicyWatcher(WatchedSettings(10_000, 1e-3, 0.0, 0.99, algo), None)
    (overflow,) = watcher.review({"guards/gradient_overflows": 1}, 100, True, 1.0)
    (flat,) = EnvWatcher(algo).review(steps=6_000, episodes=300, longest=20, last=True)
    (rare,) = rewards(Case({"steps": 10}, [{"step": 10, "train/reward_rate": 0.0}], {"algo": algo}))
    assert set(re.findall(r"algo\.(\w+)", f"{overflow.hint} {flat.hint} {rare.hint} {rare.key}")) == expected


@pytest.mark.parametrize("key", ["normalize_returns", "normalize_values"])
@pytest.mark.parametrize("is_on", [False, True])
def test_no_hint_advises_a_normaliser_that_is_on(key, is_on):
    algo = {"normalize_returns": False} | {key: is_on}
    watcher = PolicyWatcher(WatchedSettings(10_000, 1e-3, 0.0, 0.99, algo, is_on), None)
    signals = {"guards/gradient_overflows": 1, "loss/value": 1e9}
    found = [record for reward in (1.0, 1e6) for record in watcher.review(signals, 100, True, reward)]
    rows = [{"step": 10, "train/actions_at_bounds": 1.0}]
    found += bounds(Case({"steps": 10}, rows, {"algo": algo, "model": {"normalize_obs": is_on}}))
    assert ["normalize_" in record.hint for record in found] == [not is_on] * 5
