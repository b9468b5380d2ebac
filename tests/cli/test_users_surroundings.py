"""Folders whose names a shell would read, and modules that turn warnings into errors."""

import json
import re
import shutil
import subprocess
import warnings

import pytest

from rlrun.errors import tolerate_library_warnings

BRIEF = ["total_steps=1", "env.num_envs=2", "algo.rollout_steps=4", "trainer.backend=torch", "logger=none"]
STRICT = """
import warnings
from gymnasium.envs.classic_control import CartPoleEnv

{at_import}

class Pole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        {when_built}
"""


def test_a_shell_reads_the_folder_of_each_printed_command_as_it_is(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a $HOME;b"
    again = [*BRIEF, f"hydra.run.dir='{name}'"]
    texts = [cli(*again).stdout, cli(*again).stderr, cli("resume", name, "seed=3").stderr]
    record = json.loads((tmp_path / name / "run.json").read_text())
    shutil.rmtree(tmp_path / name / "checkpoints")
    for changes, command in [({"status": "running"}, "explain"), ({"steps": 0}, "eval"), ({"status": 1}, "eval")]:
        (tmp_path / name / "run.json").write_text(json.dumps(record | changes))
        result = cli(command, name)
        texts.append(result.stdout + result.stderr)
    for text in texts:
        found = re.search(
            r"(?:rlrun (?:eval|resume|explain|--config) |with (?='?init_from))(.+?)(?:`|\.?$)", text, re.M
        )
        assert found, text
        read = subprocess.run(["sh", "-c", f"printf '%s|' {found[1]}"], capture_output=True, text=True).stdout
        assert read.removeprefix("init_from=") in (f"{name}|", f"{name}/config.yaml|"), text


@pytest.mark.parametrize("place", ["at_import", "when_built"])
def test_an_env_that_turns_warnings_into_errors_trains_and_is_evaluated(train, cli, tmp_path, place):
    lines = {"at_import": "", "when_built": "", place: "warnings.filterwarnings('error')"}
    (tmp_path / "strict.py").write_text(STRICT.format(**lines))
    run = train(*BRIEF, f"env.id={tmp_path}/strict.py:Pole")
    assert run.status == "finished" and cli("eval", run.dir).returncode == 0


def test_the_users_own_warnings_stay_errors():
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("error")
        tolerate_library_warnings()
        warnings.warn_explicit("old", UserWarning, "file.py", 1, module="torch.nn")
        with pytest.raises(RuntimeWarning):
            warnings.warn_explicit("overflow", RuntimeWarning, "file.py", 1, module="torchy_market")
