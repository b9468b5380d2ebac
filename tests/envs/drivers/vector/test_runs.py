import json

import numpy as np
import pytest

import rlrun
from rlrun.algos.replay import ReplayBuffer
from rlrun.errors import UsageError
from tests import toys
from tests.conftest import QUIET

ENVS = "env.id=tests.envs.drivers.vector.vector_envs:"
SMALL = ["env.num_envs=3", "algo.rollout_steps=16", "total_steps=192", "algo.epochs=1", "trainer.backend=torch"]
NATIVE = ["env.id=CartPole-v1", "env.vectorization=native"]


def record(run):
    return json.loads((run.dir / "run.json").read_text())


def codes(run):
    return [warning["code"] for warning in record(run)["warnings"] if warning["code"] != "not_learning"]


@pytest.mark.parametrize("env", [NATIVE, [*NATIVE, "model.memory=gru"], [ENVS + "Dice"]])
def test_a_run_resumes_bit_for_bit(train, cli, env):
    settings = [*SMALL, *env, "optim.schedule=constant"]
    whole, half = train(*settings), train(*settings, "total_steps=96")
    assert cli("resume", half.dir, "total_steps=192").returncode == 0
    assert toys.same_weights(whole, half)
    assert record(half)["resumes"][-1]["fresh_episodes"] == 0
    assert codes(whole) == []
    assert record(whole)["eval"]["mean_return"] < 1e5


def test_an_unseeded_env_is_named_at_the_start_and_on_resume(train, cli):
    run = train(*SMALL, ENVS + "Dice", "env.kwargs.seeded=false")
    assert codes(run) == ["env_not_seeded"]
    assert "will differ from an uninterrupted one" in "".join(
        map(str, vars(cli("resume", run.dir, "total_steps=300")).values())
    )


def test_the_replay_buffer_holds_no_false_transition(train, monkeypatch):
    buffers, add = [], ReplayBuffer.add
    monkeypatch.setattr(ReplayBuffer, "add", lambda self, rollout: (buffers.append(self), add(self, rollout))[1])
    run = train("algo=dqn", ENVS + "walks", "env.num_envs=3", "total_steps=150", "trainer.backend=torch")
    assert len(buffers[0]) == record(run)["steps"]
    drawn = buffers[0].sample(1000)
    np.testing.assert_array_equal(drawn.next_obs["obs"] - drawn.obs["obs"], [[1, 0]] * 1000)
    np.testing.assert_array_equal(drawn.rewards, drawn.next_obs["obs"][:, 0])


@pytest.mark.parametrize(("score", "mean"), [("null", 10), ("wrapped", 4)])
def test_vector_wrappers_apply_and_the_own_score_is_kept(train, score, mean):
    wrappers = "env.wrappers=[{id:ClipReward,kwargs:{max_reward:1.0}},RecordEpisodeStatistics,DictInfoToList]"
    run = train(*SMALL, ENVS + "three_walks", "env.kwargs.length=4", wrappers, f"env.score={score}")
    assert (record(run)["eval"]["mean_return"], record(run)["eval"]["info"]["time"]) == (mean, 4)


def test_explain_replays_a_fault(train, cli):
    run = train(*SMALL, ENVS + "walks", "env.kwargs.fault=nan", "env.kwargs.lengths=[3,20,4]")
    assert (record(run)["fault"]["env_index"], record(run)["fault"]["field"]) == (2, "obs[1]")
    assert "the same fault" in cli("explain", run.dir).stdout


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([ENVS + "three_walks", "env.num_envs=4"], "Set env.num_envs=3"),
        ([ENVS + "Dice", "env.kwargs.declared=false"], 'set metadata = {"autoreset_mode": MODE}'),
        ([ENVS + "walks", "env.vectorization=async", "env.workers=1"], "Set env.vectorization=native"),
        ([ENVS + "walks", "env.wrappers=[TimeLimit]"], "gymnasium.wrappers.vector does not have"),
        ([ENVS + "walks", "env.wrappers=[gymnasium.wrappers:ClipAction]"], "needs a gymnasium.vector.VectorWrapper"),
        (["env.id=Pendulum-v1", "env.vectorization=native"], "has no vector env of its own"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cli, tmp_path, overrides, words):
    done = cli(*QUIET, *SMALL, *overrides, f"hydra.run.dir={tmp_path}/run")
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.slow
def test_envpool_follows_the_seed_and_resumes(train, cli):
    pytest.importorskip("envpool")
    settings = [*SMALL, "env.id=envpool:make_gymnasium", "env.kwargs.task_id=CartPole-v1", "optim.schedule=constant"]
    whole, half = train(*settings), train(*settings, "total_steps=96")
    assert cli("resume", half.dir, "total_steps=192").returncode == 0
    assert toys.same_weights(whole, half)
    assert codes(whole) == []
    assert codes(train(*settings, "env.kwargs.seed=3")) == ["seed_ignored"]
    with pytest.raises(UsageError, match="Leave its batch_size out"):
        train(*settings, "env.kwargs.batch_size=2")


@pytest.mark.slow
def test_the_atari_preset_takes_ale_pys_vector_env(train):
    pytest.importorskip("ale_py")
    run = train("env=atari", "env.vectorization=native", *SMALL, "total_steps=48", "eval.max_episode_steps=8")
    assert run.status == "finished"
    assert rlrun.load_policy(run.dir).act(np.zeros((4, 84, 84), np.uint8)) in range(6)
