import numpy as np
import pytest

from rlrun.diagnosis.case import Case
from rlrun.diagnosis.evidence import ranked
from rlrun.diagnosis.verdict import eval_gap

T = np.linspace(0.02, 1, 50)
NOISE = np.random.default_rng(0).normal(0, 1, 50)
SOUND = {
    "train/return": 100 * np.minimum(3 * T, 1) + NOISE,
    "train/episode_length": 100,
    "train/explained_variance": 0.8,
    "train/reward_rate": 0.5,
    "train/lr": 3e-4,
    "train/updates": 5000 * T,
    "loss/entropy": 1 - 0.7 * T,
    "loss/value": 1.0,
    "loss/kl": 0.01,
    "loss/clip_fraction": 0.1,
}
FLAT = {"train/return": NOISE}
LOST_CRITIC = FLAT | {"train/explained_variance": 0.0, "loss/value": 1e4}


def case(metrics, **algo):
    """With no verdict, as a run that an older version wrote or that is still going."""
    columns = {key: np.broadcast_to(value, 50).tolist() for key, value in (SOUND | metrics).items()}
    rows = [{"step": 1000 * (i + 1)} | {key: column[i] for key, column in columns.items()} for i in range(50)]
    config = {"algo": {"gamma": 0.99, "entropy_coef": 0.0, "normalize_returns": False} | algo}
    return Case({"steps": 50_000, "warnings": []}, rows, config)


def test_a_sound_run_and_an_empty_one_give_nothing():
    assert ranked(case({})) == []
    assert ranked(Case({"steps": 0, "warnings": []}, [], {})) == []


@pytest.mark.parametrize(
    ("metrics", "algo", "code", "key"),
    [
        ({"train/return": 100 * T + NOISE}, {}, "still_rising", "total_steps"),
        ({"train/return": 100 * np.sin(3 * T) + NOISE}, {}, "return_fell", "optim.lr"),
        (LOST_CRITIC, {}, "critic_poor", "algo.normalize_returns"),
        (LOST_CRITIC, {"baseline": "critic"}, "critic_poor", "algo.normalize_values"),
        ({"loss/entropy": 1.0}, {"entropy_coef": 0.5}, "entropy_flat", "algo.entropy_coef"),
        ({"loss/kl": 0.3}, {}, "updates_too_large", "optim.lr"),
        (FLAT | {"train/lr": 1e-7}, {}, "updates_too_small", "optim.lr"),
        (FLAT | {"train/updates": 10 * T}, {}, "few_updates", "total_steps"),
        (FLAT | {"guards/gradient_norm": 1.0 * (T < 0.3)}, {}, "gradient_zero", "optim.lr"),
        (FLAT | {"train/reward_rate": 1e-4}, {}, "rewards_rare", "algo.entropy_coef"),
        (FLAT | {"train/actions_at_bounds": 0.97}, {}, "actions_at_bounds", "optim.lr"),
        (FLAT | {"train/reward_rate": 0.01}, {"gamma": 0.9}, "discount_too_short", "algo.gamma"),
    ],
)
def test_each_kind_of_evidence_names_its_key(metrics, algo, code, key):
    assert [(item.code, item.key) for item in ranked(case(metrics, **algo))] == [(code, key)]


def test_few_updates_from_a_replay_buffer_point_to_the_key_that_sets_their_number():
    (item,) = ranked(case(FLAT | {"train/updates": 10 * T}, updates_per_step=0.001))
    assert "algo.updates_per_step" in item.hint and "algo.rollout_steps" not in item.hint


def test_self_play_is_read_from_its_score_and_not_from_the_return_against_rivals():
    falling = {"train/return": 100 * np.sin(3 * T) + NOISE}
    assert ranked(case(falling | {"eval/score": 0.9})) == []
    assert [item.code for item in ranked(case(falling | {"eval/score": T}))] == ["still_rising"]


@pytest.mark.parametrize(("epsilon", "key"), [(0.7, "algo.epsilon_steps"), (0.05, "eval.deterministic")])
def test_a_gap_while_most_actions_are_random_points_to_epsilon(epsilon, key):
    def side(mean):
        return {"mean_return": mean, "std_return": 1.0, "episodes": 50}

    run = case({"train/epsilon": epsilon, "train/episodes": 500 * T})
    found = {"random": side(50), "sampled": side(100), "evaluated": side(10), "better": True}
    assert key in eval_gap(Case(run.record | {"eval": side(10), "diagnosis": found}, run.rows, run.config)).hint


@pytest.mark.parametrize(("rate", "warns"), [(0.01, False), (0.8, True)])
def test_an_evaluation_without_a_success_is_a_gap_only_if_successes_were_common(rate, warns):
    failures = {"mean_return": 0.0, "std_return": 0.0, "episodes": 40, "mean_episode_length": 40}
    found = dict.fromkeys(("random", "sampled", "evaluated"), failures) | {"better": False, "at_chance": True}
    for seed in range(20):
        returns = np.random.default_rng(seed).binomial(25, rate, 50) / 25
        run = case({"train/return": returns, "train/episodes": 1250 * T})
        assert bool(eval_gap(Case(run.record | {"eval": failures, "diagnosis": found}, run.rows, run.config))) == warns


def test_a_wrapper_that_leaves_no_reward_is_not_hidden_by_the_envs_own_return():
    balancing = {"train/return": 20 + NOISE, "train/episode_length": 20 + NOISE, "train/reward_rate": 0.0}
    assert ranked(case(balancing)) == []
    assert [item.code for item in ranked(case(balancing | {"train/info/wrapped_return": 0.0}))] == ["rewards_rare"]


def test_the_late_return_weighs_rows_by_their_episodes():
    rows = [
        {"step": 100, "train/return": 50.0, "train/episodes": 10},
        {"step": 950, "train/return": 1.0, "train/episodes": 40},
        {"step": 1000, "train/return": 5.0, "train/episodes": 50},
    ]
    assert Case({"steps": 1000}, rows, {}).late_return() == (2.0, 40)


def test_a_poor_clone_is_a_cause():
    warning = {"code": "clone_fits_poorly", "message": "it fits poorly.", "hint": "Log more.", "source": "model"}
    assert [item.code for item in ranked(Case({"steps": 0, "warnings": [warning]}, [], {}))] == ["clone_fits_poorly"]
