import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rlrun
from rlrun.runs.folder import fresh_folder
from tests import toys

SHORT = ["env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=2", "total_steps=96"]


@pytest.mark.real_pictures
def test_a_run_leaves_the_folder_of_the_interface(train, capfd):
    run = train("total_steps=3000", "eval.episodes=2")
    record = json.loads((run.dir / "run.json").read_text())
    assert (record["format"], record["status"], record["steps"], record["fault"]) == (3, "finished", 3072, None)
    assert record["train_seconds"] > 0 and record["versions"]["torch"] and "total_steps=3000" in record["command"]
    assert record["eval"]["mean_return"] == run.metrics["eval/mean_return"] > 30
    assert [row["step"] for row in run.history] == [1024, 2048, 3072]
    assert {key.partition("/")[0] for key in run.metrics} == {"step", "train", "eval", "loss", "guards", "speed"}
    assert toys.weights(run, "best").keys() == toys.weights(run).keys()
    assert (run.dir / "curve.png").read_bytes().startswith(b"\x89PNG")
    shown = capfd.readouterr()
    assert shown.err == "" and "rlrun eval" in shown.out and "Finished" in (run.dir / "train.log").read_text()


def test_config_yaml_repeats_the_run(train, tmp_path):
    first = train("env=pendulum", "optim=lion", "seed=3", *SHORT)
    assert toys.same_weights(
        first, rlrun.train(["--config", f"{first.dir}/config.yaml", f"hydra.run.dir={tmp_path}/again"])
    )


def test_a_seed_fixes_the_weights_and_0_is_a_seed(train):
    runs = [train(*SHORT, f"seed={seed}") for seed in (0, 0, 1)]
    assert toys.same_weights(runs[0], runs[1]) and not toys.same_weights(runs[0], runs[2])


def test_no_two_runs_copies_or_evaluations_share_a_seed(train, tmp_path):
    log = tmp_path / "seeds"
    env = [*toys.env("Guess", log=log), "guards.enabled=false"]  # their experiments repeat seeds on purpose
    for seed in (0, 1):
        train(*env, *SHORT, "env.num_envs=4", f"seed={seed}", "eval.episodes=5", "eval.every=999")
    seeds = log.read_text().split()
    assert len(set(seeds)) == len(seeds) > 50


def test_evaluation_does_not_disturb_training(train):
    common = [*SHORT, "env=pendulum", "model.normalize_obs=true"]
    assert toys.same_weights(train(*common), train(*common, "eval.episodes=1", "eval.deterministic=false"))


def test_training_leaves_the_callers_process_as_it_was(train):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return handlers, generators, torch.get_num_threads(), len(os.listdir("/proc/self/fd"))

    train(*SHORT)
    before = state()
    train(*SHORT, "trainer.threads=2")
    assert state() == before


def test_async_copies_train_the_same_as_sync_ones(train):
    common = [*SHORT, *toys.env("Spaces", mask="method"), "eval.final_episodes=1"]
    assert toys.same_weights(train(*common), train(*common, "env.vectorization=async"))


@pytest.mark.parametrize(
    ("obs", "action", "mask", "rest"),
    [
        ("discrete", "discrete", "info", "algo=a2c"),
        ("multi_discrete", "multi_discrete", "method", "optim=lion"),
        ("multi_binary", "multi_binary", "obs", "algo=reinforce"),
        ("nested", "unbounded", "null", "model.normalize_obs=true"),
        ("nested", "multi_discrete", "obs", "model=cnn"),
        ("image", "box", "null", "model=cnn"),
        ("image", "multi_binary", "info", "trainer.precision=bf16-mixed"),
        ("box", "integers", "null", "trainer.backend=torch"),
    ],
)
def test_any_spaces_train_and_every_action_is_legal(train, obs, action, mask, rest):
    run = train(*toys.env("Spaces", obs=obs, action=action, mask=mask), *SHORT, rest)
    assert (run.status, run.record["warnings"]) == ("finished", [])
    assert run.metrics["guards/weight_change"] > 0


def test_actions_are_scaled_to_far_bounds(train):
    run = train(
        *toys.env("Aim", low=0, high=1000, target=650),
        "total_steps=10000",
        "algo.normalize_returns=true",
        "model.init_log_std=-1.5",
    )
    assert run.record["eval"]["mean_return"] > -40


def test_wrappers_stack_frames(train):
    run = train("env.wrappers=[{id:FrameStackObservation,kwargs:{stack_size:3}},FlattenObservation]", *SHORT)
    assert toys.weights(run)["policies.0.network.actor.0.weight"].shape == (64, 12)


@pytest.mark.parametrize("name", ["torch.optim:RMSprop", "torch.optim.LBFGS", f"{toys.__file__}:Pair"])
def test_any_torch_optimizer_trains(train, name):
    run = train(*SHORT, "optim=custom", f"optim.id={name}")
    assert run.status == "finished" and run.metrics["guards/weight_change"] > 0


def test_an_optimizer_that_rebinds_its_parameters_equals_sgd(train):
    ours, sgd = (toys.weights(train(*SHORT, *o)) for o in (toys.optim("Rebinding"), ["optim=custom", "optim.id=SGD"]))
    torch.testing.assert_close(ours, sgd)


def test_target_kl_ends_an_iterations_updates(train):
    assert train(*SHORT, "algo.epochs=50", "algo.target_kl=1e-5").metrics["train/updates"] < 30


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["env.id=CartPol-v1"], "Did you mean CartPole-v1"),
        (["env.id=./nowhere.py:Env"], "no file"),
        (toys.env("Gues"), "Did you mean Guess"),
        (toys.env("Guess", lenght=3), "Did you mean length"),
        (["env.kwargs.gravity=3"], "gravity"),
        (["env.wrappers=[TimeLimit]"], "max_episode_steps"),
        (["model=cnn"], "Use model=mlp"),
        (["model=graph_attn", "env=cartpole"], "model=mlp"),
        (["env.id=mpe2.simple_spread_v4:parallel_env"], "env=pettingzoo"),
        (["trainer.accelerator=gpu", "trainer.devices=99"], "GPU"),
    ],
)
def test_what_cannot_be_built_is_a_usage_error_that_leaves_no_folder(cli, tmp_path, overrides, words):
    result = cli(*overrides, "logger=none", f"hydra.run.dir={tmp_path}/run")
    assert result.returncode == 2 and words in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_folder_that_holds_a_run_is_never_overwritten(train):
    run = train(*SHORT)
    before = (run.dir / "run.json").read_text()
    with pytest.raises(rlrun.UsageError, match="already holds a run"):
        train(f"hydra.run.dir={run.dir}")
    assert (run.dir / "run.json").read_text() == before


def test_runs_of_one_second_claim_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(fresh_folder, ["same"] * 40))) == 40


def test_no_secret_reaches_the_folder(train, cli, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "hunter2-hunter2")
    literal = train(*toys.env("Guess", api_key="hunter2-hunter2"), *SHORT)
    indirect = train(*toys.env("Guess", api_key="${oc.env:SIM_TOKEN}"), *SHORT)
    for run in (literal, indirect):
        assert cli("resume", run.dir, "total_steps=128").returncode == (2 if run is literal else 0)
        assert cli("resume", run.dir, "total_steps=160", "env.kwargs.api_key=hunter2-hunter2").returncode == 0
        assert not [file for file in run.dir.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    assert rlrun.load_policy(literal.dir).act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize("algo", ["reinforce", "a2c", "ppo"])
@pytest.mark.parametrize("optim", ["adamw", "lion", "hybrid"])
@pytest.mark.slow
def test_every_algorithm_and_optimizer_learns_cartpole_on_its_defaults(train, algo, optim):
    run = train(f"algo={algo}", f"optim={optim}", "eval.final_episodes=10", *(["total_steps=20000"] * (algo == "ppo")))
    assert run.record["eval"]["mean_return"] >= 150


@pytest.mark.slow
def test_the_default_run_solves_cartpole(train):
    returns = [train(f"seed={seed}", "eval.final_episodes=20").record["eval"]["mean_return"] for seed in range(5)]
    assert sum(value >= 475 for value in returns) >= 4


@pytest.mark.parametrize(("env", "shown"), [("cartpole", True), ("pendulum", False)])
def test_the_first_progress_line_has_a_return_once_an_episode_has_ended(train, capfd, env, shown):
    run = train(f"env={env}", "total_steps=1", "algo.epochs=1", "guards.enabled=false")
    line = next(line for line in capfd.readouterr().out.splitlines() if line.startswith("step "))
    assert ("return" in line) == shown
    assert not shown or f"return {run.metrics['train/return']:.4g} " in line
