"""Learning rates for parts of a model, and settings for single policies."""

import pytest
import torch

import rlrun
from tests import toys

ONE_STEP = ["algo=a2c", "total_steps=1", "optim.max_grad_norm=null"]
TEAM = ["env=portfolio", "env.num_assets=2", "env.days=200", "env.num_envs=2", "algo=a2c", "total_steps=1"]


@pytest.mark.parametrize("optim", [["optim=lion"], ["optim=adamw", "optim.eps=1e-12"]])
def test_each_part_moves_by_its_own_rate(train, optim):
    """The first step of either optimizer moves every weight by the rate."""
    before = toys.weights(train(*ONE_STEP, *optim, "optim.lr=0").dir)
    after = toys.weights(train(*ONE_STEP, *optim, "optim.lr=1e-3", "optim.part_lr={critic:1e-2,critic.0:0}").dir)
    for layer, rate in {"actor.0": 1e-3, "critic.0": 0, "critic.2": 1e-2}.items():
        name = f"policies.0.network.{layer}.weight"
        assert torch.median((after[name] - before[name]).abs()).item() == pytest.approx(rate, rel=1e-2)


def test_each_policy_has_its_own_settings(train):
    own = ["per_policy.controller.optim.lr=0.01", "per_policy.controller.algo.entropy_coef=0.5"]
    metrics = train(*TEAM, "optim.lr=0.002", *own).metrics
    rates = {key: value for key, value in metrics.items() if key.startswith("train/lr/")}
    assert rates.pop("train/lr/controller") == 0.01 and list(rates.values()) == [0.002] * 2
    for policy, weight in (("controller", 0.5), (next(iter(rates)).rpartition("/")[2], 0)):
        total, gain, value, entropy = (metrics[f"loss/{t}/{policy}"] for t in ("total", "policy", "value", "entropy"))
        assert total == pytest.approx(gain + 0.5 * value - weight * entropy, abs=1e-5)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("optim.part_lr.critik=0.1", "Did you mean critic"),
        ("optim.part_lr.critic=fast", "must be a number"),
        ("per_policy.controler.optim.lr=0.1", "Did you mean controller"),
        ("per_policy.controller.optim.lr=-1", "In per_policy.controller: optim.lr must be"),
        ("per_policy.controller.algo.rollout_steps=4", "cannot differ between policies"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(train, setting, words):
    with pytest.raises(rlrun.UsageError, match=words):
        train(*TEAM, setting)
