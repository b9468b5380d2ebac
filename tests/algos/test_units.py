"""Changing the units of observations, actions and rewards leaves the learning as it is."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.algos.dqn import Dqn
from rlrun.algos.ranks import Ranks
from rlrun.algos.value_units import ValueUnits
from rlrun.config.compose import compose
from rlrun.config.validate import validate
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.runs.migrations import migrate_checkpoint, migrate_config
from rlrun.runs.side_files import SideFiles
from rlrun.training.assembly.learners import assemble
from rlrun.training.hardware import choose_hardware
from rlrun.training.tasks.task import make_task
from tests import toys
from tests.conftest import ROOT

TOYS = Path(__file__).with_name("unit_toys.py")
ON_POLICY = "algo.rollout_steps=32 env.num_envs=2"
PPO = f"algo=ppo algo.epochs=2 {ON_POLICY}"
REPLAY = "algo.learning_starts=100 algo.updates_per_step=0.1 algo.minibatch_size=32 algo.rollout_steps=4"
DQN = f"algo=dqn algo.target_every=5 {REPLAY}"
BOX = "env.kwargs.box=true"
PAIR = f"env=pettingzoo env.id={TOYS}:Pair"
OWN_PPO = f"algo=custom algo.id=rlrun:PolicyGradient {ON_POLICY}"
CASES = {
    "ppo": f"{PPO} {BOX}",
    "ppo in kernels": f"{PPO} trainer.backend=numba",
    "ppo with lion": f"{PPO} optim=lion",
    "a2c with hybrid": f"algo=a2c {ON_POLICY} algo.rollout_steps=4 optim=hybrid {BOX}",
    "reinforce": f"algo=reinforce {ON_POLICY}",
    "ppo on scaled rewards": f"{PPO} algo.normalize_returns=true algo.normalize_values=false",
    "lstm": f"{PPO} model.memory=lstm model.memory_size=8",
    "cnn": f"{PPO} model=cnn model.channels=[2] model.hidden_sizes=[8] env.kwargs.image=true",
    "central critic": f"{PAIR} {PPO} algo.baseline=central_critic {BOX}",
    "turns": f"{PAIR} {PPO} env.kwargs.turns=true env.policies=shared",
    "sac": f"algo=sac {REPLAY} {BOX}",
    "sac in kernels with hybrid": f"algo=sac {REPLAY} {BOX} optim=hybrid trainer.backend=numba",
    "dqn in kernels": f"{DQN} trainer.backend=numba",
    "dqn with lion, for two agents": f"{PAIR} {DQN} optim=lion",
    "a user's ppo": OWN_PPO,
    "the td3 example": f"algo=custom algo.id={ROOT}/examples/td3.py:TD3 {BOX} algo.rollout_steps=4 "
    "algo.kwargs={learning_starts:280,minibatch_size:32}",
}


def learnt(settings, steps=320):
    """The policies' weights before and after training, without their normalisers."""
    overrides = f"env.id={TOYS}:Drift trainer.backend=torch trainer.accelerator=cpu total_steps={steps} {settings}"
    config = compose(overrides.split()).config
    with contextlib.closing(make_task(config, Ranks(), lambda _: None)) as task:
        module = assemble(task, choose_hardware(config), SideFiles(Path()))
        before = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
        module.collector.start()
        while module.steps < steps:
            module.iterate()
    return before, torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_other_units_give_the_same_weights(seed, case):
    settings = f"{CASES[case]} seed={seed}"
    before, plain = learnt(settings)
    moved = (plain - before).norm()
    assert moved > 0.01
    sign = (-1) ** seed
    _, powers_of_two = learnt(f"{settings} env.kwargs.units={seed} env.kwargs.reward_scale={2.0 ** (20 * sign)}")
    assert (powers_of_two - plain).norm() < 1e-5 * moved
    _, shifted = learnt(
        f"{settings} env.kwargs.units={seed} env.kwargs.exact=false env.kwargs.reward_scale=1e{-6 * sign}"
    )
    assert (shifted - plain).norm() < 0.05 * moved


@pytest.mark.parametrize("algo", [DQN, f"algo=custom algo.id={__file__}:OwnDqn algo.rollout_steps=4"])
def test_replayed_rewards_are_scaled_for_a_custom_model_unless_that_is_off(algo):
    settings = f"{algo} {' '.join(toys.model('Net'))}"
    scaled, raw = (
        [learnt(f"{settings} {key} env.kwargs.reward_scale={scale}", steps=160)[1] for scale in (1, 2.0**-20)]
        for key in ("", "algo.normalize_returns=false")
    )
    assert torch.equal(*scaled) and not torch.allclose(*raw)


def test_a_fixed_temperature_is_in_the_rewards_units():
    fixed = f"algo=sac {REPLAY} {BOX} algo.tune_temperature=false"
    plain, both, rewards_alone = (
        learnt(f"{fixed} algo.temperature={temperature} env.kwargs.reward_scale={scale}", steps=160)[1]
        for temperature, scale in ((0.25, 1), (4, 16), (0.25, 16))
    )
    assert (both - plain).norm() < 0.01 * (rewards_alone - plain).norm()


class OwnDqn(Dqn):
    def __init__(self, setup):
        super().__init__(setup, rlrun.ReplayConfig(learning_starts=100, minibatch_size=8, updates_per_step=0.1))


def test_a_users_ppo_of_an_old_run_keeps_its_raw_rewards():
    stored = dataclasses.asdict(compose(OWN_PPO.split()).config)
    del stored["algo"]["normalize_returns"]
    old = f"{OWN_PPO} algo.normalize_returns={migrate_config(stored, 2)['algo']['normalize_returns']}"
    built_in = f"{PPO} algo.epochs=10 algo.normalize_values=false"
    assert torch.equal(learnt(old, steps=128)[1], learnt(built_in, steps=128)[1])


class Pink(rlrun.Algorithm):
    noise_beta = 1.0

    def learn(self, rollout):
        return {}


def test_an_algorithm_without_values_refuses_to_have_its_rewards_scaled():
    with pytest.raises(rlrun.UsageError, match=r"subclass of rlrun\.OffPolicy"):
        learnt(f"algo=custom algo.id={__file__}:Pink algo.normalize_returns=true")


def test_an_algorithm_may_have_a_noise_beta_of_its_own():
    assert torch.equal(*learnt(f"algo=custom algo.id={__file__}:Pink {ON_POLICY} {BOX}", steps=1))


def converted(units, rewards, discounts):
    batch = rlrun.Transitions({}, None, None, torch.tensor(rewards).float(), torch.tensor(discounts).float(), {}, None)
    return units.convert(batch, Ranks()).rewards.numpy()


def test_scaled_rewards_have_the_same_values_in_other_units():
    """Three steps at a discount of 0.5, of which the last terminates, are worth 2, 2 and -4."""
    units = ValueUnits()
    first, second, third = converted(units, [1, 4, -4], [0.5, 0.5, 0])
    values = np.array([first + 0.5 * second + 0.25 * third, second + 0.5 * third, third])
    assert units.center + units.scale * values == pytest.approx([2, 2, -4])


def test_a_constant_cost_does_not_drown_what_varies():
    rewards, discounts = np.random.default_rng(0).standard_normal(100), np.full(100, 0.99)
    plain, costly = (converted(ValueUnits(), rewards - cost, discounts) for cost in (0, 10_000))
    np.testing.assert_allclose(costly, plain, atol=1e-3)
    assert plain.std() == pytest.approx(0.1)


@pytest.mark.parametrize("discount", [0.0, 0.99, 1.0])
@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_first_reward_after_many_zeros_is_of_moderate_size(size, discount):
    units = ValueUnits()
    assert not converted(units, np.zeros(10_000), np.full(10_000, discount)).any()
    assert 1 < converted(units, [size], [discount])[0] < 101


def test_short_rollouts_all_reach_the_normalizer_and_resume_exactly(train, cli):
    settings = [*toys.env("Guess"), "algo=a2c", "algo.rollout_steps=2", "env.num_envs=1", "optim.schedule=constant"]
    settings.append("trainer.backend=torch")
    whole, halves = train(*settings, "total_steps=120"), train(*settings, "total_steps=70")
    waiting = torch.load(halves.dir / "checkpoints/last.ckpt")["ranks"][0]["learners"]["policy"]["unobserved"]
    assert waiting and toys.weights(halves)["policies.0.normalizer_list.0.moments"][0, 0] == 70 - 2 * len(waiting)
    assert cli("resume", halves.dir, "total_steps=120").returncode == 0
    assert toys.same_weights(whole, halves)


def test_init_from_takes_the_inputs_that_its_weights_were_trained_on(train):
    settings = [*toys.env("Guess"), "algo=a2c", "total_steps=8", "trainer.backend=torch"]
    raw = train(*settings, "model.normalize_obs=false")
    assert toys.same_weights(raw, train(*settings, f"init_from={raw.dir}", "optim.lr=0"))
    assert compose([*settings, f"init_from={raw.dir}/checkpoints/last.ckpt"]).config.model.normalize_obs is False


@pytest.mark.parametrize("env", [f"env.id={TOYS}:Drift", PAIR])
def test_an_old_run_keeps_its_unscaled_wide_actions(env):
    config = compose(f"{env} {BOX} env.kwargs.units=0 env.num_envs=1".split()).config
    stored = dataclasses.asdict(config)
    del stored["model"]["max_action_range"]
    for settings, radius in ((config, 2.0**30), (validate(migrate_config(stored, 2)), 1.0)):
        with contextlib.closing(make_task(settings, Ranks(), lambda _: None)) as task:
            spec = next(iter(task.specs.values()))
        state = spec.state_dict()
        assert spec.actions.radius == PolicySpec.from_state_dict(state).actions.radius == radius
    del state["max_action_range"]
    migrate_checkpoint({"format": 2, "policies": {"policy": state}}, stored)
    assert PolicySpec.from_state_dict(state).actions.radius == 1


def test_reinforce_ends_a_pass_that_has_moved_the_policy_far():
    settings = f"algo=reinforce {ON_POLICY} algo.minibatch_size=4 optim.lr=0.05"
    (before, held), (_, free) = (learnt(f"{settings} {key}", steps=1) for key in ("", "algo.target_kl=null"))
    assert 0 < (held - before).norm() < (free - before).norm() / 2


def test_a_custom_model_gets_raw_observations_unless_asked():
    assert not compose(toys.model("Net")).config.model.normalize_obs
