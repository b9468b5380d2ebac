"""Whole runs on either back end."""

import json

import pytest
import torch

from rlrun.config.compose import compose
from rlrun.errors import UsageError
from rlrun.training.assembly.backends import choose_backend
from tests.conftest import ROOT

SMALL = ["env.num_envs=2", "algo.rollout_steps=32", "optim.schedule=constant"]
CUSTOM = ["model=custom", f"model.id={ROOT}/benchmarks/plain_mlp.py:PlainMlp"]
PENDULUM = ["env.id=Pendulum-v1", "model.normalize_obs=true", "algo.normalize_returns=true"]


def weights(run):
    state = torch.load(run.dir / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]
    return torch.cat([value.double().ravel() for value in state.values()])


def record(run):
    return json.loads((run.dir / "run.json").read_text())


@pytest.mark.parametrize(
    "setting",
    [["algo=ppo"], ["algo=a2c", "env.id=FrozenLake-v1"], ["algo=reinforce"], ["algo=ppo", *PENDULUM], CUSTOM],
    ids=["ppo", "a2c", "reinforce", "box", "custom"],
)
def test_both_back_ends_train_to_the_same_weights(train, setting):
    runs = [train(*SMALL, *setting, "total_steps=256", f"trainer.backend={b}") for b in ("torch", "numba")]
    assert [record(run)["hardware"]["backend"] for run in runs] == ["torch", "numba"]
    torch.testing.assert_close(*map(weights, runs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("first", "second"), [("torch", "numba"), ("numba", "torch")])
def test_a_run_resumes_exactly_on_its_own_back_end_and_closely_on_the_other(train, cli, first, second):
    whole, same, other = (
        train(*SMALL, *PENDULUM, f"trainer.backend={first}", f"total_steps={n}") for n in (256, 128, 128)
    )
    assert not torch.allclose(weights(same), weights(whole), atol=1e-3)
    assert cli("resume", same.dir, "total_steps=256").returncode == 0
    assert torch.equal(weights(same), weights(whole))
    assert cli("resume", other.dir, "total_steps=256", f"trainer.backend={second}").returncode == 0
    assert record(other)["hardware"]["backend"] == second
    torch.testing.assert_close(weights(other), weights(whole), rtol=1e-4, atol=1e-5)


def test_eval_repeats_the_final_evaluation_of_a_compiled_run(train, cli):
    run = train(*SMALL, *PENDULUM, "total_steps=128")
    assert record(run)["hardware"]["backend"] == "numba"
    assert json.loads(cli("eval", run.dir, "--json").stdout)["mean_return"] == record(run)["eval"]["mean_return"]


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_ruinous_learning_rate_is_blamed_on_the_optimizer(cli, tmp_path, backend):
    settings = ["logger=none", "optim.lr=1e3", f"trainer.backend={backend}", f"hydra.run.dir={tmp_path}/run"]
    assert cli(*SMALL, *settings).returncode == 3
    assert json.loads((tmp_path / "run" / "run.json").read_text())["fault"]["source"] == "optimizer"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("algo.objective=my:Loss", "algo.objective"),
        ("env=tsp", "env=tsp"),
        ("trainer.precision=bf16-mixed", "bf16-mixed"),
    ],
)
def test_the_rule_leaves_to_torch_what_the_kernels_do_not_cover(setting, named):
    assert chosen(setting) == "torch"
    with pytest.raises(UsageError, match=named):
        chosen(setting, "trainer.backend=numba")


def test_the_rule_takes_the_kernels_for_small_mlps_on_a_cpu():
    assert chosen() == chosen(*CUSTOM) == chosen("model.hidden_sizes=[512]", "trainer.backend=numba") == "numba"
    assert chosen("model.hidden_sizes=[512]") == chosen("trainer.backend=torch") == "torch"
    assert chosen(device="cuda") == "torch"


def test_the_rule_takes_torch_while_numba_is_switched_off(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert chosen() == "torch"


def chosen(*overrides, device="cpu"):
    return choose_backend(compose(list(overrides), []).config, torch.device(device))
