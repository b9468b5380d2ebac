"""Runs that clone logs or ask an expert."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlrun
from rlrun.algos.warm_start import OffPolicyStart
from rlrun.envs.spaces.actions import action_layout
from rlrun.models.distributions import ActionHead
from rlrun.pretrain.cloning import Cloner
from rlrun.runs.checkpoints import load_weights
from tests import toys
from tests.conftest import ROOT
from tests.pretrain import envs

ALONE = ["total_steps=0", "trainer.backend=torch", "env.num_envs=2", "eval.final_episodes=20"]
BRIEF = [*ALONE, "pretrain.epochs=2"]
QUICKLY = ["pretrain.epochs=100", "pretrain.lr=0.02"]
SLIDER = envs.named("Slider")


def logged(folder, env, controller, episodes):
    np.savez(folder / "logs.npz", **envs.record(env, controller, episodes))
    return f"pretrain.data={folder}/logs.npz"


@pytest.fixture
def slides(tmp_path):
    return logged(tmp_path, envs.Slider(), envs.gently, 30)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_clone_acts_as_its_controller_and_says_so(train, slides, capfd, algo):
    run = train(*SLIDER, *ALONE, slides, f"algo={algo}", "pretrain.epochs=40")
    policy = rlrun.load_policy(run.dir)
    for position in (-30, 5, 25):
        assert policy.act(np.float32([position, 3])) == pytest.approx(-0.1 * position, abs=0.3)
    found = run.record["pretrain"]
    assert (run.status, run.record["steps"], toys.codes(run)) == ("finished", 0, [])
    assert (found["rows"], found["episodes"], found["held_out_rows"]) == (600, 30, 20 * found["held_out_episodes"])
    assert f"it explains {found['explained_variance']:.1%} of the actions' variance" in capfd.readouterr().out


def test_unbounded_actions_are_cloned_and_trained_alike_in_any_unit(train, tmp_path):
    pushes = []
    for unit in (1e-4, 3e3):
        logs = logged(tmp_path, envs.OpenSlider(unit), lambda obs, unit=unit: (envs.gently(obs) + 10) * unit, 30)
        short = ["env.num_envs=2", "algo.rollout_steps=300", "algo.epochs=1", "total_steps=600", "eval.episodes=1"]
        short += ["eval.final_episodes=1", "guards.enabled=false", "pretrain.epochs=40"]
        run = train(*envs.named("OpenSlider", unit=unit), logs, *short)
        policy = rlrun.load_policy(run.dir)
        pushes.append([policy.act(np.float32([position, 3]))[0] / unit - 10 for position in (-30, 5, 25)])
    assert pushes[0] == pytest.approx([3, -0.5, -2.5], abs=0.4)
    assert pushes[1] == pytest.approx(pushes[0], abs=0.05)


def test_weights_without_units_keep_unbounded_actions_in_the_envs():
    layout = action_layout(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, np.inf, (1,))]))
    head = ActionHead(layout, 0.0)
    stored = {"policies": {"policy": {}}, "state_dict": {"policies.0.head.log_std": torch.zeros(1)}}
    load_weights({"policy": torch.nn.ModuleDict({"head": head})}, stored, "an earlier run")
    assert head(torch.tensor([[0.0, 1.0, 70.0]]), None).sample(None).tolist() == [[1, 70]]


def test_a_csv_of_only_observations_and_actions_gives_the_weights_of_the_npz(train, slides, tmp_path):
    arrays = np.load(tmp_path / "logs.npz")
    table = np.concatenate([arrays["obs"], arrays["actions"]], 1)
    np.savetxt(tmp_path / "logs.csv", table, "%.10G", ";", "\r\n", "x;load;push", comments="", encoding="utf-8-sig")
    columns = ["pretrain.obs_columns=[x,load]", "pretrain.action_columns=push"]
    from_csv = train(*SLIDER, *BRIEF, f"pretrain.data={tmp_path}/logs.csv", *columns)
    assert toys.same_weights(from_csv, train(*SLIDER, *BRIEF, slides))


def test_dqn_clones_a_dict_with_an_image_and_a_mask(train, tmp_path):
    logs = logged(tmp_path, envs.Doors(), envs.best_door, 400)
    small = ["model=cnn", "model.channels=[2]", "model.hidden_sizes=[16]", "pretrain.lr=0.02", "pretrain.epochs=40"]
    run = train(*envs.named("Doors"), "algo=dqn", *ALONE, logs, *small)
    assert run.record["eval"]["mean_return"] >= 0.9


@pytest.mark.parametrize(
    "model",
    [["model.memory=gru", "model.memory_size=8"], ["model=custom", f"model.id={ROOT}/examples/recurrent.py:Recurrent"]],
    ids=["gru", "custom"],
)
def test_a_recurrent_policy_learns_what_the_expert_remembers(train, model):
    quick = ["pretrain.expert_steps=240", "pretrain.epochs=40", "pretrain.lr=0.02", "model.sequence_length=4"]
    run = train(*envs.named("Recall"), *ALONE, envs.expert("Recaller"), *model, *quick)
    assert run.record["eval"]["mean_return"] == 6


def test_a_policy_that_cannot_match_its_expert_is_warned_of(train):
    run = train(*envs.named("Recall"), *BRIEF, envs.expert("Recaller"), "pretrain.expert_steps=500")
    assert toys.codes(run) == ["clone_fits_poorly"]


def test_the_expert_is_asked_where_the_learner_goes_and_its_steps_are_counted(train, monkeypatch, capfd):
    played = []
    step = envs.Slider.step
    monkeypatch.setattr(envs.Slider, "step", lambda env, action: played.append(env) or step(env, action))
    settings = ["env.id=tests.pretrain.envs:Slider", "env.kwargs.discrete=true", "guards.enabled=false"]
    run = train(*settings, *ALONE, envs.expert("roughly"), "pretrain.expert_steps=500", *QUICKLY)
    found = run.record["pretrain"]
    assert found["env_steps"] == found["expert_rows"] == len(played) - 20 * 20 == 500 and found["accuracy"] > 0.9
    assert "Finished pretraining: 500 env steps" in capfd.readouterr().out


def test_the_fit_of_actions_that_use_little_of_their_range_is_not_flattered(train, tmp_path):
    logs = logged(tmp_path, envs.Slider(), lambda obs: envs.gently(obs) / 300, 30)
    run = train(*SLIDER, *BRIEF, logs, "pretrain.held_out=0")
    policy, arrays = rlrun.load_policy(run.dir), np.load(tmp_path / "logs.npz")
    error = np.square([policy.act(obs) for obs in arrays["obs"]] - arrays["actions"]).mean()
    truth = max(1 - error / arrays["actions"].var(), 0)
    assert run.record["pretrain"]["explained_variance"] == pytest.approx(truth, abs=1e-3)


def test_a_few_noisy_rows_give_a_clone_and_not_the_untrained_weights(train, tmp_path):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(200, 4))
    np.savez(tmp_path / "logs.npz", obs=obs, actions=(obs[:, 0] > 0) != (rng.random(200) < 0.1))
    overfitted = ["pretrain.held_out=0.5", "pretrain.epochs=40", "pretrain.lr=0.02", "guards.enabled=false"]
    run = train(*ALONE, f"pretrain.data={tmp_path}/logs.npz", *overfitted, "eval.final_episodes=1")
    assert run.record["pretrain"]["accuracy"] > 0.75


def test_a_fault_names_the_rate_of_pretraining_which_a_resume_may_change(train, cli, slides, monkeypatch):
    run = train(*SLIDER, *BRIEF, slides, "pretrain.lr=1e6")
    assert run.record["fault"]["hint"].startswith("pretrain.lr is far too high")
    monkeypatch.setattr("rlrun.pretrain.stage.PROGRESS_SECONDS", 0)
    resumed = cli("resume", run.dir, "pretrain.lr=0.01", "total_steps=32")
    assert resumed.returncode == 0 and "  update 1 on 600 steps: it explains" in resumed.stdout, resumed.stderr
    assert "eval mode" not in (run.dir / "train.log").read_text()
    assert "pretrain.lr cannot change" in cli("resume", run.dir, "pretrain.lr=0.1", "total_steps=64").stderr


def test_an_experts_bad_action_stops_the_run(train):
    run = train(*SLIDER, *BRIEF, envs.expert("broken"))
    assert (run.status, run.record["fault"]["code"]) == ("failed", "expert_action_invalid")


def first_legal(obs, mask):
    return int(mask.argmax()) + ("stones" in obs)  # Nim's actions start at 1


@pytest.mark.parametrize(
    "env",
    [
        ["env=pettingzoo", f"env.id={ROOT}/tests/envs/turn_envs.py:Nim"],
        [f"env.id={ROOT}/examples/courier.py:Courier", "model=graph_attn", "model.embed_dim=8", "model.num_heads=2"],
    ],
    ids=["turns", "graph"],
)
def test_agents_that_take_turns_and_graphs_learn_from_an_expert(train, env):
    quick = ["pretrain.expert_steps=64", "pretrain.epochs=30", "pretrain.held_out=0", "pretrain.lr=0.02"]
    found = train(*env, *ALONE, "eval.final_episodes=1", f"pretrain.expert={__file__}:first_legal", *quick).record[
        "pretrain"
    ]
    assert all(own["accuracy"] > 0.7 for own in found.get("policies", {"": found}).values())


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_run_resumes_exactly_from_any_point_and_clones_only_once(train, cli, slides, tmp_path, monkeypatch, algo):
    settings = [*SLIDER, *BRIEF, slides, f"algo={algo}", "algo.rollout_steps=16", "optim.schedule=constant"]
    settings += ["algo.learning_starts=0", "algo.updates_per_step=0.1"] if algo == "sac" else ["algo.epochs=1"]
    settings += ["eval.episodes=1", "eval.every=32", "eval.final_episodes=1"]
    monkeypatch.setattr(OffPolicyStart, "CRITIC_UPDATES", 10)
    whole = train(*settings, "total_steps=96")
    with monkeypatch.context() as patch:
        patch.setattr(Cloner, "_update", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        run = train(*settings)
    assert run.status == "interrupted" and "pretrain" not in run.record
    assert cli("resume", run.dir).returncode == 0
    (tmp_path / "logs.npz").unlink()
    for steps in (64, 96):
        result = cli("resume", run.dir, f"total_steps={steps}")
        assert result.returncode == 0 and "needs neither pretrain.data" in result.stdout, result.stderr
    assert toys.same_weights(run, whole)
    resumed = json.loads((run.dir / "run.json").read_text())
    assert resumed["files"][-1]["sha256"] == whole.record["files"][-1]["sha256"]
    assert rlrun.load_metrics(run.dir)["step"].tolist() == [0, 32, 64, 96]


@pytest.mark.slow
def test_compare_tells_other_logs_under_one_name_apart(train, cli, tmp_path):
    runs = [train(*SLIDER, *BRIEF, logged(tmp_path, envs.Slider(), envs.gently, count)) for count in (3, 4)]
    assert "pretrain.data@sha256=" in cli("compare", *(run.dir for run in runs), "--out", tmp_path / "report").stdout


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["total_steps=0"], "total_steps must be at least 1, unless pretrain"),
        (["env=tsp", "pretrain.expert=a.py:b"], "env=tsp gives whole solutions at once"),
        (["pretrain.obs_columns=[x]"], "Name it with pretrain.data"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(train, overrides, message):
    with pytest.raises(rlrun.UsageError, match=message):
        train(*overrides)


def test_check_reads_the_logs(cli, slides):
    result = cli("check", "env.id=Pendulum-v1", slides)
    assert result.returncode == 2 and "each row of obs has the shape (2,), and the env's is (3,)" in result.stderr


@pytest.mark.slow
def test_two_ranks_pretrain_together(train, slides):
    run = train(
        *SLIDER,
        *BRIEF,
        slides,
        envs.expert("gently"),
        "pretrain.expert_steps=400",
        "trainer.devices=2",
        "total_steps=64",
    )
    assert run.status == "finished"
    assert 0 < run.record["pretrain"]["env_steps"] == run.record["pretrain"]["expert_rows"] <= 400


@pytest.mark.slow
@pytest.mark.parametrize(("name", "env", "goal"), [("cartpole", "CartPole-v1", 475), ("pendulum", "Pendulum-v1", -200)])
def test_cloning_alone_solves_the_public_demonstrations(train, shared_data, name, env, goal):
    logs = f"pretrain.data={shared_data}/demonstrations/expert_{name}.npz"
    run = train(f"env.id={env}", logs, "total_steps=0", "eval.final_episodes=100")
    assert run.record["eval"]["mean_return"] >= goal
