"""`compare --by KEY`."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as peer

from rlrun.analysis.stats import across, permutation_p, welch_p
from tests.analysis.fake_runs import write_group

# Every run of the higher rate beats every run of the lower, though no two cells differ by Welch's test.
GRID = {
    (1e-3, 0.9): [500, 210, 340],
    (1e-3, 0.99): [180, 460, 290],
    (1e-4, 0.9): [60, 170, 110],
    (1e-4, 0.99): [150, 40, 95],
}
samples = st.lists(st.integers(-20, 20).map(float), min_size=2, max_size=5).filter(lambda values: len(set(values)) > 1)


def p_value(a, b):
    return welch_p([(a, b)])[0]


@pytest.fixture
def compare(cli, tmp_path):
    return lambda *flags: json.loads(cli("compare", tmp_path, "--json", *flags).stdout)


@pytest.fixture
def grid(tmp_path):
    for (rate, gamma), values in GRID.items():
        write_group(tmp_path / f"{rate}-{gamma}", values, keys={"optim.lr": rate, "algo.gamma": gamma})


def verdicts(result):
    return [(pair["a"], pair["b"], pair["verdict"]) for pair in result["comparisons"]]


def stack(size):
    return [{"id": "FrameStackObservation", "kwargs": {"stack_size": size}}]


def test_a_grid_gives_one_clear_verdict(grid, compare, cli, tmp_path):
    plain = compare()
    assert {pair["verdict"] for pair in plain["comparisons"]} == {"cannot tell"}
    assert "add --by algo.gamma or --by optim.lr" in plain["notes"][-1]
    result = compare("--by", "optim.lr")
    assert verdicts(result) == [("optim.lr=0.001", "optim.lr=0.0001", "higher")]
    (pair,) = result["comparisons"]
    assert pair["p"] == pytest.approx(2 / 20**2)
    assert pair["blocks"] == pytest.approx({"algo.gamma=0.9": 710 / 3, "algo.gamma=0.99": 215})
    assert [(group["n"], group["settings"]) for group in result["groups"]] == [
        (6, {"optim.lr": "0.001"}),
        (6, {"optim.lr": "0.0001"}),
    ]
    assert verdicts(compare("--by", "algo.gamma")) == [("algo.gamma=0.9", "algo.gamma=0.99", "cannot tell")]
    assert "by 225.8 (p = 0.005). It leads in 2 of 2 blocks." in cli("compare", tmp_path, "--by", "optim.lr").stdout


@pytest.mark.parametrize(
    ("key", "by", "one", "four"),
    [
        ("env.wrappers", "env.wrappers", [], stack(4)),
        ("env.wrappers", "env.wrappers.0.kwargs.stack_size", stack(1), stack(4)),
        ("env.kwargs.frames", "env.kwargs.frames", 1, 4),
        ("env.kwargs", "env.kwargs", {}, {"frames": 4}),
        ("env.id", "env.id", "Stack1-v0", "Stack4-v0"),
        ("env.id", "env", "Stack1-v0", "Stack4-v0"),
    ],
)
def test_it_may_name_a_key_of_the_env(tmp_path, compare, key, by, one, four):
    low, high = [40, 52, 46], [500, 430, 474]
    write_group(tmp_path / "1", low, keys={key: one})
    write_group(tmp_path / "4", high, keys={key: four})
    plain, result = compare(), compare("--by", by)
    assert plain["comparisons"] == [] and (f"--by {key}" in plain["notes"][-1]) == (key != "env.id")
    assert [group["mean"] for group in result["groups"]] == [468, 46] and "4" in result["groups"][0]["label"]
    assert result["comparisons"][0]["p"] == pytest.approx(peer.ttest_ind(high, low, equal_var=False).pvalue)


def test_an_option_brings_its_own_keys_and_each_env_keeps_its_table(tmp_path, compare):
    for number, (env, optim, level) in enumerate(itertools.product(["A-v0", "B-v0"], ["adamw", "lion"], [1, 2])):
        values = [100 * (optim == "lion") + 10 * number + seed for seed in range(3)]
        write_group(tmp_path / str(number), values, optim=optim, keys={"env.id": env, "env.kwargs.level": level})
    result = compare("--by", "optim")
    assert verdicts(result) == [(f"env.id={e}-v0 optim=lion", f"env.id={e}-v0 optim=adamw", "higher") for e in "AB"]
    assert list(result["comparisons"][0]["blocks"]) == ["env.kwargs.level=1", "env.kwargs.level=2"]
    assert any("change with optim" in note and "optim.lr" in note for note in result["notes"])
    assert [group["n"] for group in compare("--by", "env.kwargs.level")["groups"]] == [6] * 4


def test_a_setting_from_a_config_file_is_a_block_too(tmp_path, compare):
    for (rate, gamma), values in GRID.items():
        keys = {"optim.lr": rate, "algo.gamma": gamma}
        write_group(tmp_path / f"{rate}-{gamma}", values, keys=keys, command="rlrun --config mine.yaml")
    assert compare("--by", "optim.lr")["comparisons"][0]["p"] == pytest.approx(0.005)


def test_blocks_that_lack_a_value_or_repeat_another_are_left_out(grid, tmp_path, compare):
    write_group(tmp_path / "alone", [9000, 9001], keys={"optim.lr": 1e-4, "algo.gamma": 0.5})
    for rate in (1e-3, 1e-4):
        write_group(tmp_path / f"repeated-rate-{rate}", GRID[rate, 0.9], keys={"optim.lr": rate, "algo.gamma": 0.8})
    result = compare("--by", "optim.lr")
    assert result["comparisons"][0]["p"] == pytest.approx(0.005)
    assert [item["reason"] for item in result["excluded"]] == [
        *["its other settings have no result for optim.lr=0.001"] * 2,
        *["algo.gamma=0.8 repeats the results of algo.gamma=0.9, seed for seed"] * 6,
    ]


def test_blocks_weigh_alike_however_many_seeds_are_left(tmp_path, compare):
    cells = {(1, 0.9): [10], (1, 0.99): [100, 102, 104], (2, 0.9): [11, 12, 13], (2, 0.99): [105]}
    for (rate, gamma), values in cells.items():
        write_group(tmp_path / f"{rate}-{gamma}", values, keys={"optim.lr": rate, "algo.gamma": gamma})
    result = compare("--by", "optim.lr")
    assert [(group["label"], group["mean"]) for group in result["groups"]] == [("optim.lr=2", 58.5), ("optim.lr=1", 56)]
    assert any("cannot tell (too few seeds)" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("optim.lrr", "Did you mean optim.lr?"),
        ("seed", "Seeds are the samples"),
        ("model", "They differ in algo.gamma, optim.lr."),
        ("optim.lr", "also differ in algo.gamma"),
    ],
)
def test_a_key_that_cannot_be_compared_is_refused(tmp_path, cli, key, words):
    write_group(tmp_path / "a", [1, 2], keys={"optim.lr": 1, "algo.gamma": 0.9})
    write_group(tmp_path / "b", [3, 4], keys={"optim.lr": 2, "algo.gamma": 0.8})
    done = cli("compare", tmp_path, "--by", key)
    assert done.returncode == 2 and words in done.stderr


@settings(max_examples=25)
@given(samples, samples)
def test_in_one_block_the_permutation_test_is_scipys(a, b):
    theirs = peer.permutation_test((a, b), lambda x, y, axis: x.mean(axis) - y.mean(axis), n_resamples=np.inf)
    assert permutation_p([a], [b]) == pytest.approx(theirs.pvalue)


def test_in_several_blocks_it_agrees_with_counting_and_with_the_analysis_of_variance():
    a, b = [[3, 9], [20, 26, 21]], [[1, 4, 2], [22, 17]]

    def gaps(ours, theirs):
        orders = itertools.permutations(ours + theirs)
        return [np.mean(order[: len(ours)]) - np.mean(order[len(ours) :]) for order in orders]

    totals = np.add.outer(*map(gaps, a, b))
    assert permutation_p(a, b) == pytest.approx(2 * np.mean(totals >= totals[0, 0] - 1e-9))

    values = np.random.default_rng(1).normal([[0], [50], [-9]], 1, (2, 3, 12))  # [side, block, seed]
    within = values.var(axis=2, ddof=1).mean()
    expected = peer.f.sf((values[0].mean() - values[1].mean()) ** 2 * 18 / within, 1, 66)
    assert 0.01 < expected < 0.3
    assert permutation_p(*values.tolist()) == pytest.approx(expected, rel=0.2)
    assert p_value(*values.tolist()) == pytest.approx(expected, rel=0.1)


def test_a_hand_worked_mean_over_blocks():
    result = across([[1, 2, 3], [11, 12, 13]])  # the error is sqrt(2 / 3) / 2; the table's t for 4 degrees is 2.7764
    assert (result.n, result.mean, result.ci_high) == pytest.approx((6, 7, 7 + 1.1335), abs=1e-3)


@pytest.mark.parametrize(("test", "seeds"), [(permutation_p, 3), (p_value, 2)])
def test_equal_values_are_rarely_called_different(test, seeds):
    trials = np.random.default_rng(0).normal([[0], [100]], [[1], [3]], (1000, 2, 2, seeds))
    # The bound lies three standard errors above 5%.
    assert 0 < np.mean([test(*trial.tolist()) <= 0.05 for trial in trials]) < 0.07
