import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

import rlrun
from rlrun.domains.preference.game import cyclic_game
from rlrun.domains.preference.nash import NashMd
from tests.conftest import QUIET
from tests.domains.preference import truth

NASH = ["algo=nash_md", "env=preference", "algo.rollout_steps=32", "total_steps=150000"]
BRIEF = [*NASH, "total_steps=2560"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("game") / "comparisons.jsonl"


@pytest.fixture(scope="module")
def data(file):
    """The override for a file whose prompts have 3, 4 and 5 responses, and their matrices."""
    return f"env.data={file}", truth.write_comparisons(file, [3, 4, 5], 600, np.random.default_rng(1))


@pytest.fixture(scope="module")
def brief(file, data):
    """A short run on that file, which no test changes."""
    return rlrun.train([*QUIET, *BRIEF, data[0], f"hydra.run.dir={file.parent}/run"])


def test_advantages_match_a_hand_worked_case():
    game = cyclic_game(1, 3, seed=0)
    game.margin[:] = [0.4, 0.1, 0.2]
    estimator = NashMd(game, None, np.log([1 / 3] * 3), mixture=0.5, kl_coef=0.1, exploration=0.0)
    # The opponent is (2, 1, 1) / 4, to which the responses are preferred 0.55, 0.325 and 0.575 of the time.
    rewards = np.array([0.55, 0.325, 0.575]) - 0.1 * np.log([2, 0.5, 0.5])
    policy = np.array([4, 1, 1]) / 6
    assert estimator.advantages(np.log(policy)) == pytest.approx(rewards - policy @ rewards)


@pytest.mark.parametrize(
    ("optimizer", "source"), [("adamw", "file"), ("lion", "file"), ("hybrid", "file"), ("hybrid", "generated")]
)
@pytest.mark.slow
def test_each_optimizer_reaches_the_equilibrium(train, data, optimizer, source):
    override, matrices = data if source == "file" else ("env.data=null", truth.matrices(cyclic_game(4, 3, 0)))
    run = train(*NASH, override, f"optim={optimizer}", "algo.kl_coef=0.05", "algo.mixture=0.125")
    for matrix, policy in zip(matrices, truth.learnt(run.dir), strict=True):
        target = truth.equilibrium(matrix, 0.05, 0.125)
        assert truth.total_variation(target, 1 / len(matrix)) >= 0.2
        assert truth.total_variation(target, policy) < 0.02
        if source == "generated":
            rewards = truth.bradley_terry(matrix)
            for rival in (np.eye(3)[rewards.argmax()], softmax(rewards / 0.05)):
                assert truth.exploitability(matrix, policy) < truth.exploitability(matrix, rival) / 2
    assert run.record["warnings"] == []


def test_a_short_run_on_the_preset_settles_too(train):
    run = train("algo=nash_md", "optim=hybrid", "total_steps=100000")
    for matrix, policy in zip(truth.matrices(cyclic_game(4, 3, 0)), truth.learnt(run.dir), strict=True):
        assert truth.total_variation(truth.equilibrium(matrix, 0.05, 0.125), policy) < 0.02


def test_the_mixture_penalty_and_reference_set_the_answer(train, cli, data, tmp_path):
    override, matrices = data
    references = [softmax(np.linspace(-1, 1, len(matrix))) for matrix in matrices]
    rows = [f"p{p},r{r},{value}" for p, values in enumerate(references) for r, value in enumerate(values)]
    (tmp_path / "reference.csv").write_text("\n".join(["prompt,response,probability", *rows]))
    keys = ["algo.mixture=0.6", "algo.kl_coef=0.15", f"algo.reference={tmp_path}/reference.csv"]
    run = train(*NASH, override, *keys, "optim=hybrid", "eval.episodes=1")
    prompts = list(zip(matrices, truth.learnt(run.dir), references, strict=True))
    for matrix, policy, reference in prompts:
        assert truth.total_variation(policy, truth.equilibrium(matrix, 0.15, 0.6, reference)) < 0.01
    expected = {
        "exploitability": np.mean([truth.exploitability(matrix, policy) for matrix, policy, _ in prompts]),
        "win_rate": np.mean([policy @ matrix @ reference for matrix, policy, reference in prompts]),
        "kl": np.mean([entropy(policy, reference) for _, policy, reference in prompts]),
    }
    logged = run.metrics
    again = json.loads(cli("eval", run.dir, "--json").stdout)
    for name, value in expected.items():
        assert [run.record["eval"][name], logged[f"eval/{name}"], again[name]] == pytest.approx([value] * 3)
    assert again["residual"] < 0.01
    with (run.dir / "probabilities.csv").open() as file:
        table = [float(row["probability"]) for row in csv.DictReader(file)]
    assert table == pytest.approx(np.concatenate(truth.learnt(run.dir)))


def test_a_loaded_policy_plays_the_mixture_and_only_real_responses(brief):
    policy, mixture = rlrun.load_policy(brief.dir, overrides=["seed=0"]), truth.learnt(brief.dir)[0]
    for actions in ([policy.act(0) for _ in range(600)], policy.act_batch([0] * 600)):
        assert np.bincount(actions) / 600 == pytest.approx(mixture, abs=0.07)
    assert {policy.act(0, deterministic=True) for _ in range(20)} == {mixture.argmax()}


def test_each_load_draws_anew_unless_it_is_given_a_seed(brief):
    def draws(*overrides):
        return rlrun.load_policy(brief.dir, overrides=overrides).act_batch([0] * 200).tolist()

    assert draws() != draws()
    assert draws("seed=0") == draws("seed=0") != draws("seed=1")


def test_a_resumed_run_equals_an_uninterrupted_one(train, cli, monkeypatch):
    monkeypatch.setattr("rlrun.domains.preference.nash.ITERATION_SHARE", 0.5)  # iterations have grown by the resume
    settings = ["algo=nash_md", "optim=hybrid", "optim.schedule=constant"]
    whole, half = train(*settings, "total_steps=2500"), train(*settings, "total_steps=1000")
    assert cli("resume", half.dir, "total_steps=2500").returncode == 0
    assert np.array_equal(truth.learnt(half.dir), truth.learnt(whole.dir))


def test_weights_are_never_applied_to_other_responses(brief, cli, file, tmp_path):
    run, other = shutil.copytree(brief.dir, tmp_path / "run"), tmp_path / file.name
    other.write_text(file.read_text().replace('"r1"', '"another"'))
    for command in (["eval", run], ["resume", run, "total_steps=9999"]):
        result = cli(*command, f"env.data={other}")
        assert result.returncode == 2
        assert "other prompts and responses" in result.stderr


def test_a_folder_named_like_a_reference_is_not_read_as_one(train, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(*BRIEF, "total_steps=256", "algo.reference=wins", "hydra.run.dir=wins")
    result = cli("eval", "wins")
    assert result.returncode == 0
    assert "not yet at the equilibrium" in result.stdout


def test_an_edit_of_the_reference_file_is_noticed(brief, train, cli, data, tmp_path):
    reference = Path(shutil.copy(brief.dir / "probabilities.csv", tmp_path))
    run = train(*BRIEF, data[0], "total_steps=256", f"algo.reference={reference}")
    reference.write_text(reference.read_text() + "another,response,1\n")
    assert "probabilities.csv has changed" in cli("eval", run.dir).stderr


def test_a_bad_row_is_exit_code_2_with_its_line(cli, tmp_path):
    (tmp_path / "bad.csv").write_text("prompt,chosen,rejected\nq,a,b\nq,a\n")
    result = cli(*BRIEF, f"env.data={tmp_path}/bad.csv", "logger=none", f"hydra.run.dir={tmp_path}/run")
    assert result.returncode == 2
    assert "bad.csv, line 3" in result.stderr


def test_many_prompts_warn_only_of_too_few_iterations(train):
    run = train(*NASH, "env.num_prompts=5000", "optim=hybrid", "total_steps=10000")
    assert [warning["code"] for warning in run.record["warnings"]] == ["few_iterations"]


def test_even_preferences_leave_the_policy_at_the_reference(train, tmp_path):
    (tmp_path / "even.csv").write_text("prompt,chosen,rejected\nq,a,b\nq,b,a\n")
    run = train(*BRIEF, f"env.data={tmp_path}/even.csv", "optim=hybrid")
    assert truth.learnt(run.dir)[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("algo", ["reinforce", "a2c", pytest.param("ppo", marks=pytest.mark.slow)])
def test_other_algorithms_learn_the_best_response_to_a_uniform_opponent(train, algo):
    run = train("env=preference", f"algo={algo}", "algo.rollout_steps=4", "optim.lr=1e-2", "total_steps=3200")
    best = np.mean([matrix.mean(axis=1).max() for matrix in truth.matrices(cyclic_game(4, 3, 0))])
    assert run.record["eval"]["win_rate"] == pytest.approx(best, abs=0.02)


class Broken(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.logits = torch.nn.Embedding(int(observation_space.n), int(action_space.n))

    def forward(self, obs):
        return self.logits(obs).log(), None


def test_guards_blame_a_model_that_emits_nan(train, cli):
    run = train(*BRIEF, "model=custom", f"model.id={__file__}:Broken")
    assert (run.record["fault"]["code"], run.record["fault"]["source"]) == ("model_not_finite", "model")
    assert cli("explain", run.dir).returncode == 0


@pytest.mark.slow
def test_the_export_draws_from_the_mixture(brief, cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    assert cli("export", brief.dir, "--out", tmp_path / "policy.onnx").returncode == 0
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    for prompt, policy in enumerate(truth.learnt(brief.dir)):
        (in_one_call,) = session.run(None, {"obs": np.full(4000, prompt)})
        one_by_one = [session.run(None, {"obs": np.array([prompt])})[0][0] for _ in range(4000)]
        for actions in (in_one_call, one_by_one):
            assert np.bincount(actions, minlength=len(policy)) / 4000 == pytest.approx(policy, abs=0.05)
