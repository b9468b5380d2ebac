"""A slip in a part of one's own is named, and never trains as if the part were not there."""

import gymnasium as gym
import pytest

import rlrun

SMALL = ["algo=a2c", "env.num_envs=2", "algo.rollout_steps=8", "total_steps=32", "trainer.backend=torch"]
HERE = "tests.training.test_researchers_mistakes"


class Forward(rlrun.Objective):
    def forward(self, decision, batch):
        raise AssertionError


class Called(rlrun.Gae):
    def __call__(self, rollout):
        raise AssertionError


class Slips(rlrun.Algorithm):
    def __init__(self, setup, slip):
        super().__init__(setup)
        self.slip = slip

    def act(self, obs, mask, noise):
        acted = super().act(obs, mask, noise)
        return acted[0] if self.slip == "actions" else acted

    def learn(self, rollout):
        return 0.5 if self.slip == "loss" else {"rewards": rollout.rewards}


class SavesOnly(gym.Wrapper):
    def state_dict(self):
        return {}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"algo.objective={HERE}:Forward", r"never call Forward.forward\(\).*Define __call__"),
        (f"algo.estimator={HERE}:Called", r"never call Called.__call__\(\).*Define estimate"),
        ("trainer.callbacks=[LearningRateMonitor]", "logger=tensorboard"),
        ("trainer.callbacks=[{id:StochasticWeightAveraging,kwargs:{swa_lrs:0.1}}]", "callback of your own"),
    ],
)
def test_a_part_that_cannot_take_effect_is_refused(train, line, words):
    with pytest.raises(rlrun.UsageError, match=words):
        train(*SMALL, line)


@pytest.mark.parametrize(
    ("slip", "words"),
    [("actions", "act() returned one ndarray of shape [2, 1]"), ("loss", "one float"), ("array", "metric rewards")],
)
def test_what_an_algorithm_returns_is_checked(train, slip, words):
    fault = train(*SMALL[1:], "algo=custom", f"algo.id={HERE}:Slips", f"algo.kwargs.slip={slip}").record["fault"]
    assert fault["code"] == "result_invalid" and words in fault["message"]


def test_an_env_with_half_a_state_gets_a_warning(train):
    warnings = train(*SMALL, f"env.wrappers=[{HERE}:SavesOnly]").record["warnings"]
    assert any("SavesOnly has state_dict() but no load_state_dict()" in warning["message"] for warning in warnings)


def test_check_loads_the_expert(cli):
    result = cli("check", *SMALL, f"pretrain.expert={HERE}:Slipz")
    assert result.returncode == 2 and "Did you mean Slips" in result.stderr
