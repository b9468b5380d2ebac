import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import rlrun
from rlrun.envs.routing.cvrp import CVRP
from tests import toys
from tests.envs import toy_envs

SHORT = ["env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=4", "total_steps=256", "optim.lr=0.01"]


def exported(cli, run):
    result = cli("export", run.dir, "--out", run.dir / "policy.onnx", "--json")
    assert result.returncode == 0 and result.stderr == "", result.stderr
    session = onnxruntime.InferenceSession(json.loads(result.stdout)["files"][0]["file"])
    types = {"float": np.float32, "int64": np.int64, "uint8": np.uint8, "bool": bool}

    def act(inputs):
        feed = {p.name: np.asarray(inputs[p.name], types[p.type[7:-1]]) for p in session.get_inputs()}
        return session.run(None, feed)[0]

    return act


@pytest.mark.parametrize(
    ("obs", "action", "mask", "model"),
    [("box", "box", None, "mlp"), ("discrete", "discrete", "info", "mlp"), ("image", "multi_discrete", "obs", "cnn")],
)
def test_onnx_acts_as_load_policy_does(train, cli, obs, action, mask, model):
    spaces = toys.env("Spaces", obs=obs, action=action, mask=mask or "null")
    run = train(*spaces, *SHORT, f"model={model}", "model.normalize_obs=true")
    policy, env = rlrun.load_policy(run.dir), toy_envs.Spaces(obs, action, mask)
    seen, actions = [], []
    for seed in range(200):
        observation, info = env.reset(seed=seed)
        seen.append(observation if mask == "obs" else {"obs": observation, **info})
        actions.append(policy.act(observation, info.get("action_mask")))
        env.step(actions[-1])  # which raises on a masked action
    found = exported(cli, run)({name: [item[name] for item in seen] for name in seen[0]})
    np.testing.assert_allclose(found, actions, atol=1e-5)
    assert len(np.unique(found, axis=0)) > 2


@pytest.mark.parametrize(("action", "mask"), [("multi_discrete", "info"), ("box", None)])
def test_exported_probabilities_are_those_that_the_policy_samples_from(train, cli, action, mask):
    run = train(*toys.env("Spaces", obs="box", action=action, mask=mask or "null"), *SHORT, "model.init_log_std=-3")
    assert cli("export", run.dir, "--out", run.dir / "policy.onnx", "--probabilities").returncode == 0
    env, policy = toy_envs.Spaces("box", action, mask), rlrun.load_policy(run.dir, overrides=["seed=0"])
    obs, info = env.reset(seed=0)
    feed = {"obs": np.float32([obs])} | {name: np.array([value], bool) for name, value in info.items()}
    (found,) = onnxruntime.InferenceSession(run.dir / "policy.onnx").run(["probabilities"], feed)[0]
    samples = policy.act_batch([obs] * 1000, mask and [info["action_mask"]] * 1000, deterministic=False)
    if action == "box":
        drawn = np.random.default_rng(0).normal(*found, samples.shape).clip(env.action_space.low, env.action_space.high)
        np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [samples.mean(0), samples.std(0)], 0.1, 0.002)
    else:
        columns = zip((samples - env.action_space.start).T, env.action_space.nvec, strict=True)
        counts = np.concatenate([np.bincount(column, minlength=size) for column, size in columns])
        np.testing.assert_allclose(found, counts / 1000, atol=0.05)


@pytest.mark.slow
def test_onnx_makes_the_routing_decisions_of_load_policy(train, cli):
    run = train("env=cvrp", "model=graph_attn", "env.num_nodes=10", "total_steps=20000")
    policy, problem = rlrun.load_policy(run.dir), CVRP(10)
    nodes, act = problem.test_set(100).astype(np.float32), exported(cli, run)
    state = problem.start(torch.as_tensor(nodes), 1)
    for _ in range(10):
        batch = {name: value[:, 0].numpy() for name, value in problem.observe(state).items()} | {"nodes": nodes}
        actions = [policy.act({name: value[i] for name, value in batch.items()}) for i in range(100)]
        assert act(batch).tolist() == actions
        state = problem.step(state, torch.tensor(actions)[:, None])[0]


def test_a_new_process_gets_the_same_actions_from_a_moved_folder(train, tmp_path):
    run = train("env=pendulum", "model.normalize_obs=true", *SHORT)
    here = rlrun.load_policy(run.dir).act(np.float32([0.6, 0.8, 3]))
    shutil.move(run.dir, tmp_path / "moved = here")
    script = "import rlrun; print(rlrun.load_policy('moved = here').act([0.6, 0.8, 3])[0].item())"
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == here[0]


def test_eval_equals_playing_the_loaded_policy_by_hand(train, cli, tmp_path):
    run = train(*toys.env("Guess", log=tmp_path / "seeds"), *SHORT, "model.normalize_obs=true", "env.num_envs=1")
    (tmp_path / "seeds").unlink()
    result = json.loads(cli("eval", run.dir, "--episodes", 7, "--json", "env.kwargs.length=30").stdout)
    policy, env, returns = rlrun.load_policy(run.dir), toy_envs.Guess(), []
    for seed in (tmp_path / "seeds").read_text().split()[:7]:
        env.length, (obs, _), total = 30, env.reset(seed=int(seed)), 0
        for _ in range(30):
            obs, reward, *_ = env.step(policy.act(obs))
            total += reward
        returns.append(total)
    assert [result[key] for key in ("mean_return", "std_return", "episodes")] == [np.mean(returns), np.std(returns), 7]


def test_eval_repeats_the_final_figure_and_films_without_a_display(train, cli, tmp_path):
    run = train(*SHORT, "eval.episodes=1")
    result = json.loads(cli("eval", run.dir, "--json", "--video", tmp_path / "a.gif").stdout)
    assert result["mean_return"] == run.record["eval"]["mean_return"]
    assert Image.open(tmp_path / "a.gif").n_frames > 5
    assert cli("eval", run.dir, "--checkpoint", "best", "--video", tmp_path / "a.mp4").returncode == 0
    assert (tmp_path / "a.mp4").stat().st_size > 1000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["env.id=Acrobot-v1"], "do not fit"),
        (["algo.gamma=0.5"], "cannot apply"),
        (["--decode", "augment"], "for routing"),
        (["--episodes", "0"], "at least 1"),
        (["--video", "film.txt"], ".gif or .mp4"),
    ],
)
def test_eval_refuses_what_cannot_work(train, cli, arguments, words):
    result = cli("eval", train("total_steps=1", "algo=a2c").dir, *arguments)
    assert result.returncode == 2 and words in result.stderr


def test_act_samples_if_asked_and_refuses_a_wrong_observation(train):
    policy = rlrun.load_policy(train("total_steps=1", "algo=a2c").dir)
    obs, _ = gym.make("CartPole-v1").reset(seed=0)
    assert {policy.act(obs, deterministic=False) for _ in range(50)} == {0, 1}
    with pytest.raises(ValueError, match=r"shape \(3,\), but declared \(4,\)"):
        policy.act(obs[:3])


def test_a_users_files_are_found_again_or_taken_from_the_runs_copy(cli, tmp_path, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    (project / "mine.py").write_text(toys.ENVS.read_text() + Path(toys.__file__).read_text())
    monkeypatch.chdir(project)
    own = ["env.id=./mine.py:Guess", "model=custom", "model.id=./mine.py:Net"]
    rlrun.train([*own, *SHORT, "logger=none", "hydra.run.dir=run"])
    monkeypatch.chdir(tmp_path)
    project = project.rename(tmp_path / "renamed")
    assert cli("eval", "renamed/run").stderr == ""
    (project / "mine.py").rename(tmp_path / "other.py")
    missing = cli("eval", "renamed/run")
    assert missing.returncode == 0 and "mine.py is gone, so the run's own copy is used" in missing.stderr
    pointers = ["env.id=./other.py:Guess", "model.id=./other.py:Net"]
    assert cli("resume", "renamed/run", "total_steps=320", *pointers).returncode == 0
    with (tmp_path / "other.py").open("a") as file:
        file.write("EDITED = True\n")
    with pytest.warns(UserWarning, match="other.py has changed"):
        rlrun.load_policy("renamed/run")


RING = """
import gymnasium as gym
import numpy as np
import torch


class Ring(gym.Env):
    def __init__(self, n=5):
        self.observation_space = gym.spaces.Dict({"nodes": gym.spaces.Box(0, 1, (n, 2))})
        self.action_space = gym.spaces.Discrete(n)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return {"nodes": self.np_random.random((self.action_space.n, 2), np.float32)}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Highest(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, obs):
        scores = self.layer(obs["nodes"]).squeeze(-1)
        return scores + 100 * obs["nodes"][..., 0], scores.mean(-1)
"""


def test_a_graph_model_of_the_users_acts_on_the_env_that_the_overrides_describe(train, tmp_path):
    (tmp_path / "ring.py").write_text(RING)
    own = [f"env.id={tmp_path}/ring.py:Ring", "model=custom", f"model.id={tmp_path}/ring.py:Highest"]
    run = train(*own, "model.normalize_obs=false", "total_steps=8", "algo=a2c", "guards.enabled=false")
    nodes = np.zeros((31, 2), np.float32)
    nodes[29, 0] = 1
    assert rlrun.load_policy(run.dir, overrides=["env.kwargs.n=31"]).act({"nodes": nodes}) == 29
