"""A release of numba that drops or changes an internal which the kernels use."""

import json
import sys

import pytest

from rlrun.kernels import compiler, matmul
from rlrun.kernels.support import missing_support

BRIEF = ["total_steps=1", "env.num_envs=2", "algo.rollout_steps=4"]


@pytest.fixture
def new_numba(monkeypatch):
    yield monkeypatch
    missing_support.cache_clear()


def drop_a_module(patch):
    patch.delitem(sys.modules, "rlrun.kernels.matmul")
    patch.delattr("numba.core.cgutils")
    patch.setitem(sys.modules, "numba.core.cgutils", None)


def drop_an_option(patch):
    patch.setitem(compiler._OPTIONS, "an_option_that_is_gone", True)


def compute_wrongly(patch):
    patch.setattr(matmul, "build", lambda *_, **__: lambda c, a, b: c.fill(1))


@pytest.mark.parametrize("change", [drop_a_module, drop_an_option, compute_wrongly])
def test_it_is_noticed(new_numba, change, tmp_path):
    new_numba.setattr("numba.config.CACHE_DIR", str(tmp_path))  # a new release has a cache of its own
    change(new_numba)
    missing_support.cache_clear()
    assert missing_support()


def test_runs_go_on_in_torch_and_say_why(new_numba, train, cli, capfd):
    old = train(*BRIEF)
    assert old.record["hardware"]["backend"] == "numba"
    drop_a_module(new_numba)
    missing_support.cache_clear()
    new = train(*BRIEF)
    assert (new.status, new.record["hardware"]["backend"]) == ("finished", "torch")
    assert "cgutils" in capfd.readouterr().err
    assert json.loads(cli("eval", old.dir, "--json").stdout)["mean_return"] == old.record["eval"]["mean_return"]
    refused = cli("resume", old.dir, "total_steps=16")
    assert refused.returncode == 2 and "trainer.backend=auto or torch" in refused.stderr
    assert cli("resume", old.dir, "total_steps=16", "trainer.backend=torch").returncode == 0
