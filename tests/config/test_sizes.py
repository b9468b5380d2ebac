"""Sizes have stated limits, and what cannot fit in memory is refused before it is taken."""

import pytest
import torch

from rlrun.config import memory
from rlrun.config.compose import compose
from rlrun.config.groups import options
from rlrun.config.loader import Loader
from rlrun.errors import UsageError
from rlrun.sweep.jobs import expand
from rlrun.sweep.plan import make_plan
from rlrun.sweep.record import Sources
from rlrun.training.memory import naming_sizes


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "total_memory", lambda: 8 * 10**9)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("env.num_envs=1e9", "env.num_envs must be between 1 and 1,000,000"),
        ("model.hidden_sizes=[1000000,1000000]", "model.hidden_sizes must be between 1 and 100,000"),
        ("env=tsp env.num_nodes=100000", "env.num_nodes must be between 2 and 20,000"),
        ("env=portfolio env.num_assets=1e6", "env.num_assets must be between 1 and 10,000"),
        ("algo.rollout_steps=1e9", "algo.rollout_steps must be between 1 and 10,000,000"),
        ("env.num_envs=1e4 algo.rollout_steps=1e6", "algo.rollout_steps=1,000,000 steps needs at least 480 GB"),
        ("env=tsp env.num_nodes=5000", "env.num_nodes=5,000 needs at least"),
        ("env=portfolio env.num_assets=5000 env.days=1e6", "env.days=1,000,000 needs at least 320 GB"),
        ("trainer.threads=1e6", "trainer.threads must be between"),
        ("total_steps=1e30", "total_steps must be at most"),
        ("-m seed=range(0,10000000)", "10,000,000 of seed), and the limit is 100,000"),
        ("-m optim.lr=range(0,1,1e-12)", "the limit is 100,000"),
        # 2.5 billion weights, of 12 bytes each
        ("-m model.hidden_sizes=[8],[50000,50000]", "2,500,000,000 weights or more, needs at least 30 GB"),
    ],
)
def test_a_size_past_a_limit_is_refused_by_its_key(cli, tmp_path, arguments, expected):
    result = cli(*arguments.split())
    assert result.returncode == 2
    assert expected in result.stderr
    assert not list(tmp_path.rglob("*.json"))


def test_the_size_of_the_observations_counts_once_it_is_known(train):
    with pytest.raises(UsageError, match=r"algo.rollout_steps=100,000 steps, with observations of .* needs at least"):
        train("env=lamps", "model=cnn", "env.num_envs=1000", "algo.rollout_steps=100000")


def test_an_allocators_refusal_names_the_keys():
    with pytest.raises(UsageError, match=r"out of memory.*env\.num_envs=8"), naming_sizes(compose([]).config):
        bytearray(2**62)


def test_running_out_of_memory_in_an_update_names_the_keys_too(train, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: torch.empty(2**60))
    with pytest.raises(UsageError, match=r"out of memory.*algo\.minibatch_size"):
        train("trainer.backend=torch", "total_steps=64")


def test_the_papers_recipes_fit():
    for experiment in (name for name in options("experiment") if name.endswith("100")):
        memory.check_memory(compose([f"experiment={experiment}"]).config)


@pytest.mark.parametrize(
    ("overrides", "blamed"),
    [
        ("algo=dqn algo.buffer_size=3e8", "algo.buffer_size=300,000,000"),
        ("algo=sac algo.buffer_size=1e6", "algo.buffer_size=1,000,000"),
        ("model.memory=lstm model.memory_size=9000", "model.memory_size=9,000"),
        ("env=tsp env.num_nodes=900", "env.num_nodes=900"),
    ],
)
def test_an_allocators_refusal_blames_the_size_at_fault(overrides, blamed):
    with pytest.raises(UsageError, match=blamed), naming_sizes(compose(overrides.split()).config):
        bytearray(2**62)


def test_a_grid_reads_the_files_once_for_each_choice_of_options(monkeypatch, tmp_path):
    loads, load = [], Loader._load
    monkeypatch.setattr(Loader, "_load", lambda self, lines, folders: loads.append(lines) or load(self, lines, folders))
    plan = make_plan(["algo=ppo,a2c", "algo.epochs=range(1,11)", "logger.name=1.10"], Sources([tmp_path]))
    jobs = expand(plan)
    assert (len(jobs), len(loads)) == (20, 3)
    assert jobs[-1][1].config == compose(["algo=a2c", "algo.epochs=10", "logger.name='1.10'"]).config
