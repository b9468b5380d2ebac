import json
import os
import pty
import subprocess
import sys

import pytest

from tests.conftest import QUIET, ROOT


@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["wheel", "git"])
@pytest.mark.slow
def test_installed_outside_the_checkout_it_runs_in_any_folder(tmp_path, source):
    if source.startswith("git") and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True, capture_output=True)
    script = (
        "import sys; from rlrun.cli.main import main; from rlrun.config.groups import CONF_DIR; "
        "print(CONF_DIR, file=sys.stderr); sys.exit(main(sys.argv[1:]))"
    )
    arguments = ["--json", *QUIET, "total_steps=64", "algo=a2c", "trainer.backend=torch"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stderr.startswith(f"{tmp_path}/site/rlrun/conf")
    assert json.loads(result.stdout)["dir"].startswith(f"{tmp_path}/outputs/")


def test_a_terminal_gets_a_bar_and_no_third_party_noise(spawn):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    process = spawn("total_steps=5000", stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0
    assert "━" in shown.decode() and "steps/s" in shown.decode() and "wandb sync" in shown.decode()
    assert not any(word in shown.decode() for word in ("Lightning", "GPU available", "wandb:", "Warning"))
