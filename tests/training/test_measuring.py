"""Metrics from infos, the evaluation's own env and metric, kept checkpoints, and callbacks that reach the envs."""

import json
import os
import signal

import lightning
import pytest
import torch

import rlrun
from rlrun.runs import checkpoints
from rlrun.runs.metrics import read_metrics
from tests import toys
from tests.conftest import ROOT

ENVS = ROOT / "tests/envs/stateful_envs.py"
SMALL = ["env.num_envs=2", "algo.rollout_steps=16", "algo.epochs=1", "total_steps=128", "trainer.backend=torch"]
DRIFT = [f"env.id={ENVS}:Drift", *SMALL]
PAIR = ["env=pettingzoo", f"env.id={ENVS}:wrapped_pair", *SMALL]
IN_A_WORKER = ["env.vectorization=async", "env.workers=1"]
EVALUATED = ["eval.episodes=2", "eval.every=32"]


class Interrupt(lightning.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, pl_module, *_):
        if pl_module.steps == self.step:
            os.kill(os.getpid(), signal.SIGTERM)


class Levels(lightning.Callback):
    """Gives each evaluation the next of `levels`."""

    def __init__(self, levels):
        self.levels = levels

    def on_train_batch_start(self, trainer, pl_module, *_):
        pl_module.eval_envs.set_attr("level", self.levels[pl_module.iterations])


def callbacks(*parts):
    return f"trainer.callbacks=[{','.join(parts)}]"


def interrupt(step):
    return f"{{_target_:{__name__}.Interrupt,step:{step}}}"


LEVELS = f"{{_target_:{__name__}.Levels,levels:[2,5,1,3]}}"


def weights(folder, name="last"):
    return checkpoints.load(folder / "checkpoints" / f"{name}.ckpt")["state_dict"]


def same(first, second):
    return all(torch.equal(value, second[key]) for key, value in first.items())


def rows(folder):
    return [{k: v for k, v in row.items() if "speed/" not in k} for row in read_metrics(folder / "metrics.jsonl")]


def test_the_last_info_is_measured_in_training_and_evaluation(train, cli):
    run = train(*DRIFT, *EVALUATED, "env.kwargs.level=2")
    expected = {"time": 7, "is_success": 1, "level": 2}
    assert run.record["eval"]["info"] == expected
    for part in ("train", "eval"):
        prefix = f"{part}/info/"
        assert {k.removeprefix(prefix): v for k, v in run.metrics.items() if k.startswith(prefix)} == expected
    assert json.loads(cli("eval", run.dir, "--json").stdout)["info"] == expected
    assert "is_success 1" in cli("eval", run.dir).stdout


def test_log_info_takes_the_whole_episode_and_warns_of_a_missing_key(train):
    run = train(*DRIFT, "env.log_info={time:sum,is_success:mean,levle:max}", *IN_A_WORKER)
    assert run.record["eval"]["info"] == pytest.approx({"time": 28, "is_success": 1 / 7, "level": 0})
    assert run.metrics["train/info/time"] == 28
    (warning,) = run.record["warnings"]
    assert warning["code"] == "info_key_missing"
    assert "Did you mean level?" in warning["hint"]


def test_each_agent_has_its_own_last_info(train):
    run = train(*PAIR, "env.log_info={cost:sum}")
    own = {"time/a": 2, "time/b": 4, "cost/a": 2, "cost/b": 4}
    assert run.record["eval"]["info"] == {"time": 3, "cost": 3, "weather": 5, **own}
    assert run.metrics["train/info/time/b"] == 4


def test_the_evaluation_env_has_its_own_kwargs_and_wrappers(train, cli):
    cut = "env.wrappers=[{id:TimeLimit,kwargs:{max_episode_steps:3}}]"
    changes = ["eval.env.kwargs.length=5", "eval.env.wrappers=[]"]
    run = train(*DRIFT, *EVALUATED, cut, "env.kwargs.level=2", *changes)
    assert run.metrics["train/info/time"] == 3
    assert run.metrics["eval/info/time"] == 5
    assert run.record["eval"]["info"] == {"time": 5, "is_success": 1, "level": 2}
    assert json.loads(cli("eval", run.dir, "eval.env.kwargs.length=9", "--json").stdout)["info"]["time"] == 9
    assert "eval.env.kwargs.length=" in cli("eval", run.dir, "env.kwargs.length=9").stderr


def test_a_moved_evaluation_wrapper_can_be_pointed_to(train, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.py").write_text("import gymnasium\ndef cut(env): return gymnasium.wrappers.TimeLimit(env, 2)")
    run = train(*DRIFT, "eval.env.wrappers=[./old.py:cut]")
    (tmp_path / "old.py").rename(tmp_path / "new.py")
    assert "old.py is gone" in cli("eval", run.dir).stderr
    assert json.loads(cli("eval", run.dir, "eval.env.wrappers=[./new.py:cut]", "--json").stdout)["info"]["time"] == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*DRIFT, "eval.env.wrappers=[{id:FrameStackObservation,kwargs:{stack_size:2}}]"], "observation_space is Box"),
        ([*DRIFT, "eval.env.kwargs.lenght=3"], "eval.env.*Did you mean length"),
        (["env=tsp", "eval.env.wrappers=[]"], "does not apply to env=tsp"),
        ([*DRIFT, "eval.metric=eval/info/success"], "Did you mean eval/info/is_success.*eval/info/time"),
        (["eval.metric=is_success"], "eval/info/KEY"),
        (["env.log_info={cost:total}"], "one of sum, mean, min, max"),
        (["trainer.stop_at=1"], "eval.episodes=0"),
    ],
)
def test_what_cannot_work_is_refused_before_training(train, tmp_path, overrides, message):
    with pytest.raises(rlrun.UsageError, match=message):
        train(*overrides)
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize(("mode", "step", "value"), [("max", 64, 5), ("min", 96, 1)])
def test_the_metric_picks_the_best_checkpoint(train, mode, step, value):
    metric = ["eval.metric=eval/info/level", f"eval.mode={mode}"]
    run = train(*DRIFT, *EVALUATED, *metric, callbacks(LEVELS), "trainer.keep_every=32")
    assert (run.record["best"]["step"], run.record["best"]["value"]) == (step, value)
    assert same(weights(run.dir, "best"), weights(run.dir, f"step_{step}"))
    assert run.record["eval_metric"] == {"name": "eval/info/level", "value": 0}


def test_the_validation_figure_is_the_last_rows_and_the_final_one_is_from_other_episodes(train, cli):
    run = train("env.id=Pendulum-v1", "env.kwargs.max_episode_steps=5", *SMALL, *EVALUATED)
    validation, final = (run.record[key]["mean_return"] for key in ("validation", "eval"))
    assert validation == run.history[-1]["eval/return"] != final
    assert run.record["validation"].keys() == run.record["eval"].keys()
    assert cli("resume", run.dir).returncode == 0
    assert json.loads((run.dir / "run.json").read_text())["validation"] == run.record["validation"]


def test_stop_at_finishes_the_run_until_it_is_raised(train, cli):
    run = train(*DRIFT, *EVALUATED, "eval.metric=eval/info/level", callbacks(LEVELS), "trainer.stop_at=4")
    assert (run.status, run.record["steps"]) == ("finished", 64)
    for overrides, steps in (([], 64), (["trainer.stop_at=6"], 128)):
        assert cli("resume", run.dir, *overrides).returncode == 0
        assert json.loads((run.dir / "run.json").read_text())["steps"] == steps


def test_kept_checkpoints_are_taken_by_name_or_path(train, cli):
    constant = [*DRIFT, "optim.schedule=constant"]
    run = train(*constant, "trainer.keep_every=50")
    assert sorted(file.name for file in run.dir.glob("checkpoints/step_*")) == ["step_128.ckpt", "step_64.ckpt"]
    file, kept = run.dir / "checkpoints/step_64.ckpt", weights(run.dir, "step_64")
    assert same(kept, weights(train(*constant, "total_steps=64").dir))
    for name in ("step_64", "step_64.ckpt", "checkpoints/step_64.ckpt", file):
        assert json.loads(cli("eval", run.dir, "--checkpoint", name, "--json").stdout)["steps"] == 64
    assert "has kept step_64, step_128" in cli("eval", run.dir, "--checkpoint", "step_50").stderr
    for policy in (rlrun.load_policy(file), rlrun.load_policy(run.dir, checkpoint=file)):
        assert policy.act([0.0, 0.0, 0.0]) in (0, 1)
    started = toys.parameters(train(*DRIFT, f"init_from={file}", "optim.lr=1e-12"))
    assert all(torch.allclose(value, kept[key], atol=1e-8) for key, value in started.items())


@pytest.mark.parametrize("env", [DRIFT, PAIR], ids=["gymnasium", "pettingzoo"])
def test_an_envs_own_state_resumes_bit_for_bit(train, cli, env):
    settings = [*env, *EVALUATED, "algo.rollout_steps=15", "eval.deterministic=false", "env.log_info={time:sum}"]
    whole = train(*settings, callbacks(interrupt(-1)))
    stopped = train(*settings, callbacks(interrupt(60)))
    assert stopped.status == "interrupted"
    assert cli("resume", stopped.dir).returncode == 0
    assert same(weights(whole.dir), weights(stopped.dir))
    assert rows(whole.dir) == rows(stopped.dir)
    states = [checkpoints.load(run.dir / "checkpoints/last.ckpt")["ranks"][0]["evaluate"] for run in (whole, stopped)]
    assert states[0] == states[1]


def test_explain_repeats_a_fault_that_hangs_on_the_envs_state(train, cli):
    run = train(*DRIFT, "env.kwargs.nan_in_episode=8", "algo.rollout_steps=64")
    assert run.record["fault"]["episode"] == 8
    assert "the same fault" in cli("explain", run.dir).stdout


def test_the_curriculum_changes_training_and_resumes_bit_for_bit(train, cli):
    settings = [*SMALL, *EVALUATED, "eval.episodes=1", "eval.final_episodes=1"]
    tighten = f"{{id:{ROOT}/examples/curriculum.py:Tighten,kwargs:{{mastered:1,factor:0.7}}}}"
    whole = train(*settings, callbacks(tighten))
    assert not same(weights(whole.dir), weights(train(*settings).dir))
    angles = [row["curriculum/angle"] for row in whole.history if "curriculum/angle" in row]
    assert angles[:3] == pytest.approx([0.20944 * 0.7**n for n in (1, 2, 3)], rel=1e-4)
    for driver in ([], IN_A_WORKER):
        stopped = train(*settings, callbacks(tighten, interrupt(64)), *driver)
        assert stopped.status == "interrupted"
        assert "fresh episodes" not in "".join(cli("resume", stopped.dir).stdout)
        assert same(weights(whole.dir), weights(stopped.dir))
        assert rows(whole.dir) == rows(stopped.dir)
