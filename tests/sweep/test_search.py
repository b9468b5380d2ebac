import math
import os
import signal
from unittest import mock

import numpy as np
import pytest
from omegaconf import OmegaConf

from rlrun.errors import UsageError
from rlrun.runs.eval_metric import EvalMetric
from rlrun.sweep import report
from rlrun.sweep.record import Job, Sweep
from rlrun.sweep.trials import TrialResult, choose

optuna = pytest.importorskip("optuna", reason='needs pip install ".[optuna]"')

SEARCH = ("hydra/sweeper=optuna", "optim.lr=tag(log,interval(1e-6,10))")


def rates(bench):
    return [job["params"]["optim.lr"] for job in bench.jobs()]


def test_a_search_survives_faults_and_closes_in_on_the_optimum(bench, capsys):
    """The stand-in's return peaks at a rate of 1e-3, and it faults above 0.1."""
    assert bench.run(*SEARCH, "hydra.sweeper.n_trials=30", "hydra.sweeper.n_jobs=1") == 1
    assert [status == "failed" for status in bench.statuses()] == [rate > 0.1 for rate in rates(bench)]
    distances = [abs(math.log10(rate) + 3) for rate in rates(bench)]
    assert len(distances) == 30
    assert min(distances) < 0.2
    assert sum(distances[-10:]) / 10 < 1.2  # random draws average 1.79
    best = rates(bench)[distances.index(min(distances))]
    text = capsys.readouterr().out
    assert f"Best overrides: optim.lr={best}\n" in text
    # The stand-in's 20 episodes have a deviation of 0.01, and the table's t for 19 degrees is 2.093.
    assert f"(95% interval {-min(distances) - 2.093024 * 0.01 / 19**0.5:.4g} to " in text
    assert OmegaConf.load(bench.folder / "optimization_results.yaml").best_params == {"optim.lr": best}


def test_every_kind_of_sweep_can_be_searched(bench):
    space = ["optim=adamw,lion", "algo.epochs=range(2,9,2)", "algo.gamma=interval(0,1)"]
    more = ["model.hidden_sizes=[8],[8,8]", "+hydra.sweeper.params.env.num_envs='int(interval(1,4))'"]
    sweeper = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=4"]
    assert bench.run(*space, *more, *sweeper) == 0
    for settings in (start["settings"] for start in bench.notes()):
        assert settings["algo.epochs"] in "2468"
        assert settings["env.num_envs"] in "1234"
        assert settings["model.hidden_sizes"] in ("[8]", "[8,8]")


def test_an_interrupted_search_continues_without_repeating_itself(bench):
    options = ["hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=1", "env.kwargs.do=wait_once"]
    sweep = bench.spawn("hydra/sweeper=optuna", "optim.lr=interval(1e-4,1e-2)", *options)
    bench.wait_until(bench.notes)
    os.killpg(sweep.pid, signal.SIGINT)
    assert (sweep.wait(), bench.statuses()) == (130, ["interrupted"])
    assert bench.resume("hydra.sweeper.n_trials=1") == 0
    assert [start["resumed"] for start in bench.notes()] == [False, True]
    assert bench.resume("hydra.sweeper.n_trials=3") == 0
    assert len(set(rates(bench))) == 3


def test_trials_are_copied_to_a_storage_once(bench):
    storage = f"sqlite:///{bench.root}/study.db"
    bench.run(*SEARCH, "hydra.sweeper.n_trials=2", f"hydra.sweeper.storage={storage}", "hydra.sweeper.study_name=a")
    bench.resume("hydra.sweeper.n_trials=3")
    trials = optuna.load_study(study_name="a", storage=storage).trials
    assert sorted(trial.params["optim.lr"] for trial in trials) == sorted(rates(bench))


def test_a_search_in_which_everything_fails_gives_up_and_names_no_best(bench, capsys):
    limits = ["hydra.sweeper.max_failure_rate=0.1", "hydra.sweeper.n_jobs=1"]
    assert bench.run(*SEARCH, "env.kwargs.do=fault", *limits) == 1
    assert bench.statuses() == ["failed"] * 3
    assert "Best" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "needs keys to tune"),
        (["algo.gamma=interval(0.9,1.5)"], "between 0 and 1"),
        (["optim.lr=tag(log,interval(0,1))"], "Cannot search"),
        (["optim=adamw,loin"], "Did you mean lion"),
        (["optim=adamw,lion", "hydra.sweeper.n_trials=0"], "at least 1"),
        (["optim=adamw,lion", "hydra.sweeper.direction=up"], "maximize or minimize"),
        (["optim=adamw,lion", "hydra.sweeper.n_trails=5"], "n_trails"),
    ],
)
def test_a_bad_search_is_refused_before_anything_starts(bench, overrides, message):
    with pytest.raises(UsageError, match=message):
        bench.run("hydra/sweeper=optuna", *overrides)
    assert not bench.folder.exists()


def test_a_portfolio_search_never_ranks_on_the_test_period(bench):
    """The stand-in's test return peaks at a rate of 1e-3, and its validation return is the rate."""
    space = ["env=portfolio", "optim.lr=interval(1e-3,1e-2)"]
    assert bench.run("hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", *space) == 0
    result = OmegaConf.load(bench.folder / "optimization_results.yaml")
    assert result.validation_score == result.best_params["optim.lr"] == max(rates(bench))
    assert result.best_value == -abs(math.log10(max(rates(bench))) + 3) and len(result.ties) == 2


def test_a_search_without_evaluations_still_validates_each_trial_once(bench, capsys):
    assert bench.run(*SEARCH, "optim.lr=1e-3,1e-4", "hydra.sweeper.n_trials=1", "eval.episodes=0") == 0
    assert bench.notes()[0]["settings"]["eval.episodes"] == "null"
    assert f"Best overrides: optim.lr={rates(bench)[0]} eval.episodes=0\n" in capsys.readouterr().out


def test_a_sampler_with_a_state_of_its_own_repeats_no_point(bench):
    sampler = ["hydra.sweeper.sampler._target_=optuna.samplers.QMCSampler"]
    assert bench.run("hydra/sweeper=optuna", *sampler, "optim.lr=interval(1e-4,1e-2)", "hydra.sweeper.n_trials=5") == 0
    assert bench.resume("hydra.sweeper.n_trials=8") == 0
    assert len(set(rates(bench))) == 8


def test_on_noise_the_reported_score_is_unbiased_and_the_trials_tie():
    def evaluation():
        returns = rng.normal(size=20)
        return {"mean_return": returns.mean(), "std_return": returns.std(), "episodes": 20}

    rng = np.random.default_rng(0)
    chosen = [
        choose([TrialResult(job, EvalMetric(), evaluation(), evaluation()) for job in range(8)]) for _ in range(200)
    ]
    assert np.mean([best.trial.value for best in chosen]) == pytest.approx(1.42 / 20**0.5, abs=0.04)  # the best of 8
    assert np.mean([best.trial.score for best in chosen]) == pytest.approx(0, abs=0.05)
    assert np.mean([not best.ties for best in chosen]) <= 0.05


@pytest.mark.parametrize("mark", ["training_episodes", "validation_episodes"])
def test_final_episodes_that_repeat_others_are_not_called_independent(tmp_path, mark):
    final = {"mean_return": 1.0, "std_return": 0.0, "episodes": 20, mark: 20}
    job = Job(0, "0", ["optim.lr=1"], "", "", 1)
    sweep = mock.Mock(Sweep, jobs=[], folder=tmp_path, secrets=mock.Mock(scrub=str))
    text = "\n".join(
        report.summary(sweep, choose([TrialResult(job, EvalMetric(), {"mean_return": 1.0}, final)]), False)
    )
    assert "chose nothing" not in text and "eval.env.kwargs" in text


@pytest.mark.parametrize(("mode", "pick"), [("max", max), ("min", min)])
def test_a_search_ranks_by_the_eval_metric(bench, capsys, mode, pick):
    """The stand-in's return peaks at a rate of 1e-3, and any other metric is the rate."""
    space = ["eval.metric=eval/info/cost", f"eval.mode={mode}", "optim.lr=interval(1e-4,1e-2)"]
    assert bench.run("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", *space) == 0
    assert len(set(rates(bench))) > 1
    assert OmegaConf.load(bench.folder / "optimization_results.yaml").best_value == pick(rates(bench))
    assert "an evaluation info/cost of" in capsys.readouterr().out


def test_a_trial_that_is_invalid_only_in_combination_never_starts(bench):
    space = ["optim.lr=interval(1e-3,1e-2)", "hydra.sweep.subdir=same"]
    assert bench.run("hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", *space) == 1
    assert bench.statuses() == ["finished", "failed", "failed"]
    assert "the same folder" in bench.jobs()[1]["cause"] and len(bench.notes()) == 1
