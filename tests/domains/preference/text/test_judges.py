"""A judge of the user's own."""

import json

import pytest
import torch

from rlrun.config.parts import Part
from rlrun.domains.preference.data import Prompt
from rlrun.domains.preference.text.judges import CustomJudge
from rlrun.guards.diagnostics import Fault
from rlrun.runs import checkpoints
from tests import toys
from tests.domains.preference.text import tiny

JUDGES = """
import random
import numpy as np
import torch

RNG = np.random.default_rng(0)

def with_a_global(prompts, firsts, seconds):
    return [RNG.random() for _ in prompts]

def with_a_default(prompts, firsts, seconds, rng=random.Random(0)):
    return [rng.random() for _ in prompts]

def with_a_closure():
    rng = np.random.RandomState(0)
    return lambda prompts, firsts, seconds: rng.rand(len(prompts))

class WithAttributes:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.headers = {"Authorization": "open sesame"}
        self.model = torch.nn.Linear(500, 500)

    def __call__(self, prompts, firsts, seconds):
        return self.rng.random(len(prompts))

class WithAStateDict(WithAttributes):
    def state_dict(self):
        return self.rng.bit_generator.state

    def load_state_dict(self, state):
        self.rng.bit_generator.state = state

class AsAModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = torch.Generator().manual_seed(0)
        self.model = torch.nn.Linear(500, 500)

    def forward(self, prompts, firsts, seconds):
        return torch.rand(len(prompts), generator=self.noise)
"""
PAIRS = [Prompt("ask")] * 8, ["rock"] * 8, ["paper"] * 8


def judge_file(folder, copy=0):
    """Each copy is a module of its own, as in another process."""
    path = folder / f"judges{copy}.py"
    path.write_text(f"{JUDGES}\nPLACE = {str(path)!r}")
    return path


@pytest.mark.parametrize(
    "name", ["with_a_global", "with_a_default", "with_a_closure", "WithAttributes", "WithAStateDict", "AsAModule"]
)
def test_its_generator_resumes_and_evaluations_leave_it_alone(tmp_path, name):
    warnings = []
    whole, first, second = (
        CustomJudge(
            Part.read(f"{judge_file(tmp_path, copy)}:{name}", "env.judge"), torch.device("cpu"), warnings.append
        )
        for copy in range(3)
    )
    expected = [whole(*PAIRS).tolist() for _ in range(2)]
    first(*PAIRS)
    with first.isolated_rng():
        assert first(*PAIRS).tolist() == expected[0]
    checkpoints.save(tmp_path / "state.ckpt", first.state_dict())
    second.load_state_dict(checkpoints.load(tmp_path / "state.ckpt"))
    assert second(*PAIRS).tolist() == expected[1] != expected[0]
    assert "state_not_restored" not in [warning.code for warning in warnings]
    stored = (tmp_path / "state.ckpt").read_bytes()
    assert len(stored) < 50_000 and b"sesame" not in stored


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("[2.5] * len(a)", "judge_output", "returned 2.5 for 'rock'"),
        ("a[0]", "judge_output", "'rock' for 8 pairs"),
        ("{}[a[0]]", "judge_raised", "judge.py, line 1"),
        ("__import__('sys').exit(1)", "judge_raised", "SystemExit"),
    ],
)
def test_a_bad_judge_is_a_fault_that_tells_loggers_no_text(tmp_path, body, code, cause):
    (tmp_path / "judge.py").write_text(f"def judge(prompts, a, b): return {body}")
    with pytest.raises(Fault) as caught:
        CustomJudge(Part.read(f"{tmp_path}/judge.py:judge", "env.judge"), torch.device("cpu"), print)(*PAIRS)
    record = caught.value.record
    assert record.code == code and cause in record.message
    assert "rock" not in str(record.for_loggers())


def test_a_run_with_a_noisy_judge_resumes_exactly_and_repeats_its_figure(train, cli, tmp_path):
    judge = f"env.judge={judge_file(tmp_path)}:WithAttributes"
    settings = [*tiny.settings(), judge, "optim=hybrid", "optim.schedule=constant", "eval.episodes=2"]
    whole, halves = train(*settings, "total_steps=16"), train(*settings)
    resumed = json.loads(cli("resume", halves.dir, "total_steps=16", "--json").stdout)
    torch.testing.assert_close(toys.weights(halves), toys.weights(whole), rtol=0, atol=0)
    assert resumed["eval"] == whole.record["eval"] and resumed["eval"]["kl"] > 0
    assert json.loads(cli("eval", whole.dir, "--json").stdout)["win_rate"] == resumed["eval"]["win_rate"]
