"""Training, the choice of best.ckpt and the final figure each have prompts of their own."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlrun
from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.splits import split_prompts
from tests.conftest import QUIET
from tests.domains.preference.text import tiny

PROMPTS = [f"ask {number}" for number in range(19)] + ["say ask tell rock"]
JUDGE = """
import json

def judge(prompts, firsts, seconds, log):
    with open(log, "a") as file:
        print(json.dumps(prompts), file=file)
    return [0.9] * len(prompts)
"""
# The sizes of the judge's calls tell the three jobs apart.
TRAINING, VALIDATION, FINAL = 28, 5, 20


def listed(folder, prompts):
    path = folder / f"{len(prompts)}.txt"
    path.write_text("\n".join(prompts))
    return path


def reported(run):
    return {json.loads(line)["prompt"] for line in (run.dir / "samples.jsonl").read_text().splitlines()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("splits")
    (folder / "judge.py").write_text(JUDGE)
    judge = f"env.judge={{id:'{folder}/judge.py:judge',kwargs:{{log:'{folder}/calls.jsonl'}}}}"
    sizes = ["env.num_envs=7", "total_steps=28", f"eval.episodes={VALIDATION}", f"eval.final_episodes={FINAL}"]
    data = [f"env.data={listed(folder, PROMPTS)}", "env.max_prompt_tokens=3"]
    return rlrun.train([*QUIET, *tiny.settings(judge=None), judge, *data, *sizes, f"hydra.run.dir={folder}/run"])


def test_each_job_has_prompts_of_its_own(run):
    calls = [json.loads(line) for line in (run.dir.parent / "calls.jsonl").read_text().splitlines()]
    jobs = [
        {prompt for call in calls if len(call) == size for prompt in call} for size in (TRAINING, VALIDATION, FINAL)
    ]
    assert [len(prompts) for prompts in jobs] == [14, 2, 4]
    assert set().union(*jobs) == set(PROMPTS) and jobs[2] == reported(run)


def test_a_judge_that_favours_the_first_place_gives_no_gain(run):
    result = run.record["eval"]
    assert result["win_rate"] == pytest.approx(0.5) and not result["clear_gain"]
    assert result["data"]["long_prompts"] == 1
    assert {warning["code"] for warning in run.record["warnings"]} == {"long_prompts", "judge_order_bias"}


def test_a_later_evaluation_leaves_out_what_the_run_has_seen(run, cli, tmp_path):
    def evaluated(setting):
        done = cli("eval", run.dir, setting, "--episodes", 1)
        return done.stdout + done.stderr

    assert "trained on 12 of the 16 prompts" in evaluated("env.held_out=0.8")
    told = evaluated(f"env.eval_data={listed(tmp_path, sorted(set(PROMPTS) - reported(run)))}")
    assert "1 comparison on 1 training prompt" in told and "±" not in told


def test_a_run_from_these_weights_reports_on_none_of_their_prompts(run, train, tmp_path):
    data = [f"env.eval_data={listed(tmp_path, PROMPTS)}", f"eval.final_episodes={FINAL}"]
    assert reported(train(*tiny.settings(), *data, f"init_from={run.dir}")) == reported(run)


def test_prompts_in_both_files_are_not_trained_on(train, tmp_path):
    splits = split_prompts(list(map(Prompt, PROMPTS)), 0.2, 0.1, str(listed(tmp_path, PROMPTS[:5])))
    assert splits.test == PROMPTS[:5] and sorted(splits.training + splits.validation) == sorted(PROMPTS[5:])
    with pytest.raises(rlrun.UsageError, match="none to train on"):
        train(*tiny.settings(), f"env.eval_data={tiny.prompts_file()}")


@given(st.lists(st.text("abé", max_size=3), min_size=1, unique=True), st.floats(0, 0.99), st.floats(0, 0.99))
def test_the_splits_are_a_partition_whatever_the_order_of_the_rows(texts, held_out, validation):
    splits = split_prompts(texts, held_out, validation, None)
    assert splits.training and sorted(splits.training + splits.validation + splits.test) == sorted(texts)
    assert splits == split_prompts(texts[::-1], held_out, validation, None)
