"""`compare --by KEY`."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats as peer

from tests.analysis.fake_runs import write_group

# Every run of the higher rate beats every run of the lower, though no two cells differ by Welch's test.
GRID = {
    (1e-3, 0.9): [500, 210, 340],
    (1e-3, 0.99): [180, 460, 290],
    (1e-4, 0.9): [60, 170, 110],
    (1e-4, 0.99): [150, 40, 95],
}
SEED_MEANS_P = peer.ttest_ind([340, 335, 315], [105, 105, 102.5], equal_var=False).pvalue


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
    assert pair["p"] == pytest.approx(SEED_MEANS_P)
    assert pair["blocks"] == pytest.approx({"algo.gamma=0.9": 710 / 3, "algo.gamma=0.99": 215})
    assert [(group["n"], group["settings"]) for group in result["groups"]] == [
        (6, {"optim.lr": "0.001"}),
        (6, {"optim.lr": "0.0001"}),
    ]
    assert verdicts(compare("--by", "algo.gamma")) == [("algo.gamma=0.9", "algo.gamma=0.99", "cannot tell")]
    assert "by 225.8 (p = 0.001). It leads in 2 of 2 blocks." in cli("compare", tmp_path, "--by", "optim.lr").stdout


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
        values = [100 * (optim == "lion") + 10 * number + seed for seed in range(4)]
        write_group(tmp_path / str(number), values, optim=optim, keys={"env.id": env, "env.kwargs.level": level})
    result = compare("--by", "optim")
    assert verdicts(result) == [(f"env.id={e}-v0 optim=lion", f"env.id={e}-v0 optim=adamw", "higher") for e in "AB"]
    assert list(result["comparisons"][0]["blocks"]) == ["env.kwargs.level=1", "env.kwargs.level=2"]
    assert any("change with optim" in note and "optim.lr" in note for note in result["notes"])
    assert [group["n"] for group in compare("--by", "env.kwargs.level")["groups"]] == [8] * 4


def test_a_setting_from_a_config_file_is_a_block_too(tmp_path, compare):
    for (rate, gamma), values in GRID.items():
        keys = {"optim.lr": rate, "algo.gamma": gamma}
        write_group(tmp_path / f"{rate}-{gamma}", values, keys=keys, command="rlrun --config mine.yaml")
    assert compare("--by", "optim.lr")["comparisons"][0]["p"] == pytest.approx(SEED_MEANS_P)


def test_blocks_that_lack_a_value_are_left_out(grid, tmp_path, compare):
    write_group(tmp_path / "alone", [9000, 9001], keys={"optim.lr": 1e-4, "algo.gamma": 0.5})
    result = compare("--by", "optim.lr")
    assert result["comparisons"][0]["p"] == pytest.approx(SEED_MEANS_P)
    assert [item["reason"] for item in result["excluded"]] == [
        "its other settings have no result for optim.lr=0.001"
    ] * 2


def test_blocks_weigh_alike_however_many_seeds_are_left(tmp_path, compare):
    cells = {(1, 0.9): [10], (1, 0.99): [100, 102, 104], (2, 0.9): [11, 12, 13], (2, 0.99): [105]}
    for (rate, gamma), values in cells.items():
        write_group(tmp_path / f"{rate}-{gamma}", values, keys={"optim.lr": rate, "algo.gamma": gamma})
    result = compare("--by", "optim.lr")
    assert [(group["label"], group["mean"]) for group in result["groups"]] == [("optim.lr=2", 58.5), ("optim.lr=1", 56)]
    assert any("cannot tell (too few seeds" in note for note in result["notes"])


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


def test_evaluating_the_same_runs_again_adds_no_evidence(tmp_path, compare):
    trained = {1e-3: np.array([120, 150, 180]), 1e-4: np.array([70, 100, 130])}
    for (rate, values), episodes in itertools.product(trained.items(), (20, 40, 60, 80)):
        again = (values + episodes / 100).tolist()
        write_group(tmp_path / f"{rate}-{episodes}", again, keys={"optim.lr": rate, "eval.final_episodes": episodes})
    (pair,) = compare("--by", "optim.lr")["comparisons"]
    assert pair["verdict"] == "cannot tell"
    assert pair["p"] == pytest.approx(peer.ttest_ind(*trained.values(), equal_var=False).pvalue)


def test_a_block_in_which_every_run_of_one_value_failed_counts_against_that_value(tmp_path, compare):
    cells = {(1, 0.9): [10, 11, 12, 13], (1, 0.99): [20, 21, 22, 23], (2, 0.9): [15, 16, 17, 18]}
    for (rate, gamma), values in cells.items():
        write_group(tmp_path / f"{rate}-{gamma}", values, keys={"optim.lr": rate, "algo.gamma": gamma})
    assert verdicts(compare("--by", "optim.lr")) == [("optim.lr=2", "optim.lr=1", "higher")]
    write_group(tmp_path / "diverged", [0] * 4, keys={"optim.lr": 2, "algo.gamma": 0.99}, status="failed")
    result = compare("--by", "optim.lr")
    assert verdicts(result) == [("optim.lr=2", "optim.lr=1", "cannot tell")]
    assert result["comparisons"][0]["reason"] == "allowing for 4 missing runs"


def test_a_job_that_failed_before_it_made_a_folder_is_a_missing_run(tmp_path, compare):
    write_group(tmp_path / "1", [10, 11, 12, 11, 10], keys={"optim.lr": 1})
    write_group(tmp_path / "2", [20, 21, 22], keys={"optim.lr": 2})
    assert verdicts(compare()) == [("optim.lr=2", "optim.lr=1", "higher")]
    cells = itertools.product((1, 2), range(5))
    jobs = [{"dir": f"{rate}/{seed}", "overrides": [f"optim.lr={rate}", f"seed={seed}"]} for rate, seed in cells]
    (tmp_path / "sweep.json").write_text(json.dumps({"jobs": jobs}))
    result = compare()
    assert verdicts(result) == [("optim.lr=2", "optim.lr=1", "cannot tell")]
    assert [group["missing"] for group in result["groups"]] == [2, 0]


def test_a_run_that_was_evaluated_on_its_training_episodes_gets_a_note(tmp_path, compare):
    write_group(tmp_path, [1], eval={"mean_return": 1, "episodes": 20, "training_episodes": 20})
    assert any("repeats episodes of its training" in note for note in compare()["notes"])


@pytest.mark.parametrize("typed", ["", "model=mine model.id=nets:Mine"])
def test_an_algorithm_may_bring_its_own_model(tmp_path, compare, typed):
    own = {"model.name": "mine", "model.kind": "custom", "model.id": "nets:Mine"}
    for algo, optim in itertools.product(["ppo", "mine"], ["adamw", "lion"]):
        values = [100 * (algo == "mine") + seed for seed in range(4)]
        keys = {"algo.name": algo} | (own if algo == "mine" else {})
        command = f"rlrun algo={algo} optim={optim} {typed if algo == 'mine' else ''}"
        write_group(tmp_path / algo / optim, values, optim=optim, keys=keys, command=command)
    result = compare("--by", "algo")
    assert verdicts(result) == [("algo=mine", "algo=ppo", "higher")]
    assert sorted(result["comparisons"][0]["blocks"]) == ["optim=adamw", "optim=lion"]
    assert any("change with algo" in note and "model.id" in note for note in result["notes"])


def test_a_model_that_is_swept_with_each_algorithm_is_a_block(tmp_path, compare):
    for algo, width in itertools.product(["ppo", "a2c"], [8, 16]):
        write_group(tmp_path / algo / str(width), [1, 2], keys={"algo.name": algo, "model.hidden_sizes": [width]})
    (pair,) = compare("--by", "algo")["comparisons"]
    assert list(pair["blocks"]) == ["model.hidden_sizes=[8]", "model.hidden_sizes=[16]"]


def test_an_option_from_a_config_file_is_a_block_too(tmp_path, compare):
    for algo, optim in itertools.product(["ppo", "a2c"], ["adamw", "lion"]):
        values = [100 * (algo == "ppo") + seed for seed in range(4)]
        write_group(tmp_path / algo / optim, values, optim=optim, keys={"algo.name": algo}, command="rlrun --config x")
    (pair,) = compare("--by", "algo")["comparisons"]
    assert pair["verdict"] == "higher" and len(pair["blocks"]) == 2
