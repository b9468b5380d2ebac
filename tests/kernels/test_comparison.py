"""The fast paths step aside for an edit or a patch of the code that they repeat, and only then."""

import dataclasses
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import rlrun
from rlrun.algos.algorithm import Algorithm
from rlrun.algos.backend import TorchBackend
from rlrun.algos.dqn import Dqn
from rlrun.algos.objectives import Objective
from rlrun.algos.sac import Sac, Twins
from rlrun.collect.actor import TorchActor
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.kernels import comparison
from rlrun.kernels.backend import HeadBackend
from rlrun.kernels.envs.collector import CompiledCollector
from rlrun.kernels.mlp_backend import MlpBackend
from rlrun.models import distributions, mlp, normalizer
from rlrun.models.cnn import ImageEncoder
from rlrun.models.policy import FlatPolicy
from rlrun.models.recurrence import Tower
from rlrun.optim import Lion
from rlrun.optim.stepper import Stepper
from rlrun.training.assembly.backends import make_actor
from tests.algos.replay_toys import assembled
from tests.kernels.test_agreement import ACTIONS, ALGORITHMS, OBSERVATIONS

PPO, BOX = ["env.id=CartPole-v1"], ["env.id=Pendulum-v1", "model.normalize_obs=true"]
SAC, DQN = ["algo=sac", *BOX], ["algo=dqn", *PPO]
LSTM, COMPILED = [*PPO, "model.memory=lstm"], ["env=pendulum", "env.num_envs=2"]
CNN = ["env.id=tests.kernels.test_still_frames:Dot", "model=cnn", "model.channels=[4]", "model.hidden_sizes=[8]"]


def path_taken(*overrides):
    """What trains, and what the run says of it."""
    warnings = []
    with assembled(*overrides, warn=warnings.append) as module:
        algorithm = module.algorithm()
    said = " ".join(record.message for record in warnings if record.code == "kernels_differ")
    if isinstance(algorithm.actor, TorchActor):
        return "torch", said
    if type(algorithm.actor) is HeadBackend:
        return "head", said
    if not getattr(algorithm.actor, "takes_steps", True):
        return "gradients", said
    is_stepwise = overrides == tuple(COMPILED) and not isinstance(module.collector, CompiledCollector)
    return "single steps" if is_stepwise else "all", said


@pytest.mark.parametrize(
    "case",
    [PPO, [*BOX, "optim=hybrid"], ["algo=reinforce", "optim=lion"], SAC, DQN, LSTM, CNN, COMPILED],
    ids=["ppo", "box", "reinforce", "sac", "dqn", "lstm", "cnn", "compiled env"],
)
def test_unchanged_code_takes_every_fast_path_and_draws_from_no_stream(case):
    def streams():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = streams()
    assert path_taken(*case) == ("all", "")
    assert streams() == before


@settings(max_examples=30)
@given(
    st.sampled_from(OBSERVATIONS),
    st.sampled_from(list(ACTIONS)),
    st.sampled_from(list(ALGORITHMS)),
    st.lists(st.sampled_from([3, 64, 256]), max_size=3),
    st.sampled_from(["tanh", "relu"]),
    st.booleans(),
)
def test_rounding_is_no_difference(observations, actions, algorithm, hidden, activation, normalize):
    spec, (objective, critic) = PolicySpec(observations, ACTIONS[actions]), ALGORITHMS[algorithm]
    policy = FlatPolicy(spec, mlp.Mlp(spec, hidden, activation, critic), 0.0, normalize)
    assert comparison.backend_difference(policy, objective, MlpBackend) is None
    assert comparison.head_difference(policy, objective) is None


def after(owner, name, change):
    """A patch that changes what a function returns."""
    usual = getattr(owner, name)
    return owner, name, lambda *given: change(usual(*given))


def before(owner, name, change):
    """A patch that changes a method's arguments."""
    usual = getattr(owner, name)
    return owner, name, lambda self, *given: usual(self, *change(self, *given))


def wider_clip(objective, decision, batch):
    objective.clip_range = 0.25
    return decision, batch


def bounded_advantages(objective, decision, batch):
    return decision, dataclasses.replace(batch, advantages=batch.advantages.clamp(-10, 10))


def with_layer_norm(layers):
    return [*layers, nn.LayerNorm(layers[0].out_features)]


def with_frozen_bias(layers):
    layers[0].bias.requires_grad_(False)
    return layers


def clip_by_value(stepper):
    norm = float(stepper.flat.gradients.norm())
    stepper.flat.gradients.clamp_(-0.5, 0.5)
    return norm


def clipped_rewards(algorithm, batch, *rest):
    return batch._replace(rewards=batch.rewards.clamp(-1, 1)), *rest


PATCHES = {
    "a term": (PPO, "torch", after(Objective, "__call__", lambda out: (out[0], out[1] | {"mine": 7}))),
    "the clip range": (PPO, "torch", before(Objective, "__call__", wider_clip)),
    "a weight": (PPO, "torch", after(Objective, "__call__", lambda out: (out[0] + out[1]["policy"] / 50, out[1]))),
    "rare advantages": (PPO, "torch", before(Objective, "__call__", bounded_advantages)),
    "a mask": (
        PPO,
        "torch",
        before(distributions.Categorical, "__init__", lambda _, logits, sizes, mask: (logits, sizes)),
    ),
    "a bound": (BOX, "torch", (distributions, "LOG_STD_MIN", -3.0)),
    "a layer": (PPO, "head", after(mlp, "hidden_layers", with_layer_norm)),
    "a frozen bias": (PPO, "head", after(mlp, "hidden_layers", with_frozen_bias)),
    "the activation": (PPO, "head", (nn.Tanh, "forward", lambda self, values: values.sigmoid())),
    "the normaliser": (BOX, "head", (normalizer, "CLIP", 5.0)),
    "a tower": (LSTM, "head", after(Tower, "forward", lambda out: (2 * out[0], out[1]))),
    "an encoder": (CNN, "head", (nn.ReLU, "forward", lambda self, values: values.clamp(0, 0.5))),
    "the clipping": (PPO, "gradients", (Stepper, "clip", clip_by_value)),
    "an optimizer": (["optim=lion"], "gradients", after(Lion, "direction", lambda signs: signs / 2)),
    "dqn's loss": (DQN, "torch", before(Dqn, "loss", clipped_rewards)),
    "dqn's masks": (DQN, "torch", before(Dqn, "loss", lambda _, batch: [batch._replace(next_masks=None)])),
    "sac's critics": (SAC, "torch", before(Sac, "critic_loss", clipped_rewards)),
    "sac's twins": (SAC, "torch", after(Twins, "forward", lambda values: values.mean(0).expand(2, -1))),
    "sac's policy": (SAC, "torch", after(Sac, "policy_loss", lambda out: (2 * out[0], out[1]))),
    "the temperature": (SAC, "torch", after(Sac, "temperature_loss", torch.neg)),
    "acting": (COMPILED, "single steps", before(Algorithm, "act", lambda _, obs, mask, noise: (obs, mask, None))),
    "the env's action": (COMPILED, "single steps", after(ActionLayout, "for_env", lambda actions: actions / 2)),
    "the env's step": (COMPILED, "single steps", after(CompiledEnv, "step", lambda out: (out[0], 0.0, *out[2:]))),
    "no change": (DQN, "all", before(Dqn, "loss", lambda _, batch: [batch])),
    "another model": (PPO, "all", after(ImageEncoder, "forward", torch.neg)),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_takes_effect_and_turns_off_no_more_than_it_must(monkeypatch, name):
    case, expected, patch = PATCHES[name]
    monkeypatch.setattr(*patch)
    taken, said = path_taken(*case)
    assert (taken, bool(said)) == (expected, expected != "all")


def test_a_run_says_so_and_is_evaluated_in_torch_unless_numba_was_asked_for(train, monkeypatch):
    monkeypatch.setattr(
        *after(distributions.ActionHead, "forward", lambda own: distributions.Gaussian(-own.mean, own.log_std))
    )
    small = [*BOX, "env.num_envs=2", "algo.rollout_steps=4", "total_steps=8", "eval.max_episode_steps=3"]
    run = train(*small)
    assert run.record["hardware"]["backend"] == "torch"
    assert "kernels_differ" in [warning["code"] for warning in run.record["warnings"]]
    with assembled(*BOX) as module:
        assert type(module.algorithm().actor) is TorchBackend
        assert type(make_actor("numba", module.policy())) is TorchActor
    with pytest.raises(rlrun.UsageError, match="backend=auto or torch"):
        train(*small, "trainer.backend=numba")


@pytest.mark.parametrize("case", [SAC, DQN], ids=["sac", "dqn"])
def test_the_kernels_learn_from_what_a_patched_sample_gives(monkeypatch, case):
    usual = rlrun.ReplayBuffer.sample

    def sample(self, size, steps=1):
        batch = usual(self, size // 2 + len(self), steps)
        return batch._replace(rewards=batch.rewards.double() * 0 + 1_000, discounts=0 * batch.discounts)

    monkeypatch.setattr(rlrun.ReplayBuffer, "sample", sample)
    with assembled(*case, "algo.learning_starts=0", "algo.rollout_steps=4", "algo.normalize_returns=false") as module:
        module.iterate()
        module.iterate()
    assert not isinstance(module.algorithm().actor, TorchActor)
    assert module.learnt["policy"]["loss/q"] == pytest.approx(1e6 if case is SAC else 1e3, rel=0.02)


@pytest.mark.parametrize("case", [PPO, LSTM, SAC, DQN], ids=["ppo", "lstm", "sac", "dqn"])
def test_a_hook_that_the_kernels_would_skip_is_refused(case):
    with assembled(*case, "algo.rollout_steps=2") as module:
        module.policy().network.actor.register_forward_hook(lambda *_: None)
        with pytest.raises(rlrun.UsageError, match="actor has a hook"):
            module.iterate()


def test_sacs_kernels_follow_an_update_that_changes_the_noise_after_preparing(monkeypatch):
    def update(self):
        batch = self.sample()
        noise = self.noise(batch)
        self.backend.prepare(batch, noise, noise)
        self.policy_updater.minimize(self.backend.policy_loss(batch, noise, 0.2)[0])
        loss, q = self.backend.critic_loss(batch, 0.5 * noise, 0.2)
        self.critic_updater.minimize(loss)
        return {"q": q}

    monkeypatch.setattr(Sac, "update", update)
    with assembled(*SAC) as module:
        assert not isinstance(module.algorithm().actor, TorchActor)
