import pytest

from rlrun.collect.actor import TorchActor
from rlrun.collect.episodes import EpisodeLimit, play_episodes
from rlrun.config.compose import compose
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.seeding import own_globals
from rlrun.training.assembly.policies import build_policy
from tests import toys
from tests.diagnosis import cases

LENGTH = 250


def played(make, copies, count=6, memory="none", steps=5_000):
    """The episodes' returns, and the env steps that they took."""
    envs = EnvGroup(make, copies, lambda copy, episode: episode * copies + copy, FaultPolicy())
    config = compose([f"model.memory={memory}", "model.normalize_obs=false"]).config
    actors = {name: TorchActor(build_policy(config, name, spec)) for name, spec in envs.specs.items()}
    with own_globals(0):
        episodes = play_episodes(envs, actors, count, EpisodeLimit(steps))
    return [episode.total for episode in episodes], sum(copy.steps for copy in envs.copies)


@pytest.mark.parametrize(("copies", "memory", "steps"), [(1, "none", 5_000), (4, "gru", 5_000), (6, "none", 150)])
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


def test_long_episodes_on_many_copies_get_no_warning_and_few_validations(train):
    quick = ["algo=a2c", "algo.rollout_steps=250", "total_steps=14000", "eval.every=6000", "eval.episodes=null"]
    run = train(*cases.env("Year", length=1800, chance="late"), *quick)
    assert "no_episode_end" not in toys.codes(run) and run.record["validation"]["episodes"] == 2
