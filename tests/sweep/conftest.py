import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import rlrun
from rlrun.cli import sweep as command


class Bench:
    """Runs sweeps into ./s, in this process or in one of their own, and reads what they leave."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "s"
        self.processes = []

    def run(self, *overrides):
        return command.main([*overrides, "hydra.sweep.dir=s"])

    def resume(self, *overrides):
        return command.resume(self.folder, list(overrides), as_json=False)

    def spawn(self, *overrides, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        argv = [sys.executable, "-m", "rlrun", "-m", *overrides, "hydra.sweep.dir=s"]
        self.processes.append(subprocess.Popen(argv, start_new_session=True, **options))
        return self.processes[-1]

    def jobs(self):
        return json.loads((self.folder / "sweep.json").read_text())["jobs"]

    def statuses(self):
        return [job["status"] for job in self.jobs()]

    def run_json(self, job):
        return json.loads((self.folder / str(job) / "run.json").read_text())

    def notes(self, name="starts"):
        path = self.root / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def survivors(self):
        """Live processes that were started in the test's folder."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != psutil.Process().pid and Path(process.cwd()) == self.root:
                    found.append(process)
        return found

    @staticmethod
    def wait_until(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.1)


@pytest.fixture
def real(tmp_path, monkeypatch):
    """Sweeps of real runs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    bench = Bench(tmp_path)
    yield bench
    for process in bench.processes:
        with process:
            process.kill()


@pytest.fixture
def bench(real):
    """Sweeps whose jobs are played by stand_in.py."""
    package = real.root / "rlrun"
    package.mkdir()
    (package / "__init__.py").write_text(f"__path__.append({str(Path(rlrun.__file__).parent)!r})\n")
    shutil.copy(Path(__file__).with_name("stand_in.py"), package / "__main__.py")
    (package / "sweep").mkdir()
    (package / "sweep/__init__.py").write_text(f"__path__.append({str(Path(rlrun.__file__).parent / 'sweep')!r})\n")
    (package / "sweep/preload.py").write_text("preload = lambda *_: None\n")
    return real
