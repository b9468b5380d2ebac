import os
import random
import sys
import time

import numpy as np
import pytest

from rlrun.collect.actor import TorchActor
from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.config.compose import compose
from rlrun.config.objects import as_part
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.seeding import own_globals
from rlrun.training.assembly.policies import build_policy
from rlrun.training.controllers import load_controller
from tests import toys
from tests.diagnosis import cases

LENGTH = 190


def played(make, copies, count=6, memory="none", steps=5_000, rule=None):
    """The episodes' returns, and the env steps that they took."""
    envs = EnvGroup(make, copies, lambda copy, episode: episode * copies + copy, FaultPolicy())
    config = compose([f"model.memory={memory}", "model.normalize_obs=false"]).config
    actors = {name: TorchActor(build_policy(config, name, spec)) for name, spec in envs.specs.items()}
    if rule:
        actors = load_controller(as_part(rule), "eval.baseline", envs.specs, pytest.fail)
    with own_globals(0):
        episodes = play_episodes(envs, actors, count, EpisodeLimit(steps))
    return [episode.total for episode in episodes], sum(copy.steps for copy in envs.copies)


@pytest.mark.parametrize(("copies", "memory", "steps"), [(1, "none", 5_000), (4, "gru", 5_000), (6, "none", 160)])
def test_a_deterministic_episode_is_played_once(copies, memory, steps):
    (alone,), length = played(lambda: cases.Year(LENGTH), 1, 1, memory, steps)
    returns, taken = played(lambda: cases.Year(LENGTH), copies, 6, memory, steps)
    assert returns == [alone] * 6 and taken <= length + 6 * 100


@pytest.mark.parametrize("chance", ["late", "hidden", "wear"])
def test_luck_or_wear_that_shows_only_at_the_end_is_not_skipped(chance, monkeypatch):
    returns, _ = played(lambda: cases.Year(LENGTH, chance), 3)
    monkeypatch.setattr("rlrun.collect.repeats.COMPARED_AT", 10**9)
    assert returns == played(lambda: cases.Year(LENGTH, chance), 3)[0] and len(set(returns)) > 1


@pytest.mark.parametrize("chance", ["global", "module"])
def test_an_env_that_draws_from_a_shared_generator_plays_every_episode(chance):
    assert played(lambda: cases.Year(LENGTH, chance), 3, 3)[1] == 3 * LENGTH


HELD_ELSEWHERE = {"weather": np.random.default_rng(0)}
SOURCES = {
    "a new generator": lambda env: np.random.default_rng().random(),
    "a new Random": lambda env: random.Random().random(),
    "the system's": lambda env: os.urandom(1),
    "the clock": lambda env: time.time(),
    "one held elsewhere": lambda env: HELD_ELSEWHERE["weather"].random(),
    "the space's": lambda env: env.action_space.sample(),
    "the seed": lambda env: env.np_random_seed,
}


@pytest.mark.parametrize("source", SOURCES)
def test_late_chance_from_any_source_plays_every_episode_even_if_it_has_no_effect_yet(source):
    class Risky(cases.Year):
        def step(self, action):
            if self.t == LENGTH - 10:
                SOURCES[source](self)
            return super().step(action)

    assert played(lambda: Risky(LENGTH), 3, 3)[1] == 3 * LENGTH and sys.getprofile() is None


class Alternates:
    def reset(self):
        self.time = 0

    def act(self, obs):
        self.time += 1
        return self.time % 2


class TossesLate(Alternates):
    def act(self, obs):
        return super().act(obs) if self.time < LENGTH - 10 else np.random.randint(2)


class ChangesLate(Alternates):
    episodes = 0

    def reset(self):
        self.time = 0
        self.episodes += 1

    def act(self, obs):
        return super().act(obs) if self.time < LENGTH - 10 else self.episodes % 2


@pytest.mark.parametrize(("rule", "once"), [(Alternates, True), (TossesLate, False), (ChangesLate, False)])
def test_a_controller_plays_once_only_if_it_is_deterministic_too(rule, once):
    returns, taken = played(lambda: cases.Year(LENGTH), 3, rule=rule)
    assert (len(set(returns)) == 1, taken <= LENGTH + 6 * 100) == (once, once)


def test_the_summary_says_what_was_played(train):
    run = train(*cases.env("Year", length=LENGTH), "total_steps=64", "algo.rollout_steps=8", "eval.final_episodes=5")
    assert run.record["eval"]["repeated_episodes"] == 4
    assert "in a deterministic episode, played once" in (run.dir / "train.log").read_text()


def test_long_episodes_on_many_copies_get_no_warning_and_few_validations(train):
    quick = ["algo=a2c", "algo.rollout_steps=250", "total_steps=14000", "eval.every=6000", "eval.episodes=null"]
    run = train(*cases.env("Year", length=1800, chance="late"), *quick)
    assert "no_episode_end" not in toys.codes(run) and run.record["validation"]["episodes"] == 2
