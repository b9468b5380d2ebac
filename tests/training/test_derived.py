import contextlib
from types import SimpleNamespace

import pytest

from rlrun.algos.algorithm import Progress
from rlrun.algos.policy_gradient import PolicyGradient
from rlrun.algos.ranks import Ranks
from rlrun.config.compose import compose
from rlrun.training.derived import derive_settings
from rlrun.training.tasks.task import make_task
from tests import toys


def derived(overrides):
    config = compose(f"env.num_envs=1 {overrides}".split()).config
    with contextlib.closing(make_task(config, Ranks(), lambda _: None)) as task:
        found = derive_settings(task, {})
    assert all(getattr(task.config.algo, key.removeprefix("algo.")) == value for key, value in found.items())
    return found


@pytest.mark.parametrize(
    ("overrides", "gamma"),
    [
        ("env.id=MountainCar-v0 total_steps=1_000_000", 0.995),  # its limit is 200 steps
        ("env.id=MountainCar-v0 total_steps=100_000", 0.99),
        ("env.id=Pendulum-v1 env.kwargs.max_episode_steps=5000 total_steps=500_000", 0.998),
        ("env.id=Pendulum-v1 env.kwargs.max_episode_steps=5000 total_steps=9_000_000", 0.999),
        ("env.id=Pendulum-v1 env.kwargs.max_episode_steps=20 total_steps=1_000_000", 0.99),
        ("env.id=CartPole-v1 total_steps=1_000_000", 0.99),  # random play drops the pole
        (" ".join(toys.env("Guess")), 0.99),
    ],
)
def test_the_discount_follows_the_episodes_length(overrides, gamma):
    assert derived(overrides)["algo.gamma"] == gamma


def test_only_null_keys_are_derived():
    pendulum = "env.id=Pendulum-v1 total_steps=500_000"
    assert derived(pendulum) == {
        "algo.gamma": 0.995,
        "algo.rollout_steps": 256,
        "algo.noise_beta": 0.8,
        "algo.entropy_coef": 0.005,
    }
    assert derived(f"{pendulum} algo.gamma=0.9 algo.noise_beta=0") == {
        "algo.rollout_steps": 256,
        "algo.entropy_coef": 0,
    }
    assert derived(f"{pendulum} algo=a2c") == {}


def test_a_run_prints_and_stores_them_and_keeps_them_when_it_grows(train, cli):
    run = train("env.id=Pendulum-v1", "env.num_envs=1", "total_steps=128", "trainer.backend=torch", "algo.epochs=1")
    expected = {"algo.gamma": 0.99, "algo.rollout_steps": 128, "algo.noise_beta": 0.8, "algo.entropy_coef": 0.005}
    assert run.record["derived"] == expected
    resumed = cli("resume", run.dir, "total_steps=1_000_000", "trainer.max_time=0.001")
    assert "Derived for this env: algo.gamma=0.99 algo.rollout_steps=128 algo.noise_beta=0.8" in resumed.stdout


def test_colored_noise_on_choices_is_said_to_have_no_effect(train, capsys):
    train("algo.noise_beta=1", "env.num_envs=1", "algo.rollout_steps=8", "total_steps=8", "trainer.backend=torch")
    assert "algo.noise_beta has no effect" in "".join(capsys.readouterr())


def test_the_noise_turns_white():
    algorithm = SimpleNamespace(first_noise_beta=0.8, setup=SimpleNamespace(progress=Progress(10**6)))
    for steps, beta in ((0, 0.8), (150_000, 0.4), (400_000, 0)):
        algorithm.setup.progress.steps = steps
        assert PolicyGradient.noise_beta(algorithm) == beta
