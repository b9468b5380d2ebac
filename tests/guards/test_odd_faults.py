import json

import pytest
import torch

from rlrun.models.distributions import Categorical
from tests import oddities, toys

FILE = oddities.__file__
SMALL = ["env.num_envs=1", "algo.rollout_steps=24", "algo.epochs=1", "total_steps=96"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([f"env.id={FILE}:Exits"], {"code": "env_raised", "env_index": 0, "env_step": 41}),
        ([f"env.id={FILE}:wrapped_old_env"], {"code": "old_gym_api"}),
        ([f"env.id={FILE}:DiesAtBirth", "env.vectorization=async"], {"code": "worker_died", "source": "env"}),
        (["model=custom", f"model.id={FILE}:OneHead"], {"code": "no_gradient", "field": "head.weight"}),
    ],
)
def test_a_fault_in_an_unusual_place_is_still_a_stop(train, overrides, expected):
    run = train(*SMALL, *overrides)
    assert run.exit_code == 3 and expected.items() <= run.record["fault"].items()


@pytest.mark.slow
def test_an_async_env_may_use_classes_of_its_own_file(train):
    runs = [train(*SMALL, f"env.id={FILE}:OwnClasses", f"env.vectorization={way}") for way in ("async", "sync")]
    assert runs[0].status == "finished" and toys.same_weights(*runs)


def test_a_script_that_exits_on_import_is_a_usage_error(cli, tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    result = cli("check", f"env.id={tmp_path}/script.py:Env")
    assert result.returncode == 2 and "script.py, line 1" in result.stderr


def test_a_masked_action_loses_even_to_a_logit_of_minus_infinity():
    choice = Categorical(torch.tensor([[0.0, -torch.inf]]), [2], torch.tensor([[False, True]]))
    assert choice.sample(None).item() == 1


@pytest.mark.slow
def test_an_env_can_read_its_rank_from_the_environment(train):
    run = train(*SMALL, "total_steps=200", f"env.id={FILE}:bad_on_rank_one", "trainer.devices=2")
    assert (run.record["fault"]["rank"], run.record["fault"]["env_step"]) == (1, 45)


def test_a_layer_that_uses_its_batchs_statistics_is_named(train):
    warning = train(*SMALL, "model=custom", f"model.id={FILE}:Centred").record["warnings"][0]
    assert (warning["code"], warning["field"]) == ("policy_not_repeatable", "centre (Centre)")
    assert "other rows" in warning["message"] and "dimension 0" in warning["hint"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_callers_warning_filter_does_not_change_the_fault(train):
    assert train(*SMALL, *toys.env("Faulty", fault="huge_obs")).record["fault"]["code"] == "obs_too_large"


def test_a_run_that_ends_without_any_learning_signal_says_so(train):
    assert "no_learning_signal" in toys.codes(train(*toys.env("Constant", length=30), "total_steps=6000"))


def test_json_stays_valid_when_unguarded_returns_are_not(train, cli):
    faulty = [*toys.env("Faulty", fault="nan_reward", at=2), "guards.enabled=false"]
    assert json.loads(cli("eval", train(*SMALL).dir, "--json", *faulty).stdout)["mean_return"] is None
