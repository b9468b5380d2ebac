import json
import os
import shutil
import subprocess
import sys

from rlrun.config.groups import CONF_DIR
from tests.conftest import QUIET, ROOT


def test_with_the_domains_deleted_cartpole_still_trains(tmp_path):
    shutil.copytree(ROOT / "rlrun", tmp_path / "rlrun", ignore=shutil.ignore_patterns("domains"))
    shutil.copytree(CONF_DIR, tmp_path / "conf")
    script = (
        "import sys; from rlrun.cli.main import COMMANDS, main; assert 'solve' not in COMMANDS; "
        "assert main(['env=portfolio']) == 2; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, "--json", *QUIET, "total_steps=64", "trainer.backend=torch"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["status"] == "finished"
