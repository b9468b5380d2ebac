import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from scipy import stats as peer

from rlrun.cli.compare import main
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from tests.analysis.fake_runs import write_group, write_run
from tests.runs.wandb_mock import MockServer

HIGH, ALSO_HIGH, LOW = [100, 104, 98, 101, 97], [99, 103, 95, 102, 96], [50, 55, 45, 52, 48]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compare(capsys):
    def run(*arguments):
        assert main([*map(str, arguments or ["."]), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def sweep(tmp_path):
    for optim, values in {"lion": LOW, "adamw": HIGH, "hybrid": ALSO_HIGH}.items():
        write_group(tmp_path / "sweep" / optim, values, optim=optim)
    return tmp_path / "sweep"


def sizes(result):
    return {group["label"]: group["n"] for group in result["groups"]}


def reasons(result):
    return {item["run"]: item["reason"] for item in result["excluded"]}


def test_groups_and_corrected_verdicts(sweep, compare):
    result = compare(sweep)
    assert list(sizes(result).items()) == [("optim=adamw", 5), ("optim=hybrid", 5), ("optim=lion", 5)]
    best = result["groups"][0]
    assert (best["mean"], best["iqm"], best["steps"], best["train_seconds"]) == pytest.approx((100, 299 / 3, 1000, 2))
    assert (best["ci_low"], best["ci_high"]) == pytest.approx((96.6, 103.4), abs=1e-3)
    assert best["area"] == pytest.approx(75) and best["settings"]["optim.lr"] == "0.0003"
    assert [pair["verdict"] for pair in result["comparisons"]] == ["cannot tell", "higher", "higher"]
    smallest = min(peer.ttest_ind(values, LOW, equal_var=False).pvalue for values in (HIGH, ALSO_HIGH))
    assert min(pair["p"] for pair in result["comparisons"]) == pytest.approx(3 * smallest)
    assert result["excluded"] == [] and not (sweep / "compare").exists()


def test_the_report_and_its_files(sweep, capsys, compare):
    write_run(sweep / "late", 0, seed=5, optim="lion", status="interrupted", steps=300)
    assert main([str(sweep)]) == 0
    text = capsys.readouterr().out
    assert "optim=adamw against optim=hybrid: cannot tell" in text and "corrected for 3 comparisons" in text
    assert "optim=adamw is higher than optim=lion, by 50.0" in text and "late: interrupted at step 300" in text
    out = sweep / "compare"
    with (out / "compare.csv").open() as file:
        assert [(row["label"], float(row["mean"])) for row in csv.DictReader(file)][-1] == ("optim=lion", 50)
    markdown = (out / "compare.md").read_text()
    assert "| optim=lion | 5 of 6 | 50.0 | [45.3, 54.7] |" in markdown and "interrupted" in markdown
    assert Image.open(out / "compare.png").getcolors(256) is None
    assert compare(sweep) == json.loads((out / "compare.json").read_text())


@pytest.mark.parametrize(("failing", "lost"), [("adamw", 2), ("lion", 3)])
def test_no_verdict_stands_that_the_missing_runs_could_overturn(tmp_path, compare, failing, lost):
    for optim, values in {"adamw": HIGH, "lion": [80, 85, 75, 82, 78]}.items():
        write_group(tmp_path / optim, values, optim=optim)
    assert compare()["comparisons"][0]["verdict"] == "higher"
    for seed in range(5, 5 + lost):
        write_run(tmp_path / f"failed{seed}", 0, seed, optim=failing, status="failed")
    write_run(tmp_path / "lion/5", 81, 9, optim="lion", rows=[{"step": 1000, "train/return": 140}])
    (pair,) = compare()["comparisons"]
    assert (pair["verdict"], pair["reason"]) == ("cannot tell", f"allowing for {lost} missing runs")


def test_too_few_seeds_are_called_too_few(tmp_path, compare):
    for optim, values in {"lion": LOW, "adamw": HIGH, "hybrid": ALSO_HIGH}.items():
        write_group(tmp_path / optim, values[:3], optim=optim)
    result = compare()
    assert {pair["reason"] for pair in result["comparisons"]} == {"too few seeds; run 4 or more of each"}
    assert all(group["too_few_seeds"] for group in result["groups"])
    assert any("3 seeds are too few" in note and "51% of the time" in note for note in result["notes"])
    assert compare("lion", "adamw")["comparisons"][0]["verdict"] == "higher"


def test_only_settings_that_bear_on_results_split_groups(tmp_path, compare):
    write_run(tmp_path / "a", 1, 0)
    write_run(tmp_path / "b", 2, 1, keys={"trainer.threads": 2, "logger.project": "x", "sweep.devices": 1})
    write_run(tmp_path / "c", 3, 2, keys={"env.name": "cartpole", "total_steps": 1000.0})
    write_run(tmp_path / "d", 4, 0, keys={"algo.gamma": 0.9})
    write_run(tmp_path / "e", 5, 0, optim="lion")
    write_run(tmp_path / "f", 6, 0, optim="hybrid", keys={"model.hidden_sizes": [8]})
    assert sizes(compare()) == {
        "optim=adamw algo.gamma=0.99": 3,
        "optim=adamw algo.gamma=0.9": 1,
        "optim=lion": 1,
        "optim=hybrid model.hidden_sizes=[8]": 1,
    }


def test_options_with_equal_values_stay_apart_under_their_own_names(tmp_path, compare):
    write_group(tmp_path / "a", HIGH)
    write_group(tmp_path / "b", LOW, keys={"optim.name": "mine"}, command="rlrun optim=mine")
    assert sizes(compare()) == {"optim=adamw": 5, "optim=mine": 5}


def test_a_key_tied_to_the_seed_counts_as_a_seed(tmp_path, compare):
    for seed in range(3):
        keys = {"env.kwargs.level": seed}
        write_run(tmp_path / str(seed), seed, seed, keys=keys, command="rlrun 'env.kwargs.level=${seed}'")
    assert list(sizes(compare()).values()) == [3]


def test_different_envs_are_never_ranked_against_each_other(tmp_path, compare):
    write_group(tmp_path / "a", HIGH)
    write_group(tmp_path / "b", ALSO_HIGH, keys={"env.num_envs": 2})
    write_group(tmp_path / "c", LOW, keys={"env.id": "Acrobot-v1"})
    write_group(tmp_path / "d", LOW, keys={"env.kwargs.sutton_barto_reward": True})
    result = compare()
    assert len({group["env"] for group in result["groups"]}) == 3 and len(sizes(result)) == 4
    (pair,) = result["comparisons"]
    assert "env.num_envs=8" in pair["a"] and "env.num_envs=2" in pair["b"]


def test_at_a_ceiling_the_area_tells_groups_apart(tmp_path, compare):
    for seed in range(5):
        write_run(tmp_path / f"slow{seed}", 500, seed, rise=800 + 10 * seed)
        write_run(tmp_path / f"fast{seed}", 500, seed, optim="lion", rise=200 + 10 * seed)
        write_run(tmp_path / f"long{seed}", 500, seed, keys={"total_steps": 9000}, steps=9000, rise=800 + seed)
    result = compare()
    assert "Every run ends at 500: a ceiling" in result["notes"][0]
    assert {pair["verdict"] for pair in result["comparisons"]} == {"cannot tell"}
    assert [pair["larger_area"] for pair in result["comparisons"]] == [None, None, "optim=lion"]
    assert compare(".", "--metric", "area")["groups"][1]["mean"] == pytest.approx(500 * (1 - 0.22 / 2))


def test_the_area_covers_the_whole_curve_whatever_steps_the_record_gives(tmp_path, compare):
    write_run(tmp_path / "a", 100, rise=1000, steps=10)
    assert compare()["groups"][0]["area"] == pytest.approx(50)


def test_nothing_is_dropped_or_pooled_silently(tmp_path, compare):
    write_group(tmp_path / "s", [1, 2, 3])
    fault = {"message": "NaN in obs[2]"}
    for seed, status in enumerate(["interrupted", "timed_out", "running", "failed", "odd"], 3):
        write_run(tmp_path / "s" / status, 99, seed, status=status, fault=fault)
    write_run(tmp_path / "s/newer", 99, 10, format=99)
    write_run(tmp_path / "s/nan", float("nan"), 11)
    write_run(tmp_path / "s/uneval", 99, 12, eval=None)
    write_run(tmp_path / "s/again", 99, 0)
    shutil.copytree(tmp_path / "s/1", tmp_path / "s/copy")
    (write_run(tmp_path / "s/cut", 99, 13) / "run.json").write_text('{"format": 1, "sta')
    (write_run(tmp_path / "s/lost", 99, 14) / "run.json").unlink()
    (write_run(tmp_path / "s/yaml", 99, 15) / "config.yaml").write_text("a: [")
    jobs = [{"dir": name, "overrides": [f"seed={name}"]} for name in ("0", "1", "2", "16", "odd")]
    (tmp_path / "s/sweep.json").write_text(json.dumps({"jobs": jobs}))
    (tmp_path / "s/loop").symlink_to(tmp_path / "s")
    (tmp_path / "empty").mkdir()

    result = compare("s", tmp_path / "s/2", "empty")
    assert [(group["n"], group["mean"]) for group in result["groups"]] == [(3, 2)]
    expected = {
        "s/interrupted": "interrupted at step 1,000",
        "s/timed_out": "timed_out",
        "s/running": "killed",
        "s/failed": "NaN in obs[2]",
        "s/odd": "damaged",
        "s/newer": "format 99",
        "s/nan": "no finite value",
        "s/uneval": "no finite value",
        "s/again": "seed (0) of s/0, with another result (99)",
        "s/copy": "seed (1) of s/1",
        "s/cut": "run.json",
        "s/lost": "run.json",
        "s/yaml": "config.yaml",
        "s/16": "never started",
        "empty": "no runs",
    }
    assert reasons(result).keys() == expected.keys()
    assert [run for run, words in expected.items() if words not in reasons(result)[run]] == []
    assert [item["job"] for item in result["excluded"] if item["job"]] == ["seed=16", "seed=odd"]
    assert any("more than once" in note for note in result["notes"])
    assert any("8 of 11 seeds have no result" in note for note in result["notes"])


def test_the_runs_of_a_study_go_by_its_names_unless_those_hide_a_difference(tmp_path, compare):
    def write(folder, values, method, env, **settings):
        labels = {"logger.labels": {"method": method, "env": env, "phase": "final"}}
        write_group(tmp_path / folder, values, keys=labels | settings)

    for env, steps in {"Short": 1000, "Long": 9000}.items():
        write(f"a{env}", HIGH, "PPO", env, total_steps=steps)
        write(f"b{env}", LOW, r"Mine \${2}", env, total_steps=steps, **{"algo.gamma": 0.9})
    result = compare(".", "--aggregate")
    assert [(pair["a"], pair["b"]) for pair in result["comparisons"]] == [
        ("PPO on Long", "Mine ${2} on Long"),
        ("PPO on Short", "Mine ${2} on Short"),
    ]
    assert [method["label"] for method in result["aggregate"]] == ["PPO", "Mine ${2}"]
    write("earlier", LOW, "PPO", "Short", **{"algo.gamma": 0.5})
    assert "algo.gamma=0.5 total_steps=1000" in sizes(compare())


def test_timed_out_runs_can_form_groups_of_their_own(tmp_path, compare):
    write_group(tmp_path / "a", HIGH)
    write_group(tmp_path / "b", LOW, keys={"trainer.max_time": 60}, status="timed_out")
    assert sizes(compare(".", "--timed-out")) == {"defaults": 5, "timed_out_at=60": 5}


def test_an_edited_file_or_a_change_on_resume_is_another_setting(tmp_path, compare):
    def env_file(digit):
        return {"keys": {"env.id": "/a/env.py:Maze"}, "files": [{"key": "env.id", "sha256": digit * 64}]}

    def resumed(key, before):
        return [{"step": 400, "changes": {key: {"from": before, "to": None}}}]

    write_run(tmp_path / "a", 1, 0, **env_file("a"))
    write_run(tmp_path / "b", 2, 1, **env_file("a"), resumes=resumed("trainer.max_time", 5))
    write_run(tmp_path / "c", 3, 2, **env_file("a"), resumes=resumed("optim.lr", 0.1))
    write_run(tmp_path / "d", 4, 3, **env_file("b"))
    result = compare()
    assert sizes(result) == {
        "env.id@sha256=aaaaaaaa": 2,
        "env.id@sha256=aaaaaaaa before_resume.optim.lr=0.1": 1,
        "env.id@sha256=bbbbbbbb": 1,
    }
    assert len({group["env"] for group in result["groups"]}) == 2


def test_versions_of_the_code_are_told_apart_by_fingerprint_and_named(tmp_path, compare):
    def run(seed, env_bytes, resumes=(), **code):
        files = [{"key": "env.id", "path": "/a/env.py", "sha256": env_bytes * 64}]
        stored = {"code": {f"{name}.py": digit * 64 for name, digit in code.items()}} if code else {}
        keys = {"env.id": "/a/env.py:Maze"}
        write_run(tmp_path / str(seed), seed, seed, keys=keys, files=files, resumes=resumes, **stored)

    run(0, "a", env="1", rules="2")
    run(1, "b", env="1", rules="2", late="3")  # a comment was added, and it imported one more module
    run(2, "b")  # of format 2
    assert list(sizes(compare()).values()) == [3]
    run(3, "a", env="1", rules="4")
    run(4, "a", env="1", rules="4", resumes=[{"step": 9, "changes": {}, "code": {"rules.py": "2" * 64}}])
    result = compare("0", "1", "3", "4")
    assert sizes(result) == {
        "code:rules.py=22222222": 2,
        "code:rules.py=44444444": 1,
        "code:rules.py=44444444 before_resume.code:rules.py=22222222": 1,
    }
    assert any("different versions of rules.py, and" in note for note in result["notes"])
    run(5, "a", env="1", **{"rules/__init__": "5"})  # the module has become a package
    assert sizes(compare("0", "1", "5")) == {"code:rules.py=22222222": 2, "code:rules/__init__.py=55555555": 1}


@pytest.mark.parametrize("format", [1, 3])
def test_a_test_period_ranks_nothing_unless_asked(tmp_path, compare, format):
    for optim, test, validation in (("adamw", 9, 1), ("lion", 5, 2)):
        stored = {"rank_by": "validation", "validation": {"mean_return": validation}}
        if format == 1:
            stored = {"eval": {"mean_return": test, "validation_return": validation}}
        write_run(tmp_path / optim, test, optim=optim, **stored)
    assert [(group["label"], group["mean"]) for group in compare()["groups"]] == [("optim=lion", 2), ("optim=adamw", 1)]
    assert [group["mean"] for group in compare(".", "--metric", "eval.mean_return")["groups"]] == [9, 5]


def test_cut_episodes_are_never_ranked_as_whole_ones(tmp_path, compare):
    write_run(tmp_path / "whole", -900)
    write_run(tmp_path / "cut", 0, optim="lion", eval={"mean_return": -50, "cut_episodes": 2})
    result = compare()
    assert len(result["groups"]) == 1 and "2 of its evaluation's episodes were cut" in reasons(result)["cut"]
    assert "not the returns of whole episodes" in compare("cut")["notes"][0]


def test_real_runs_one_of_them_still_being_written(train, cli, tmp_path):
    tiny = ["total_steps=64", "env.num_envs=2", "algo.rollout_steps=32", "trainer.backend=torch"]
    runs = [train(*tiny, f"optim={optim}", f"seed={seed}") for optim in ("adamw", "lion") for seed in (0, 1)]
    folder = RunFolder.open(runs[3].dir)
    with folder.locked():
        folder.update(status="running")
        result = json.loads(cli("compare", tmp_path, "--json").stdout)
    groups = {group["label"]: group for group in result["groups"]}
    returns = [run.record["eval"]["mean_return"] for run in runs]
    assert groups["optim=adamw"]["mean"] == pytest.approx((returns[0] + returns[1]) / 2)
    assert (groups["optim=lion"]["mean"], groups["optim=lion"]["ci_low"]) == (returns[2], None)
    assert reasons(result) == {str(runs[3].dir): "still running"}
    assert cli("compare", runs[3].dir).returncode == 2


def test_a_damaged_curve_is_named_and_the_result_still_counts(tmp_path, compare):
    write_group(tmp_path, [1, 2, 3])
    (tmp_path / "0/metrics.jsonl").unlink()
    with (tmp_path / "1/metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 10\xff')
    result = compare(".", "--out", "out")
    assert result["groups"][0]["n"] == 3 and result["groups"][0]["area"] is None
    assert [note.partition(":")[0] for note in result["notes"] if "metrics.jsonl" in note] == ["0", "1"]


def test_other_metrics(sweep, compare):
    assert {group["mean"] for group in compare(sweep, "--metric", "loss/value")["groups"]} == {2.5}
    assert {group["mean"] for group in compare(sweep, "--metric", "train_seconds")["groups"]} == {2}
    with pytest.raises(UsageError, match="Did you mean train/return"):
        main([str(sweep), "--metric", "train/retrun"])


def test_a_run_that_never_gave_a_flag_has_a_rate_of_zero(tmp_path, compare):
    rows = [{"step": 0, "eval/return": 0}, {"step": 1000, "eval/return": 1}]
    succeeded = {"mean_return": 1, "info": {"is_success": 0.8, "depth": 3}, "info_flags": ["is_success"]}
    write_run(tmp_path / "a", 1, 0, format=3, eval=succeeded, rows=[rows[0], rows[1] | {"eval/info/is_success": 0.8}])
    write_run(tmp_path / "b", 0, 1, format=3, rows=rows)
    write_run(tmp_path / "other", 0, format=3, rows=rows, keys={"env.id": "Acrobot-v1"})
    for metric in ("eval.info.is_success", "eval/info/is_success"):
        result = compare(".", "--metric", metric)
        (group,) = result["groups"]
        assert (group["values"], group["area"], list(reasons(result))) == ([0.8, 0], pytest.approx(0.2), ["other"])
    assert compare(".", "--metric", "eval.info.depth")["groups"][0]["values"] == [3]


def test_errors(tmp_path):
    with pytest.raises(UsageError, match="no folder nowhere"):
        main(["nowhere"])
    with pytest.raises(UsageError, match="holds no runs"):
        main(["."])
    write_run(tmp_path / "a", 1, status="interrupted")
    with pytest.raises(UsageError, match="a: interrupted"):
        main(["."])
    write_run(tmp_path / "b", 1)
    with pytest.raises(UsageError, match=r"Cannot write to b/run\.json"):
        main([".", "--out", "b/run.json"])


def test_a_search_with_many_groups_and_odd_labels_stays_readable(tmp_path, capsys):
    for trial in range(30):
        write_group(tmp_path / str(trial), [trial, trial + 0.5][: 1 + trial % 2], keys={"note": f"[/b]|$\\x{trial}$"})
    assert main(["."]) == 0
    text = capsys.readouterr().out
    assert "note=[/b]|$\\x29$" in text and "of all 105 pairs" in text and "15 groups: one seed" in text
    assert len(text.splitlines()) < 60


def test_a_table_names_groups_by_what_differs_within_its_env(tmp_path, capsys):
    for name, rate in {"a": 0.001234567891, "b": 0.004321987654}.items():
        write_run(tmp_path / name, 1, keys={"optim.lr": rate})
    write_run(tmp_path / "c", 1, optim="lion", keys={"env.id": "Acrobot-v1"})
    assert main(["."]) == 0
    assert "\noptim.lr=0.001235 " in capsys.readouterr().out
    assert "env.id=CartPole-v1 optim=adamw optim.lr=0.001234567891," in (tmp_path / "compare/compare.csv").read_text()


def test_logging_to_wandb_without_torch(sweep, tmp_path):
    code = "import sys, rlrun.cli.compare as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    environ = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    with MockServer() as server:
        command = [sys.executable, "-c", code, str(sweep), "--wandb", "--json"]
        done = subprocess.run(command, env=environ | server.environ, capture_output=True, text=True, check=True)
    assert len(json.loads(done.stdout)["groups"]) == 3 and f"wandb: {server.url}/team/demo" in done.stderr
    (run,) = server.runs.values()
    assert (run.info["groupName"], run.info["jobType"], run.exit_code) == ("sweep-1", "compare", 0)
    table = next(json.loads(body) for name, body in run.files.items() if name.startswith("media/table/groups"))
    assert table["data"][0][:4] == ["optim=adamw", "env.id=CartPole-v1", 5, 100]
    assert (sweep / "compare/compare.png").read_bytes() in run.files.values()


def test_a_baseline_splits_no_seeds_and_is_judged_over_them(tmp_path, cli):
    for seed, value in enumerate([12.0, 13.0, 14.0, 15.0]):
        figures = {"mean_return": 10.0, "difference": value - 10, "ci_low": -9, "ci_high": 9, "verdict": "cannot tell"}
        played = {"eval": {"mean_return": value, "episodes": 20, "baseline": figures}} if seed < 3 else {}
        write_run(
            tmp_path / str(seed), value, seed, keys={"eval.baseline": "/a/pid.py:Pid"} if played else {}, **played
        )
    result = json.loads(cli("compare", tmp_path, "--json", "--out", tmp_path / "report").stdout)
    (group,) = result["groups"]
    (baseline,) = group["baselines"]
    assert (group["n"], baseline["seeds"], baseline["difference"], baseline["verdict"]) == (4, 3, 3, "better")
    assert baseline["ci_low"] == pytest.approx(3 - 4.303 / 3**0.5, abs=1e-3)
    assert any("against the baseline pid.py:Pid, which returns 10: better" in note for note in result["notes"])
