"""A `_target_` reaches the class that it names, with its arguments built."""

import pytest

import rlrun
from rlrun.config.python_settings import plain_settings
from rlrun.envs.routing.tsp import TSP

SMALL = ["total_steps=8", "env.num_envs=2", "algo.rollout_steps=4", "eval.max_episode_steps=5"]
SEEN = []


class Idle(rlrun.Algorithm):
    def __init__(self, setup, share):
        super().__init__(setup)
        SEEN.append(share)

    def learn(self, rollout):
        return {}


class Told(TSP):
    def __init__(self, num_nodes, share):
        super().__init__(num_nodes)
        SEEN.append(share)


def share(numerator):
    return f"share={{_target_:fractions.Fraction,numerator:{numerator},denominator:4}}"


def test_an_algorithm_and_a_logger(train, tmp_path):
    logger = ["logger._target_=lightning.pytorch.loggers.CSVLogger", f"logger.save_dir={tmp_path}/csv"]
    small = [*SMALL, f"algo._target_={__name__}.Idle", f"algo.{share(1)}", *logger]
    run = rlrun.train([*small, "eval.final_episodes=1", f"hydra.run.dir={tmp_path}/run"])
    assert run.record["status"] == "finished" and SEEN[-1] == 0.25
    assert [file.name for file in tmp_path.glob("csv/**/*.csv")] == ["metrics.csv"]


def test_a_problem(train):
    small = ["model=mlp", "env.num_nodes=4", "env.num_envs=2", "env.num_starts=2", "total_steps=8"]
    train("env=problem", f"env._target_={__name__}.Told", f"env.{share(3)}", *small)
    assert SEEN[-1] == 0.75


@pytest.mark.parametrize("key", ["algo.objective", "model.q_network", "logger.others", "env.wrappers", "env.judge"])
def test_every_key_that_names_a_part_takes_its_class(key):
    assert plain_settings({key: Told})[key] in (f"{__name__}:Told", [f"{__name__}:Told"])
