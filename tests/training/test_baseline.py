"""`eval.baseline` in whole runs and in the commands that read them."""

import json
import shutil
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from matplotlib.figure import Figure

import rlrun
from rlrun.config.compose import compose
from rlrun.envs.routing.tsp import TSP as Tours
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder
from rlrun.training.loggers import finish_loggers
from tests import toys
from tests.conftest import QUIET, ROOT
from tests.envs.external.test_named import settings as named_arrays

TINY = ["total_steps=64", "algo.rollout_steps=8", "algo.epochs=1", "trainer.backend=torch", "guards.enabled=false"]
GUESS = [*toys.env("Guess"), *TINY, "optim.lr=1e-9", "eval.final_episodes=12"]
RULES = """
import pathlib
def right(obs): return obs[0] > 0
def nan(obs): return float("nan")
class Counted:
    def reset(self):
        with open(pathlib.Path(__file__).with_name("episodes"), "a") as file:
            file.write(".")
    def act(self, obs): return 0
"""


def part(name):
    return f"eval.baseline={__file__}:{name}"


def evaluated(cli, run, *overrides):
    done = cli("eval", run, "--json", *overrides)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    file = tmp_path_factory.mktemp("rules") / "rules.py"
    file.write_text(RULES)
    return file


@pytest.fixture(scope="module")
def beaten(rules):
    """An untrained policy, and a baseline that gets all 10 points."""
    place = f"hydra.run.dir={rules.parent}/run"
    return rlrun.train([*QUIET, *GUESS, "eval.episodes=2", f"eval.baseline={rules}:right", place])


def test_a_run_stores_the_comparison_and_eval_repeats_it(beaten, cli):
    result = beaten.record["eval"]
    baseline = result["baseline"]
    assert baseline["mean_return"] == 10 and baseline["difference"] == pytest.approx(result["mean_return"] - 10)
    assert baseline["ci_low"] < baseline["difference"] < baseline["ci_high"] < 0
    assert "against the baseline: worse (" in (beaten.dir / "train.log").read_text()
    assert beaten.metrics["eval/baseline_return"] == 10
    assert evaluated(cli, beaten.dir)["baseline"] == baseline
    assert "baseline" not in evaluated(cli, beaten.dir, "eval.baseline=null")


def test_explain_finds_that_it_is_worse(beaten, cli):
    assert json.loads(cli("explain", beaten.dir, "--json").stdout)["evidence"][0]["code"] == "worse_than_baseline"


def test_its_code_is_kept_and_needs_trust(beaten, cli, tmp_path, monkeypatch):
    assert (beaten.dir / "code" / "rules.py").read_text() == RULES
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    refused = cli("eval", beaten.dir)
    assert refused.returncode == 2 and "eval.baseline=" in refused.stderr
    with pytest.raises(UsageError, match=r"eval\.baseline: .* is not trusted"):
        rlrun.train([*QUIET, *GUESS, f"eval.baseline={beaten.dir}", f"hydra.run.dir={tmp_path}/run"])


@pytest.mark.filterwarnings("error")
def test_a_change_to_its_file_is_told_only_where_it_plays(beaten, rules, cli):
    rules.write_text(RULES.replace("obs[0] > 0", "obs[0] < 0"))
    try:
        rlrun.load_policy(beaten.dir)
        assert "rules.py has changed" in cli("eval", beaten.dir).stderr
    finally:
        rules.write_text(RULES)


def test_it_changes_no_result_and_plays_its_validation_once(beaten, train, rules):
    run = train(*GUESS, "eval.episodes=2", f"eval.baseline={rules}:Counted", "env.num_envs=1", "eval.every=16")
    assert sum("eval/return" in row for row in run.history) == 4
    assert len(rules.with_name("episodes").read_text()) == 2 + 12

    unseeded = [*GUESS, "optim.lr=0.01", f"env.id={__file__}:GlobalDraws"]
    plain = train(*unseeded)
    other = train(*unseeded, part("draws"))
    assert toys.same_weights(plain, other) and plain.record["eval"].items() <= other.record["eval"].items()


def draws(obs):
    return np.random.randint(2)


class GlobalDraws(gym.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([np.random.rand()]), {}

    def step(self, action):
        return np.float32([np.random.rand()]), float(action), np.random.rand() < 0.3, False, {}


class Rows(gym.Env):
    """Walks through its data whatever the seed, so only a new copy repeats an evaluation."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)
    row = 0

    def reset(self, *, seed=None, options=None):
        self.row += 1
        return np.float32([self.row]), {}

    def step(self, action):
        return np.float32([0]), self.row**2 + 0.25 * action, True, False, {}


def test_both_meet_the_same_episodes_of_an_env_that_ignores_seeds(train):
    baseline = train(f"env.id={__file__}:Rows", *TINY, "eval.final_episodes=12", part("draws")).record["eval"][
        "baseline"
    ]
    assert abs(baseline["difference"]) <= 0.25


NIM = ["env=pettingzoo", f"env.id={ROOT}/tests/envs/turn_envs.py:Nim"]
TSP = ["model=graph_attn", "env.num_nodes=6", "env.num_envs=4", "total_steps=1", "guards.enabled=false"]
PORTFOLIO = ["env=portfolio", "env.num_assets=2", "env.days=300", "env.episode_days=8", *TINY, "eval.final_episodes=1"]
KINDS = {
    "sampled boxes": ["env.id=Pendulum-v1", "env.kwargs.max_episode_steps=9", *TINY, "eval.deterministic=false"],
    "wins and losses": ["env.id=FrozenLake-v1", *TINY, "eval.deterministic=false"],
    "memory": [*GUESS, "model.memory=gru", "eval.deterministic=false"],
    "a vector env": ["env.id=CartPole-v1", "env.vectorization=native", *TINY],
    "a game": [*NIM, *TINY, "eval.deterministic=false", "eval.final_episodes=20"],
    "a batched problem": [*TSP, "env.decode=sample"],
    "the portfolio": PORTFOLIO,
    "a task": ["env=task", f"env.id={ROOT}/examples/bandit.py:Bandit", *TINY],
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_policy_differs_from_itself_by_exactly_0(kind, train, cli):
    run = train("eval.final_episodes=11", *KINDS[kind])
    result = evaluated(cli, run.dir, f"eval.baseline={run.dir}")
    baseline = result["baseline"]
    assert (baseline["difference"], baseline["ci_low"], baseline["ci_high"]) == (0, 0, 0)
    assert baseline["mean_return"] == result["mean_return"] and baseline["verdict"] == "cannot tell"


def perfect_nim(obs):
    return obs["stones"] % 3 or 1


def nearest_stop(obs, mask):
    distances = np.linalg.norm(obs["nodes"] - obs["nodes"][obs["current"]], axis=1)
    return np.where(mask, distances, np.inf).argmin()


def stay_in_cash(obs, agent):
    return np.zeros(3) if agent == "controller" else 0


def first(obs):
    return 0


def test_a_rule_plays_a_game_against_the_same_opponents(train):
    result = train(*NIM, *TINY, "eval.final_episodes=200", part("perfect_nim")).record["eval"]
    assert result["baseline"]["random/wins"] > 0.75 and result["baseline"]["verdict"] == "worse"


def test_a_rule_builds_one_tour_for_each_instance(train):
    baseline = train(*TSP, "env.decode=augment", part("nearest_stop")).record["eval"]["baseline"]
    lengths = []
    for points in Tours(6).test_set(2):
        tour = [5]
        while len(tour) < 6:
            tour.append(min(set(range(6)) - set(tour), key=lambda stop: np.hypot(*points[stop] - points[tour[-1]])))
        lengths.append(np.hypot(*(points[tour] - np.roll(points[tour], 1, 0)).T).sum())
    assert baseline["mean_length"] == pytest.approx(np.mean(lengths), rel=1e-5)


def test_the_portfolio_is_paired_by_day_and_keeps_its_own_report(train):
    run = train(*PORTFOLIO, part("stay_in_cash"))
    result = run.record["eval"]
    values = np.loadtxt(run.dir / "equity.csv", delimiter=",", skiprows=1, usecols=1)
    days = np.diff(np.log(values))
    baseline = result["baseline"]
    assert baseline["mean_return"] == 0 and baseline["difference"] == pytest.approx(days.sum())
    assert baseline["ci_high"] - baseline["ci_low"] == pytest.approx(4 * days.std() * len(days) ** 0.5, rel=0.25)


def test_an_earlier_run_may_have_shared_its_policies_otherwise(train, cli):
    pair = ["env=pettingzoo", f"env.id={ROOT}/tests/diagnosis/cases.py:Pair", *TINY, "eval.final_episodes=8"]
    shared = train(*pair, "env.policies=shared")
    apart = train(*pair, "env.policies=separate", f"eval.baseline={shared.dir}")
    assert apart.record["eval"]["baseline"]["mean_return"] == shared.record["eval"]["mean_return"]
    crossed = evaluated(cli, shared.dir, f"eval.baseline={apart.dir}")
    assert crossed["baseline"]["mean_return"] == apart.record["eval"]["mean_return"]


def test_a_bad_baseline_stops_the_run_before_training(train, rules, beaten, cli):
    run = train(*GUESS, f"eval.baseline={rules}:nan")
    assert (run.record["steps"], run.record["fault"]["source"], run.exit_code) == (0, "baseline", 3)
    assert "Stopped before training: the baseline returned NaN" in cli("explain", run.dir).stdout
    assert cli("check", *GUESS, f"eval.baseline={rules}:nan").returncode == 3
    with pytest.raises(UsageError, match=r"eval\.baseline: .* acts in Discrete"):
        train("env.id=Pendulum-v1", *TINY, f"eval.baseline={beaten.dir}")
    with pytest.raises(UsageError, match=r"eval\.baseline does not apply to env=preference"):
        train("env=preference", part("first"))


class Flipped(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Unknown(gym.Wrapper):
    pass


def test_a_run_that_was_trained_with_other_wrappers_is_refused_unless_they_are_harmless(train, beaten, cli):
    flipped = train(*GUESS, f"env.wrappers=[{__file__}:Flipped]")
    for run, other in ((flipped, beaten), (beaten, flipped)):
        done = cli("eval", run.dir, f"eval.baseline={other.dir}")
        assert done.returncode == 2 and "Flipped" in done.stderr
    with pytest.raises(UsageError, match=r"pretrain\.expert: .*Flipped"):
        train(*GUESS, f"pretrain.expert={flipped.dir}")
    assert evaluated(cli, flipped.dir, f"eval.baseline={flipped.dir}")["baseline"]["difference"] == 0
    for wrapper, warned in (("{id:ClipReward,kwargs:{max_reward:1}}", False), (f"{__file__}:Unknown", True)):
        done = cli("eval", beaten.dir, f"env.wrappers=[{wrapper}]", f"eval.baseline={beaten.dir}")
        assert done.returncode == 0 and ("baseline_other_wrappers" in done.stderr) == warned


def test_a_late_failure_loses_nothing(tmp_path, capfd):
    calls = []

    def tires(obs):
        calls.append(obs)
        return 0 if len(calls) <= 20 else None

    settings = dict(line.split("=") for line in [*QUIET, *GUESS, f"hydra.run.dir={tmp_path}/run"])
    run = rlrun.train(
        {key: yaml.safe_load(value) for key, value in settings.items()} | {"eval.baseline": tires, "optim.lr": 1e-9}
    )
    assert run.record["status"] == "finished" and run.record["eval"]["episodes"] == 12
    assert toys.codes(run) == ["baseline_failed"] and "the baseline returned None" in capfd.readouterr().err


@pytest.mark.real_pictures
@pytest.mark.parametrize(
    ("settings", "labels", "levels", "star"),
    [
        ([*GUESS, part("first")], ["return"], ["random play", "baseline"], True),
        ([*NIM, *TINY], ["return against random play", "return in training"], ["random play"], True),
        ([*GUESS, "eval.env.wrappers=[]"], ["return in eval.env", "return in training's env"], ["random play"], True),
        (PORTFOLIO, ["log return of the validation period", "log return of training"], ["equal weights"], False),
    ],
)
def test_the_curve_has_its_yardsticks_and_one_quantity_on_an_axis(settings, labels, levels, star, train, monkeypatch):
    drawn = {}

    def keep(figure, path, **options):
        drawn[path.name] = figure
        path.touch()

    monkeypatch.setattr(Figure, "savefig", keep)
    train(*settings, "guards.enabled=true", "eval.episodes=2", "total_steps=256")
    main, *others = drawn["curve.png"].axes
    names = [line.get_label().partition(":")[0] for line in main.lines]
    assert main.get_ylabel() == labels[0] and names[-len(levels) :] == levels and ("final evaluation" in names) == star
    assert ("training episodes" in names) == (len(labels) == 1)
    assert all(axes.get_title().startswith(label) for axes, label in zip(others, labels[1:], strict=False))


def reads_both_bits(obs):
    return 2 * (obs["frame"][0, 0] == 255) + (obs["sensors"][0] > 0)


def cheapest_road(obs):
    return 1 + obs["map"].edges.argmin()


def test_a_rule_plays_an_external_program(train):
    baseline = train(*named_arrays("sound"), *TINY, part("reads_both_bits")).record["eval"]["baseline"]
    assert baseline["mean_return"] == baseline["mean_episode_length"]


@pytest.mark.slow
def test_a_graph_reaches_the_rule_from_a_worker(train):
    roads = [
        f"env.id={ROOT}/tests/graph_toys.py:Roads",
        "model=graph_attn",
        "env.vectorization=async",
        "env.num_envs=1",
    ]
    assert train(*roads, *TINY, part("cheapest_road")).record["eval"]["baseline"]["mean_return"] == 1


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_run_of_an_earlier_release_takes_a_baseline_and_is_one(name, cli, tmp_path):
    old = shutil.copytree(ROOT / "tests/runs/stored" / name, tmp_path / name)
    assert evaluated(cli, old, f"eval.baseline={old}")["baseline"]["ci_high"] == 0


def test_wandb_gets_each_figure_under_its_own_key(beaten):
    loggers = mock.Mock()
    folder = RunFolder.open(beaten.dir)
    finish_loggers(loggers, compose(QUIET).config, folder, 0)
    summary = loggers.finish.call_args.args[0]
    assert summary["eval/baseline/difference"] == beaten.record["eval"]["baseline"]["difference"]


def test_a_baseline_that_fails_on_resume_leaves_the_resume_exact(train, cli, rules):
    settings = [*GUESS, "optim.lr=0.01", "optim.schedule=constant"]
    run = train(*settings)
    assert cli("resume", run.dir, "total_steps=128", f"eval.baseline={rules}:nan").returncode == 3
    done = cli("resume", run.dir, f"eval.baseline={rules}:right")
    assert "against the baseline" in done.stdout and toys.same_weights(run, train(*settings, "total_steps=128"))


def test_a_run_that_took_wide_bounds_for_none_keeps_its_actions(train):
    wide = [f"env.id={ROOT}/benchmarks/simulators.py:Room", *TINY]
    old = train(*wide, "model.max_action_range=10")
    baseline = train(*wide, f"eval.baseline={old.dir}").record["eval"]["baseline"]
    assert baseline["mean_return"] == pytest.approx(old.record["eval"]["mean_return"], rel=1e-4)
