import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

from rlrun.config.compose import compose
from rlrun.envs.external import ExternalEnv, env, protocol
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from tests.envs.external.programs import compiled, program


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(env, "GRACE_SECONDS", 1.0)


def play(env, seed=5):
    frame, _ = env.reset(seed=seed)
    return frame, [env.step(np.full(6, choice)) for choice in (4, 0, 2)]


@pytest.mark.parametrize("mode", ["good", "chatty", "one_episode"])
def test_rewards_arrive_at_the_end_of_each_seeded_episode(mode):
    with closing(ExternalEnv(program(mode))) as env:
        assert env.observation_space == gym.spaces.Box(0, 255, (2, 2), np.uint8)
        assert env.action_space == gym.spaces.MultiDiscrete([6] * 6)
        assert env.delayed_rewards
        for seed in (5, 9, 5):
            frame, steps = play(env, seed)
            assert frame.tolist() == [[seed] * 2] * 2
            assert [step[1:4] for step in steps] == [(0, False, False)] * 2 + [(0, True, False)]
            assert steps[-1][4] == {"episode_rewards": [4, 0, 2]}


def test_rewards_step_by_step_and_a_time_limit():
    with closing(ExternalEnv(program("step_time_limit"))) as env:
        _, steps = play(env)
    assert not env.delayed_rewards
    assert [step[1:4] for step in steps] == [(4, False, False), (0, False, False), (2, False, True)]
    assert steps[-1][0].tobytes() == b"last"


def test_a_reset_in_mid_episode_starts_afresh():
    with closing(ExternalEnv(program("good"))) as env:
        env.reset(seed=1)
        env.step([1] * 6)
        frame, steps = play(env, seed=2)
    assert (frame[0, 0], steps[-1][4]["episode_rewards"]) == (2, [4, 0, 2])


@pytest.mark.parametrize(
    ("mode", "code", "cause"),
    [
        ("exit", "crash", "exited with status 7 after action 2"),
        ("quiet_exit", "crash", "exited with status 0 after action 2"),
        ("abort", "crash", "killed by signal SIGKILL"),
        ("closes_output", "crash", "closed its standard input or output"),
        ("hang", "hang", "hung: no whole message came in 1 seconds after action 2"),
        ("half_a_frame", "hang", "unfinished message of 2 bytes"),
        ("stray", "stray_output", "'Loading level 2'"),
        ("stray_like_an_end", "stray_output", "'end of level'"),
        ("stray_like_a_reward", "stray_output", "'reward so far: 3'"),
        ("stray_no_newline", "stray_output", "'50% obs 4'"),
        ("stray_after_frame", "stray_output", "'Done"),
        ("endless_line", "oversized", "oversized line"),
        ("huge_frame", "oversized", "99999999999 bytes"),
        ("small_frame", "protocol", "3 bytes, where the uint8 [2, 2] it declared takes 4"),
        ("few_rewards", "reward_count", "3 actions with 2 rewards"),
        ("many_rewards", "reward_count", "3 actions with 4 rewards"),
        ("early_reward", "reward_count", "extra 'reward' after action 2"),
        ("step_no_reward", "reward_count", "0 rewards for action 2"),
        ("step_extra_reward", "reward_count", "extra 'reward' after action 2"),
        ("comma", "protocol", "'0,5'"),
    ],
)
def test_a_failure_names_its_cause_and_the_last_lines(mode, code, cause):
    before = psutil.Process().children(recursive=True), psutil.Process().num_fds()
    env = ExternalEnv(program(mode), timeout=1.0 if code == "hang" else 30.0)
    with pytest.raises(EnvError) as caught:
        play(env)
    assert caught.value.code == f"external_{code}"
    assert cause in caught.value.message
    assert "the reactor is warm" in caught.value.details
    assert set(psutil.Process().children(recursive=True)) <= set(before[0])
    assert psutil.Process().num_fds() <= before[1]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (program("banner"), "stray output, 'Welcome!'"),
        (program("version"), "version 2, but this rlrun speaks version 1"),
        (program("no_frames"), "at least one 'obs'"),
        (["true"], "status 0 before its greeting"),
    ],
)
def test_a_bad_start(command, cause):
    with pytest.raises(EnvError) as caught:
        ExternalEnv(command).reset(seed=0)
    assert cause in caught.value.message


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"step"', '"never"', "rewards must be"),
        ("shape", "shap", "Did you mean shape"),
        ("[4]", "[0]", "positive whole numbers"),
        ("[4]", "[100000, 100000]", "oversized"),
        ("uint8", "int4", "dtype must be"),
        ('"choices": [3]', '"low": [1], "high": [0]', "each low under its high"),
        ('"choices": [3]', '"low": [1]', "lacks 'high'"),
        ("[3]", "[3", "bad greeting"),
    ],
)
def test_a_bad_greeting(old, new, cause):
    line = 'rlrun 1 {"observation": {"dtype": "uint8", "shape": [4]}, '
    line += '"action": {"choices": [3]}, "rewards": "step"}'
    assert protocol.parse_greeting(line.encode()).action_space == gym.spaces.Discrete(3)
    with pytest.raises(protocol.Violation, match=cause):
        protocol.parse_greeting(line.replace(old, new).encode())


def words(command):
    return compose(["env=external", f'env.command="{command}"']).config.env.words()


def test_no_shell_reads_the_command(tmp_path):
    marker = tmp_path / "marker"
    command = f"{shlex.join(program('good'))} $(touch {marker}) ; touch {marker}"
    with closing(ExternalEnv(words(command))) as env:
        play(env)
    assert not marker.exists()


def test_files_in_the_command_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "game").mkdir()
    (tmp_path / "my game.py").touch()
    assert words("./my game.py") == [f"{tmp_path}/my game.py"]
    assert words("run 'my game.py' game $HOME *") == ["run", f"{tmp_path}/my game.py", "game", "$HOME", "*"]
    listed = compose(["env=external", "env.command=[run,./game/,3,true]"]).config.env
    assert listed.words() == ["run", f"{tmp_path}/game/", "3", "true"]


def test_a_command_that_cannot_run_is_a_usage_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source.cpp").touch()
    (tmp_path / "text").write_text("no interpreter line")
    (tmp_path / "text").chmod(0o755)
    causes = {
        "": "needs a program",
        "./missing": "no file",
        "text": "write ./text",
        "source.cpp": "not executable",
        "./text": "cannot be started",
        "echo 'open": "cannot be split",
    }
    for command, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            ExternalEnv(words(command))


def family(path):
    deadline = time.monotonic() + 60
    while not (path.exists() and len(path.read_text().split()) == 3) and time.monotonic() < deadline:
        time.sleep(0.02)
    return [psutil.Process(int(pid)) for pid in path.read_text().split()]


def test_closing_ends_a_whole_stubborn_family(tmp_path):
    env = ExternalEnv(program("family", tmp_path / "pids"))
    members = family(tmp_path / "pids")
    env.close()
    assert [member.is_running() for member in members] == [False] * 3


def test_the_family_survives_ctrl_c_but_not_the_death_of_rlrun(tmp_path):
    script = f"""
import signal, time
from rlrun.envs.external import ExternalEnv
env = ExternalEnv({program("family", tmp_path / "pids")})
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print(env.reset(seed=8)[0].sum(), flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, process_group=0) as owner:
        try:
            assert owner.stdout.readline() == b"ready\n"
            members = family(tmp_path / "pids")
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.stdout.readline() == b"32\n"
        finally:
            owner.kill()
    assert psutil.wait_procs(members, timeout=30)[1] == []


def test_the_header_keeps_its_channel_whatever_the_application_prints(tmp_path):
    binary = compiled(Path(__file__).with_name("noisy.cpp"), tmp_path)
    with closing(ExternalEnv([binary])) as env:
        assert env.action_space == gym.spaces.Box(-2, 3, (1,))
        for seed in (3, 4):
            assert env.reset(seed=seed)[0].tolist() == [seed, -0.5]
            state, *rest = env.step(np.array([1.5], np.float32))
            assert (state.tolist(), rest) == ([1.5, 0], [0.5, False, True, {}])
        env.reset(seed=0)
        with pytest.raises(EnvError) as caught:
            env.step([-1.0])
    assert "static banner" in caught.value.details
    assert caught.value.details.endswith("raw\nchild\npush -1")
    alone = subprocess.run([binary], capture_output=True, text=True, check=False)
    assert (alone.returncode, alone.stdout) == (2, "static banner\n")
    assert "env=external" in alone.stderr


def test_the_header_takes_plain_arrays_and_gives_choices_as_bytes(tmp_path):
    with closing(ExternalEnv([compiled(Path(__file__).with_name("arrays.cpp"), tmp_path)])) as env:
        assert env.reset(seed=0)[0].tolist() == [[1, 2, 3], [4, 5, 6]]
        assert env.step([3, 17])[0].tolist() == [[6, 5, 4], [3, 2, 1]]
        assert env.step([12, 0])[4] == {"episode_rewards": [17, 12]}
