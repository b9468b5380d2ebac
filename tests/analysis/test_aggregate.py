"""`compare --aggregate`."""

import json
from dataclasses import replace

import numpy as np
import pytest

from rlrun.analysis import aggregate as over_envs
from rlrun.analysis.comparison import rank
from rlrun.analysis.groups import Comparison
from rlrun.analysis.results import FINAL_RETURN, read_results
from tests.analysis.fake_runs import write_group, write_run

# Normalised scores, [seeds, envs].
SCORES = {
    "adamw": np.array(
        [
            [0.91, 0.85, 1, 0.4, 0.77, 0.88, 0.69],
            [0.62, 0.71, 0.35, 0.66, 1, 0.58, 0.2],
            [1, 0.55, 0.8, 0.8, 0.93, 0.72, 0.64],
        ]
    ).T,
    "lion": np.array(
        [
            [0.52, 0.85, 0.33, 0.6, 0.15, 0.71, 0.45],
            [0.62, 0.3, 0.44, 0.05, 0.81, 0.39, 0.5],
            [0.1, 0.55, 0.47, 0.8, 0.26, 0.38, 0.59],
        ]
    ).T,
}
# What rliable 1.2.0 computes from SCORES after np.random.seed(0), each as (figure, low, high):
#   get_interval_estimates(SCORES, [aggregate_iqm, aggregate_optimality_gap], reps=10000)
#   get_interval_estimates({"": (adamw, lion)}, probability_of_improvement, reps=2000)
#   create_performance_profile(SCORES, [0.25, 0.5, 0.75], reps=5000)
# It is no test dependency, because the arch that it requires fails to import with pandas 3. It ran on arch 9.0.0,
# without the `random_state=None` that it passes and that release no longer takes.
IQM = {"adamw": (0.74, 0.6536, 0.8291), "lion": (0.47454545, 0.3691, 0.5764)}
GAP = {"adamw": (0.28285714, 0.2014, 0.3662), "lion": (0.53, 0.4376, 0.6229)}
IMPROVEMENT = (0.79251701, 0.6429, 0.9218)
PROFILE = {
    "adamw": [(0.95238095, 0.8571, 1), (0.85714286, 0.7143, 1), (0.47619048, 0.2857, 0.6667)],
    "lion": [(0.85714286, 0.7143, 1), (0.42857143, 0.2381, 0.6190), (0.14285714, 0, 0.2857)],
}
ENVS = {"A-v0": (0, 512), "B-v0": (-1024, 1024), "C-v0": (2, 0.25)}  # the untrained score, and what training adds


@pytest.fixture
def compare(cli, tmp_path):
    return lambda *flags: json.loads(cli("compare", tmp_path, "--aggregate", "--json", *flags).stdout)


def write_scores(root, scores, **settings):
    """Each curve rises in a straight line from its env's untrained score to the run's result."""
    for optim, table in scores.items():
        for (seed, column), score in np.ndenumerate(np.asarray(table)):
            env, (start, gain) = list(ENVS.items())[column]
            value = float(start + gain * score)
            rows = [{"step": 0, "train/return": start}, {"step": 1000, "train/return": value}]
            keys = {"env.id": env, "algo.gamma": 0.9 + column / 100, **settings}
            write_run(root / optim / env / str(seed), value, seed, optim, keys, rows=rows)


def agrees(figure, low, high, expected, noise=0.012):
    return figure == pytest.approx(expected[0], abs=1e-7) and (low, high) == pytest.approx(expected[1:], abs=noise)


def test_the_figures_are_rliables(tmp_path, compare):
    write_scores(tmp_path, SCORES)
    result = compare()
    assert [(own["zero"], own["one"] - own["zero"]) for own in result["normalisation"]] == list(ENVS.values())
    assert [method["label"] for method in result["aggregate"]] == ["optim=adamw", "optim=lion"]
    for optim, method in zip(SCORES, result["aggregate"], strict=True):
        assert np.allclose(list(method["scores"].values()), SCORES[optim].T)
        assert agrees(method["iqm"], method["ci_low"], method["ci_high"], IQM[optim])
        assert agrees(*(method[f"optimality_gap{end}"] for end in ("", "_ci_low", "_ci_high")), GAP[optim])
        for index, expected in zip((25, 50, 75), PROFILE[optim], strict=True):
            assert agrees(*(method["profile"][key][index] for key in ("y", "ci_low", "ci_high")), expected, 1.1 / 21)
        curve = method["efficiency"]
        assert curve["y"] == pytest.approx(np.array(curve["x"]) / 1000 * IQM[optim][0], abs=1e-7)
    (pair,) = result["improvements"]
    assert agrees(pair["probability"], pair["ci_low"], pair["ci_high"], IMPROVEMENT, 0.02)
    assert (pair["a"], pair["verdict"]) == ("optim=adamw", "higher")
    assert any("0 is the untrained score" in note and "env.id=B-v0 -1024 to 0" in note for note in result["notes"])


def test_envs_weigh_alike_however_many_seeds_they_have():
    sample = over_envs.Bootstrap([np.zeros(2), np.ones(10)], np.random.default_rng(0))
    assert (sample.iqm()[0], sample.optimality_gap()[0]) == pytest.approx((0.5, 0.5))


def test_where_lower_is_better_the_lowest_scores_best(tmp_path, compare):
    for optim, values in {"adamw": [-9, -10, -8], "lion": [-1, -2, -3]}.items():
        write_group(tmp_path / optim, values, optim=optim, keys={"eval.mode": "min"})
    scores = [(method["label"], method["iqm"]) for method in compare()["aggregate"]]
    assert scores == [("optim=adamw", pytest.approx(0.9)), ("optim=lion", pytest.approx(0.2))]


def test_an_env_that_nobody_learns_is_named(tmp_path, compare):
    write_scores(tmp_path, {"adamw": [[1]] * 3, "lion": [[0.5]] * 3})
    for seed, (start, end) in enumerate([(3, 1), (-2, 0), (0, 2)]):
        rows = [{"step": 0, "train/return": start}, {"step": 1000, "train/return": end}]
        for optim in SCORES:
            write_run(tmp_path / "noise" / optim / str(seed), end, seed, optim, {"env.id": "Noise-v0"}, rows=rows)
    (note,) = [note for note in compare()["notes"] if "ends better than it starts" in note]
    assert "Noise-v0" in note and "A-v0" not in note


def test_the_untrained_score_of_an_info_key_is_that_of_the_first_training_episodes(tmp_path, compare):
    rows = [{"step": step, "train/info/cost": 4000 / step, "eval/info/cost": 1} for step in (500, 1000)]
    keys = {"eval.metric": "eval/info/cost", "eval.mode": "min"}
    write_group(tmp_path, [0, 0], keys=keys, rows=rows, eval={"mean_return": 0, "info": {"cost": 1}})
    (scale,) = compare()["normalisation"]
    assert (scale["zero"], scale["one"]) == (8, 1)


def test_the_trials_of_a_study_do_not_join_its_final_runs(tmp_path, compare):
    write_group(tmp_path / "runs", [1, 2], keys={"logger.labels.phase": "final"})
    for seed, gamma in enumerate([0.99, 0.5], 1_000_000):
        write_run(tmp_path / "tuning" / str(seed), 9, seed, keys={"logger.labels.phase": "tuning", "algo.gamma": gamma})
    assert [group["values"] for group in compare()["groups"]] == [[1, 2]]


def test_a_final_evaluation_alone_makes_no_sample_efficiency_curve(tmp_path, compare):
    write_group(tmp_path, [1, 2, 3], rows=[{"step": 1000, "train/return": 2}])
    assert compare()["aggregate"][0]["efficiency"] is None


@pytest.mark.parametrize(("seeds", "reason"), [(1, None), (2, "too few seeds; run 3 or more of each")])
def test_more_envs_do_not_make_up_for_too_few_seeds(tmp_path, compare, seeds, reason):
    write_scores(tmp_path, {"adamw": [[1, 1, 1], [0.9, 0.9, 0.9]][:seeds], "lion": [[0.1] * 3, [0.2] * 3][:seeds]})
    result = compare()
    assert [(pair["verdict"], pair["reason"]) for pair in result["improvements"]] == [("cannot tell", reason)][
        : seeds - 1
    ]
    assert (result["aggregate"][0]["ci_low"] is None) == (seeds == 1)


@pytest.mark.parametrize("failed", [{"A-v0": range(7), "B-v0": range(0)}, {"A-v0": range(4), "B-v0": range(3)}])
def test_no_verdict_stands_that_missing_runs_could_overturn(tmp_path, compare, failed):
    write_scores(tmp_path, SCORES)
    for env, seeds in failed.items():
        for file in (tmp_path / "adamw" / env / str(seed) / "run.json" for seed in seeds):
            file.write_text(file.read_text().replace("finished", "failed"))
    result = compare()
    (pair,) = result["improvements"]
    assert (pair["verdict"], pair["reason"]) == ("cannot tell", "allowing for 7 missing runs")
    assert any("A-v0 is left out" in note for note in result["notes"]) == (len(failed["A-v0"]) == 7)


def test_equal_methods_are_rarely_called_different(tmp_path, monkeypatch):
    monkeypatch.setattr(over_envs, "RESAMPLES", 2)
    write_scores(tmp_path, {"adamw": [[1, 1, 1]], "lion": [[1, 1, 1]]})
    runs = read_results([path.parent for path in tmp_path.rglob("run.json")]).results.values()
    rng = np.random.default_rng(0)
    claims = 0
    for _ in range(200):
        values = rng.normal(100, 30, (6, 5)) + 350 * (rng.random((6, 5)) < 0.5)  # half of the seeds fail
        samples = [
            [replace(run, seed=seed, value=value, curve=None, start=None) for seed, value in enumerate(own)]
            for run, own in zip(runs, values, strict=True)
        ]
        claims += over_envs.aggregate(Comparison(FINAL_RETURN, rank(samples, {}), [], [])).improvements[0].differs
    assert claims <= 0.07 * 200


def test_a_method_is_the_same_on_each_env_whatever_values_it_has_there(tmp_path, compare):
    for env, rate in {"A-v0": 0.1, "B-v0": 0.2}.items():
        for name, typed in {"default": "", "typed": "optim.lr=0.5"}.items():
            keys = {"env.id": env, "optim.lr": 0.5 if typed else rate}
            write_group(tmp_path / env / name, [1, 2], keys=keys, command=f"rlrun env.id={env} {typed}")
    assert {method["label"]: method["n"] for method in compare()["aggregate"]} == {"defaults": 4, "optim.lr=0.5": 4}


def test_with_by_a_seed_has_one_score_on_each_env(tmp_path, compare):
    for entropy in (0, 1):
        write_scores(tmp_path / str(entropy), SCORES, **{"algo.entropy_coef": entropy})
    best = compare("--by", "optim")["aggregate"][0]
    assert agrees(best["iqm"], best["ci_low"], best["ci_high"], IQM["adamw"])


def test_methods_that_share_no_env_are_refused(tmp_path, cli):
    for env, optims in {"A-v0": ["adamw", "lion"], "B-v0": ["adamw", "hybrid"]}.items():
        for optim in optims:
            write_run(tmp_path / env / optim, 1, optim=optim, keys={"env.id": env})
    done = cli("compare", tmp_path, "--aggregate")
    assert done.returncode == 2 and "all 3 methods" in done.stderr


@pytest.mark.parametrize(
    ("optim", "keys", "command", "words"),
    [
        (
            "lion",
            {},
            "env=cartpole_novel optim=lion",
            "a preset tunes the learning rate of optim=adamw, and not that of",
        ),
        (
            "adamw",
            {"algo.name": "reinforce"},
            "env=cartpole_novel algo=reinforce",
            "a preset (cartpole_novel/ppo) tunes algo=ppo",
        ),
        ("adamw", {"env.name": "gym", "algo.gamma": 0.99}, "env.id=CartPole-v1", "a preset (cartpole_novel/ppo) tunes"),
        ("adamw", {"algo.gamma": 0.5}, "env=cartpole_novel algo.gamma=0.5", None),
        ("lion", {}, "env=cartpole_novel optim=lion optim.lr=1e-4", None),
    ],
)
def test_a_preset_on_one_side_is_noted(tmp_path, compare, optim, keys, command, words):
    preset = {"env.name": "cartpole_novel", "algo.gamma": 0.98}
    write_run(tmp_path / "a", 2, keys=preset | {"optim.lr": 2e-3}, command="rlrun env=cartpole_novel")
    write_run(tmp_path / "b", 1, optim=optim, keys=preset | keys, command=f"rlrun {command}")
    notes = [note for note in compare()["notes"] if note.startswith("Unequal tuning")]
    assert [words in note for note in notes] == ([True] if words else [])
