import json
import re
from pathlib import Path

import pytest

import rlrun
from tests import toys

ROOT = Path(rlrun.__file__).parent.parent
SHORT = ["env.num_envs=2", "algo.rollout_steps=32", "algo.epochs=2", "total_steps=5000"]


def explained(cli, run, *arguments):
    result = cli("explain", run.dir, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_an_env_fault_is_replayed_from_its_seed_and_actions(train, cli):
    run = train(*toys.env("Diverging"), *SHORT)
    assert "grew from" in run.record["fault"]["before"] and "4e+17 over the last" in run.record["fault"]["before"]
    found = explained(cli, run)
    assert found["reproduced"] and found["recent_values"][-1] == pytest.approx(4e17)
    assert "Reproduced" in cli("explain", run.dir).stdout


def test_a_fault_that_hangs_on_earlier_episodes_is_said_not_to_reproduce(train, cli):
    run = train(*toys.env("Faulty", fault="nan_obs"), *SHORT)
    assert explained(cli, run)["reproduced"] is False
    assert "did not reproduce" in cli("explain", run.dir).stdout


@pytest.mark.parametrize(("flaw", "layer"), [("nan_output", "root (Root)"), ("nan_gradient", "extra (Identity)")])
def test_a_model_fault_is_traced_to_its_layer(train, cli, flaw, layer):
    found = explained(cli, train(*toys.env("Guess"), *toys.model("Net", flaw=flaw), *SHORT))
    assert found["reproduced"] and layer in found["layer"]


def test_a_model_fault_is_traced_to_its_loss_term(train, cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "from tests.toys import Net\n"
        "class Huge(Net):\n"
        "    def forward(self, obs):\n"
        "        logits, value = super().forward(obs)\n"
        "        return logits, value * 1e25\n"
    )
    run = train(*SHORT, "model=custom", f"model.id={tmp_path}/net.py:Huge")
    assert run.record["fault"]["code"] == "loss_not_finite"
    assert explained(cli, run)["loss_term"] == "value"


def test_an_optimizers_fault_is_replayed(train, cli):
    assert explained(cli, train("optim.lr=1e3"))["reproduced"]


@pytest.mark.real_pictures
def test_a_healthy_run_has_nothing_to_explain(train, cli):
    assert "No fault: the run is finished" in cli("explain", train("total_steps=1").dir).stdout


def test_the_broken_example_can_be_run_explained_fixed_and_resumed(train, cli, tmp_path):
    file = tmp_path / "broken_env.py"
    file.write_text((ROOT / "examples/broken_env.py").read_text())
    run = train(f"env.id={file}:Thermostat", "total_steps=30000")
    assert (run.record["fault"]["field"], explained(cli, run)["reproduced"]) == ("obs[2]", True)
    file.write_text(file.read_text().replace("np.sqrt(self.fuel / 62)", "np.sqrt(max(self.fuel, 0) / 62)"))
    assert explained(cli, run)["reproduced"] is False
    resumed = cli("resume", run.dir)
    assert resumed.returncode == 0 and "has changed" in resumed.stdout and "fresh episodes" in resumed.stdout


def test_every_code_is_in_the_docs():
    source = "\n".join(path.read_text() for path in (ROOT / "rlrun").rglob("*.py"))
    docs = "\n".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    codes = set(re.findall(r'(?:EnvError|Diagnostic|_record|_fault)\(\s*"(\w+)"', source))
    assert len(codes) > 25
    assert {code for code in codes if f"`{code}`" not in docs} == set()
