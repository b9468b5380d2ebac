import contextlib
import os
import random
import signal
import time

import gymnasium as gym
import lightning
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import rlrun
from rlrun.config.resources import allowed_cores
from rlrun.diagnosis.determinism import repeats
from rlrun.diagnosis.lab import Lab
from rlrun.envs.drivers.wire import decoded, encoded
from rlrun.envs.drivers.workers import Workers
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.guards.diagnostics import Fault


def noisy(**options):
    """The class is local, so that a worker gets it by value and imports no test."""

    class Noisy(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        action_space = gym.spaces.Box(-1, 1, (1,))

        def __init__(self):
            if options.get("alone") and os.environ.setdefault("NOISY_OWNER", str(id(self))) != str(id(self)):
                raise RuntimeError("one emulator in a process")

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.seed, self.time = seed, 0
            return np.zeros(2), {}

        def step(self, action):
            self.time += 1
            if (self.seed, self.time) == (200, 3) and "fault" in options:
                time.sleep(600) if options["fault"] == "hangs" else os.kill(os.getpid(), signal.SIGKILL)
            action *= 2
            noise = np.random.normal() + random.random() if options.get("globals") else self.np_random.normal()
            if options.get("shared"):
                os.environ["NOISY_STEPS"] = str(int(os.environ.get("NOISY_STEPS", 0)) * (self.time > 1) + 1)
                noise += float(os.environ["NOISY_STEPS"])
            return np.array([noise, action[0]]), np.float64(noise), np.bool_(noise > 1 and self.time > 4), False, {}

    return Noisy


@pytest.fixture
def group():
    with contextlib.ExitStack() as stack:

        def build(make, count=4, **faults):
            envs = EnvGroup(make, count, lambda copy, episode: 100 * copy + episode, FaultPolicy(**faults))
            stack.callback(envs.close)
            envs.start()
            return envs

        yield build


def play(envs, steps):
    shown = []
    for step in range(steps):
        envs.step({"policy": np.full((envs.num_envs, 1), step / steps, np.float32)}, range(envs.num_envs))
        shown.append((envs.buffers["policy"].obs["obs"].tolist(), envs.buffers["policy"].reward.tolist()))
    return shown, envs.finished


def test_copies_that_share_processes_give_what_sync_gives(group):
    workers = Workers(noisy(), 60, size=2)
    assert play(group(workers, 5), 30) == play(group(noisy(), 5), 30)
    assert [len(process.copies) for process in workers.processes] == [3, 2]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or len(allowed_cores()) < 2, reason="needs two cores on Linux")
def test_workers_divide_the_cores_between_them(group):
    workers = Workers(noisy(), 60, size=2, shared=True)
    group(workers, 3)
    assert sorted(core for one in workers.processes for core in os.sched_getaffinity(one.pid)) == [*allowed_cores()]


def test_results_of_every_form_in_one_round_give_what_sync_gives(group):
    class Varied(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        action_space = gym.spaces.Box(-1, 1, (1,))
        reused = np.zeros(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(2), {}

        def step(self, action):
            self.reused[:] = self.np_random.integers(100, size=2) + action
            forms = [self.reused, self.reused[::-1], self.reused.astype(np.float32), self.reused.tolist()]
            rewards = [1.5, np.float32(0.1), np.float64(0.1), 2]
            obs, reward, end = self.np_random.integers(4, size=3)
            return forms[obs], rewards[reward], end == 0, False, {"first": self.reused[0], "handle": object()}

    assert play(group(Workers(Varied, 60, size=2), 7), 40) == play(group(Varied, 7), 40)


@pytest.mark.slow
def test_a_copy_that_cannot_be_built_beside_another_is_a_fault_that_names_the_fix():
    make = Workers(noisy(alone=True), 60, size=1)
    with contextlib.closing(EnvGroup(make, 2, lambda *_: 0, FaultPolicy())) as envs:
        with pytest.raises(Fault, match=r"one emulator in a process(.|\n)*env.workers to env.num_envs"):
            envs.start()
        assert len(envs.state_dict()["copies"]) == 2  # as for the checkpoint after a fault


def test_each_copy_has_global_generators_of_its_own(group):
    together, apart = (group(Workers(noisy(globals=True), 60, size), 2) for size in (1, 2))
    assert play(together, 300) == play(apart, 300)


def test_a_copy_that_first_draws_late_goes_on_from_its_own_seed(group):
    class Late(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return np.zeros(2), {}

        def step(self, action):
            self.time += 1
            drawn = [np.random.normal(), random.gauss()] if self.time > 120 and self.time % 3 else [0, 0]
            return np.array(drawn), 0.0, False, False, {}

    shown = np.array([obs for obs, _ in play(group(Workers(Late, 60, size=1), 2), 700)[0]])
    for copy in range(2):
        drawn = shown[shown[:, copy].any(1), copy]
        python = random.Random(100 * copy)
        np.testing.assert_allclose(drawn[:, 0], np.random.RandomState(100 * copy).normal(size=387), rtol=1e-6)
        np.testing.assert_allclose(drawn[:, 1], [python.gauss() for _ in drawn], rtol=1e-6)


@pytest.mark.parametrize(
    ("fault", "code"), [("dies", "worker_died"), pytest.param("hangs", "worker_hung", marks=pytest.mark.slow)]
)
def test_a_failed_process_names_the_copy_that_it_was_stepping(group, fault, code):
    envs = group(Workers(noisy(fault=fault), 2, size=1))
    with pytest.raises(Fault) as caught:
        play(envs, 5)
    record = caught.value.record
    assert (record.code, record.env_index, record.env_step) == (code, 2, 3)
    assert caught.value.evidence["episode"]["seed"] == 200


def test_only_the_copy_that_killed_its_process_counts_as_a_fault(group):
    warned = []
    envs = group(Workers(noisy(fault="dies"), 60, size=2), max_resets=1, warn=warned.append)
    play(envs, 4)
    assert ([record.env_index for record in warned], envs.resets) == ([2], 1)
    assert [ending.row for ending in envs.buffers["policy"].endings if ending.dropped] == [0, 2]
    assert [copy.length for copy in envs.copies] == [1, 4, 1, 4]


@pytest.mark.slow
def test_the_experiments_find_state_that_copies_in_one_process_share():
    def build():
        return EnvGroup(Workers(noisy(shared=True), 60, 1, shared=True), 1, lambda *_: 0, FaultPolicy())

    with contextlib.closing(Lab(build, 0, 12, seconds=60)) as lab:
        lab.begin()
        assert [record.code for record in repeats(lab)] == ["copies_share_state"]


SIMULATOR = """
import os
import gymnasium as gym
import numpy as np

WORLD = {}

class Simulator(gym.Env):
    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, kind):
        if kind == "refuses" and WORLD.setdefault("open", self) is not self:
            raise RuntimeError("a simulation is already running")
        self.world, self.pid = WORLD if kind == "global" else {}, os.getpid()

    def reset(self, seed=None, options=None):
        self.world["time"] = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.world["time"] += 1
        return np.full(1, self.world["time"], "f"), 1.0, self.world["time"] >= 9, False, {}
"""


@pytest.mark.parametrize(
    ("kind", "processes"), [("sound", 1), ("global", 2), pytest.param("refuses", 2, marks=pytest.mark.slow)]
)
def test_copies_share_a_process_only_if_they_can(tmp_path, monkeypatch, kind, processes):
    class Count(lightning.Callback):
        def on_train_start(self, trainer, module):
            self.pids = set(module.envs.get_attr("pid"))

    monkeypatch.setattr("rlrun.training.tasks.stepwise.usable_cores", lambda: 1)
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    settings = [f"env.id={tmp_path}/simulator.py:Simulator", f"env.kwargs.kind={kind}", "env.vectorization=async"]
    small = ["env.num_envs=2", "total_steps=256", "guards.enabled=false", "eval.episodes=0", "eval.final_episodes=2"]
    count = Count()
    run = rlrun.train([*settings, *small, "logger=none", f"hydra.run.dir={tmp_path}/run"], callbacks=[count])
    assert (len(count.pids), run.record["eval"]["mean_return"]) == (processes, 9)


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_an_array_arrives_as_it_was_sent(array):
    arrived = decoded(encoded(array.T if array.ndim else array))
    assert (arrived.dtype, arrived.flags.writeable) == (array.dtype, True)
    np.testing.assert_array_equal(arrived.T, array)
