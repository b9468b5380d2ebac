"""No prompt or completion reaches a logger unless that is asked for, and none steers a terminal."""

import zipfile

import numpy as np
import pytest

from rlrun.domains.preference.text.monitor import RewardHackingMonitor
from rlrun.domains.preference.text.sampling import Completions
from tests.domains.preference.text import tiny
from tests.runs.wandb_mock import read_offline

SECRET = "Zanzibar"
OFFLINE = ["logger=wandb", "logger.mode=offline"]


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "private.txt").write_text("\n".join(f"\x1b[2J{SECRET} {prompt}" for prompt in tiny.PROMPTS))
    return [*tiny.settings(), f"env.data={tmp_path}/private.txt", *OFFLINE]


def for_wandb(run):
    """All that `wandb sync` would upload, and more."""
    return b"".join(path.read_bytes() for path in (run.dir / "wandb").rglob("*") if path.is_file())


@pytest.mark.parametrize("asked", [False, True])
def test_samples_go_to_wandb_only_if_asked(train, settings, asked):
    run = train(*settings, *["logger.upload_text=true"] * asked)
    assert SECRET in (run.dir / "samples.csv").read_text()
    assert read_offline(run.dir)[0].history and (SECRET.encode() in for_wandb(run)) == asked
    with zipfile.ZipFile(run.dir / "checkpoints/last.ckpt") as checkpoint:
        content = b"".join(map(checkpoint.read, checkpoint.namelist()))
    assert SECRET.encode() not in content and b"scissors" not in content


def test_a_fault_that_quotes_a_prompt_stays_in_the_folder(train, settings, tmp_path, capfd):
    (tmp_path / "judge.py").write_text("def judge(prompts, a, b): raise ValueError(prompts[0])")
    run = train(*settings, f"env.judge={tmp_path}/judge.py:judge")
    assert SECRET in run.record["fault"]["message"] and "\x1b" not in "".join(capfd.readouterr())
    assert read_offline(run.dir)[0].summary["fault"]["code"] == "judge_raised"
    assert SECRET.encode() not in for_wandb(run)


def test_a_warning_quotes_a_completion_only_to_the_user():
    warnings = []
    monitor = RewardHackingMonitor(0.0, warnings.append)
    monitor.see_completions([SECRET] * 64, Completions(np.ones((64, 2), int), *np.full((3, 64, 2), 1.0)))
    (collapsed,) = warnings
    assert SECRET in collapsed.message and SECRET not in str([collapsed.for_loggers(), monitor.state_dict()])
