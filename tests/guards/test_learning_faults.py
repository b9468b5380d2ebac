import json

import pytest
import torch

import rlrun
from tests import toys

SHORT = [*toys.env("Guess"), "env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=2", "total_steps=512"]


@pytest.mark.parametrize(
    ("flaw", "code", "words"),
    [
        ("deep_value", "output_shape", "value has shape [5, 1, 1], but [B] or [B, 1]"),
        ("deep_logits", "output_shape", "logits have shape [5, 1, 2], but [B, 2]"),
        ("squeezed", "output_shape", "logits have shape [2]"),
        ("detached", "no_gradient", "actor.weight, actor.bias get no gradient"),
        ("raises", "model_raised", "toys.py, line"),
        ("frozen", "all_frozen", "frozen"),
    ],
)
def test_a_flawed_model_is_stopped_before_training(train, cli, flaw, code, words):
    run = train(*SHORT, *toys.model("Net", flaw=flaw))
    fault = run.record["fault"]
    assert (run.exit_code, run.record["steps"], fault["code"], fault["source"]) == (3, 0, code, "model")
    assert words in fault["message"] and fault["hint"]
    checked = cli("check", "--json", *SHORT, *toys.model("Net", flaw=flaw))
    assert (checked.returncode, json.loads(checked.stdout)["fault"]["code"]) == (3, code)
    assert cli("explain", run.dir).returncode == 0


def test_nothing_to_optimize_has_three_different_causes(train):
    runs = [toys.model("Empty"), toys.model("Net", flaw="frozen"), toys.optim("SpentPair")]
    assert [train(*SHORT, *o).record["fault"]["code"] for o in runs] == [
        "no_parameters",
        "all_frozen",
        "spent_generator",
    ]


def test_a_critic_needs_a_value_and_reinforce_does_not(train):
    with pytest.raises(rlrun.UsageError, match="algo=reinforce"):
        train(*SHORT, *toys.model("Net", flaw="no_value"))
    for flaw, warned in (("no_value", ["no_gradient"]), ("none", [])):
        run = train(*SHORT, *toys.model("Net", flaw=flaw), "algo=reinforce")
        assert (run.status, toys.codes(run)) == ("finished", warned)


def test_a_nan_from_the_model_is_blamed_on_it_before_the_env_steps(train):
    fault = train(*SHORT, *toys.model("Net", flaw="nan_output"), "total_steps=5000").record["fault"]
    assert (fault["code"], fault["source"], fault["field"]) == ("model_not_finite", "model", "action")


def test_a_nan_gradient_under_lion_is_skipped_and_leaves_the_state_clean(train):
    run = train(*SHORT, *toys.model("Net", flaw="nan_gradient", updates="[3,4]"), "optim=lion")
    assert (run.status, run.metrics["guards/skipped_updates"], run.metrics["train/updates"]) == ("finished", 2, 14)
    assert [(w["code"], w["field"]) for w in run.record["warnings"]] == [("update_skipped", "body.bias")]
    stored = torch.load(run.dir / "checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]["optimizers"][0]
    assert all(state["momentum"].isfinite().all() for state in stored["state"].values())


def test_too_many_skips_stop_the_run(train):
    run = train(*SHORT, *toys.model("Net", flaw="nan_gradient"), "guards.max_skipped_updates=3")
    fault = run.record["fault"]
    assert (fault["code"], fault["field"], fault["step"]) == ("gradient_not_finite", "body.bias", 128)


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        (["optim.lr=1e3"], "weights_exploded"),
        (["optim.lr=1e3", "algo=a2c", "optim=lion"], "weights_exploded"),
        (["optim.lr=1e38", "optim=hybrid", "model.activation=relu"], "weights_"),
        (toys.optim("Ruinous"), "weights_not_finite"),
    ],
)
def test_an_optimizer_that_ruins_the_weights_is_blamed_and_the_good_ones_kept(train, overrides, code):
    run = train(*SHORT, *overrides)
    fault = run.record["fault"]
    assert fault["code"].startswith(code) and fault["source"] == "optimizer" and "optim.lr" in fault["hint"]
    assert all(tensor.abs().max() < 2 for tensor in toys.parameters(run).values())


def test_an_overflowing_gradient_norm_still_moves_the_weights(train):
    run = train(*SHORT, *toys.model("Net", flaw="huge_gradient"))
    assert run.metrics["guards/weight_change"] > 0
    assert toys.codes(run) == ["gradient_overflow"]


@pytest.mark.parametrize("flaw", ["dropout", "batch_norm"])
def test_the_first_ratio_is_one_despite_dropout_batch_norm_and_a_normalizer(train, flaw):
    run = train(*SHORT, *toys.model("Net", flaw=flaw), "algo.epochs=1", "model.normalize_obs=true")
    assert max(row["loss/kl"] for row in run.history) < 1e-6
    assert [(w["code"], w["field"][:5]) for w in run.record["warnings"]] == [("layer_inactive", "extra")]


@pytest.mark.parametrize(
    "overrides",
    [
        [*toys.env("Constant"), "env.num_envs=1", "algo.rollout_steps=65", "algo.minibatch_size=64", "algo.gamma=0"],
        [*toys.env("Frames"), "model=cnn", "algo=reinforce", "algo.normalize_advantages=true", "env.num_envs=1"],
        [*toys.env("Frames", brightness=255), "algo=reinforce", "algo.normalize_returns=true", "algo.rollout_steps=1"],
    ],
)
def test_degenerate_batches_give_finite_updates(train, overrides):
    run = train(*overrides, "total_steps=130", "trainer.backend=torch")
    assert (run.status, run.metrics["guards/skipped_updates"]) == ("finished", 0)
    assert all(tensor.isfinite().all() for tensor in toys.weights(run).values())


FAST = ["algo=a2c", "optim.schedule=constant"]


@pytest.mark.parametrize(
    ("overrides", "code", "key"),
    [
        (
            [
                *toys.env("Constant", box=True),
                *FAST,
                "algo.entropy_coef=0.055",
                "optim.lr=0.05",
                "total_steps=4500",
                "algo.gamma=0",
                "algo.normalize_advantages=false",
            ],
            "entropy_exploding",
            "0.055",
        ),
        ([*toys.env("Aim"), "model.init_log_std=-4.9"], "entropy_collapsed", "algo.entropy_coef"),
        (["optim.lr=1", *FAST], "entropy_collapsed", "optim.lr"),
        (["optim.lr=0.3"], "kl_runaway", "algo.target_kl"),
        (["optim.lr=3", *FAST], "step_too_large", "optim.lr"),
        (["optim.lr=0"], "weights_not_moving", "optim.lr"),
        (
            [*toys.env("Guess", reward_scale=1e6), "algo.normalize_values=false"],
            "value_loss_runaway",
            "algo.normalize_",
        ),
        ([*toys.env("Guess", scale=1e4), *toys.model("Net")], "obs_badly_scaled", "model.normalize_obs"),
        ([*toys.env("Constant"), *FAST, "total_steps=6000"], "no_learning_signal", "algo.entropy_coef"),
        (
            [*toys.env("Guess", length=-1), *FAST, "total_steps=13000", "eval.max_episode_steps=9"],
            "no_episode_end",
            "env.",
        ),
        (toys.model("Net", flaw="forced_dropout"), "policy_not_repeatable", "LayerNorm"),
    ],
)
def test_an_early_warning_comes_once_and_names_a_key(train, overrides, code, key):
    run = train("total_steps=3000", *overrides)
    found = [warning for warning in run.record["warnings"] if warning["code"] == code]
    assert run.status == "finished" and len(found) == 1
    assert key in found[0]["hint"]
    if code == "no_episode_end":
        assert "train/return" not in run.metrics and run.record["eval"]["cut_episodes"] == 2


@pytest.mark.parametrize(
    "overrides",
    [["env=cartpole"], ["env=acrobot", "algo=a2c"], ["env=pendulum"], ["model=graph_attn", "env.num_nodes=5"]],
)
def test_guards_change_nothing_in_a_healthy_run(train, overrides):
    on, off = (train(*overrides, "total_steps=2048", f"guards.enabled={enabled}") for enabled in (True, False))
    assert toys.same_weights(on, off)
    assert (on.status, on.record["warnings"]) == ("finished", [])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["cartpole", "pendulum", "acrobot", "lunarlander", "halfcheetah", "tsp", "cvrp"])
def test_presets_raise_no_warning(train, env):
    run = train(f"env={env}", *(["model=graph_attn"] if env in ("tsp", "cvrp") else []))
    assert (run.status, run.record["warnings"]) == ("finished", [])
