import json
import math

import numpy as np
import pytest

from rlrun.analysis.stats import estimate
from rlrun.cli import tune as command
from rlrun.config.compose import compose
from rlrun.errors import UsageError
from rlrun.runs.code import CodeSource
from rlrun.sweep.record import Sources
from rlrun.sweep.surrogate import lost_below
from rlrun.sweep.tuner import Tuner
from rlrun.sweep.tuning import is_gain

pytest.importorskip("optuna", reason='needs pip install ".[optuna]"')
from rlrun.sweep.sampler import Axes

DERIVED = {"algo.gamma": 0.99, "algo.rollout_steps": 128, "algo.entropy_coef": 0.0}


def tuner(*overrides):
    return Tuner(overrides, Sources(), CodeSource())


def tune(capsys, *arguments):
    code = command.main([*arguments, "--out=s", "--json"])
    return code, json.loads(capsys.readouterr().out)


def simulated(ppo, seed, truth, runs):
    """The shipped space, sampler and test on scores with a noise of 0.25. Gives the winner, the gain and its causes."""
    rng = np.random.default_rng(seed)
    ppo.space.settings["sampler"]["seed"] = seed
    study = ppo.space.new_study()
    default = ppo.default_point()
    study.enqueue_trial(default)
    for _ in range(runs):
        trial = ppo.space.ask(study)
        trial.set_user_attr("derived", DERIVED)
        study.tell(trial, truth(trial.params) + rng.normal(0, 0.25))
    axes = Axes(ppo.space.distributions, DERIVED)
    results = [trial.params for trial in study.trials], [trial.value for trial in study.trials]
    best = study.trials[axes.fit(*results).recommend()].params
    arms = [estimate([dict(enumerate(truth(point) + rng.normal(0, 0.25, 8)))]) for point in (best, default)]
    if not is_gain(*arms, "max"):
        return best, False, {}
    shares = axes.fit(*results, explaining=True).contributions(*axes.places([default, best]))
    return best, True, dict(zip(best, shares, strict=True))


def test_where_no_setting_matters_a_gain_is_claimed_at_most_once_in_twenty():
    ppo = tuner()
    assert sum(simulated(ppo, seed, lambda _: 0.0, runs=9)[1] for seed in range(60)) <= 3


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_a_needed_discount_is_found_and_named(seed):
    def truth(point):
        rate_error = math.log10(float(point["optim.lr"]) / 5e-4)
        return (point["algo.gamma"] in ("0.999", "0.9999")) - 0.3 * rate_error**2

    best, gain, shares = simulated(tuner(), seed, truth, runs=32)
    assert gain
    assert float(best["algo.gamma"]) >= 0.999
    assert shares["algo.gamma"] > 0.5


def test_a_slow_starter_that_ended_well_lowers_the_bar():
    scores = [1, 2, 3, 4, 5, 6, 7, 8]
    assert lost_below(scores[:7], scores[:7]) is None
    assert lost_below(scores, scores) == 5
    assert lost_below([*scores[:7], -3], scores) == -3


@pytest.mark.parametrize(("bar", "is_lost"), [(1000, True), (1, False)])
def test_a_run_that_misses_its_bar_ends_at_half_time(train, bar, is_lost):
    settings = ["total_steps=128", "eval.every=32", "env.num_envs=1", "algo.rollout_steps=16", "trainer.backend=torch"]
    run = train(*settings, "env.vectorization=sync", "eval.episodes=1", f"trainer.must_reach={bar}")
    assert (run.status, run.record["steps"]) == ("finished", 64 if is_lost else 128)


@pytest.mark.parametrize(
    "setting", ["algo=a2c", "algo=dqn", "env=pendulum algo=sac", "env=tsp algo=reinforce", "algo=nash_md", "optim=lion"]
)
def test_each_default_space_holds_the_defaults(setting):
    found = tuner(*setting.split())
    assert found.default_point().keys() >= {"optim.lr"}
    assert "seed" not in found.space.distributions


@pytest.mark.parametrize(("derived", "low", "high"), [(0.999, "0.999", "0.999"), (0.997, "0.995", "0.999")])
def test_the_first_trial_derives_its_settings_and_lies_where_they_do(derived, low, high):
    ppo = tuner()
    first = ppo.default_point()
    assert ppo.plan.compose(first).config == ppo.default.config and ppo.default.config.algo.gamma is None
    axes = Axes({"algo.gamma": ppo.space.distributions["algo.gamma"]}, {"algo.gamma": derived})
    below, own, above = axes.places([{"algo.gamma": low}, first, {"algo.gamma": high}])[:, 0]
    assert below == own == above if low == high else below < own < above


def test_a_given_key_is_fixed_and_a_users_algorithm_has_its_own_space(tmp_path):
    assert {"algo.gamma", "optim.lr"} & tuner("algo.gamma=0.9").space.distributions.keys() == {"optim.lr"}
    source = 'class Mine:\n    search_space = {"algo.kwargs.tau": [0.1, 0.2], "algo.gamma": "interval(0.9,1.0)"}\n'
    (tmp_path / "mine.py").write_text(source)
    mine = tuner("algo=custom", f"algo.id={tmp_path}/mine.py:Mine")
    assert list(mine.space.distributions) == ["algo.kwargs.tau", "algo.gamma"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("seed=0,1", "never searches over seed"), ("env=cartpole,acrobot", "rlrun study"), ("--runs=1", "between 2")],
)
def test_a_bad_search_is_refused_before_it_has_a_folder(bench, line, message):
    with pytest.raises(UsageError, match=message):
        command.main([line, "--out=s"])
    assert not bench.folder.exists()


def test_a_gain_is_confirmed_on_new_seeds_and_a_second_call_runs_nothing(bench, capsys):
    """The stand-in's return peaks at a rate of 1e-3, and it faults above 0.1."""
    arguments = ["env.kwargs.default_rate=1e-5", "optim.lr=1e-5,1e-3,1", "total_steps=500", "--runs=10"]
    code, result = tune(capsys, *arguments)
    assert (code, result["best"], result["gain"]) == (0, ["optim.lr=0.001"], True)
    assert result["confirmed"]["mean"] == 0
    seeds = [int(start["settings"]["seed"]) for start in bench.notes()]
    assert len(set(seeds[:10])) == 10
    assert set(seeds[10:]) == set(result["confirmed"]["seeds"]) == set(result["default"]["seeds"])
    assert not set(seeds[:10]) & set(seeds[10:])
    best = compose([], primary=bench.folder / "best.yaml").config
    assert (best.optim.lr, best.total_steps) == (0.001, 500)
    assert tune(capsys, *arguments) == (0, result | {"ran": 0})
    assert bench.resume("hydra.sweeper.n_trials=11") == 0
    assert len(bench.notes()) == 21


def test_without_a_gain_the_answer_is_the_defaults(bench, capsys):
    code, result = tune(capsys, "algo.gamma=interval(0.5,0.9)", "env.kwargs.api_key=hunter2-hunter2", "--runs=2")
    assert (code, result["verdict"], result["best"]) == (0, "The defaults are as good.", [])
    assert "gamma" not in (bench.folder / "best.yaml").read_text()
    files = [file for file in bench.folder.rglob("*") if file.is_file() and file.name != "run.json"]  # the stand-in's
    assert [file for file in files if "hunter2" in file.read_text()] == []


def test_a_search_in_which_nothing_works_gives_up(bench, capsys):
    code, result = tune(capsys, "env.kwargs.do=fault", "optim.lr=interval(1e-4,1e-2)")
    assert (code, result["best"]) == (1, None)
    assert len(bench.notes()) < 16
