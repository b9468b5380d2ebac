import gc
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure
from PIL import Image

import rlrun

ROOT = Path(__file__).resolve().parent.parent
# Small and quiet, unless a test's own overrides, which come later, say otherwise.
QUIET = ["logger=none", "trainer.threads=1", "eval.episodes=0", "eval.final_episodes=2"]
RUN_PICTURES = ("curve.png", "equity.png", "explain.png", "tours.png")

os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", RAY_USAGE_STATS_ENABLED="0")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Collecting imports torch before any run can limit its threads' spinning, and the other workers need the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Each full collection walks the millions of objects that torch, numba and transformers have made.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True, scope="session")
def own_trust_store(tmp_path_factory):
    """The secret that signs runs stays out of the real home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data_home")))
        patch.delenv("RLRUN_TRUST", raising=False)
        yield


@pytest.fixture(autouse=True)
def blank_pictures(request, monkeypatch):
    """A run still builds its figures. Rendering them would take longer than most tests' training."""
    save = Figure.savefig

    def unless_of_a_run(figure, path, **options):
        if getattr(path, "name", None) in RUN_PICTURES:
            return Image.new("L", (1, 1)).save(path)
        return save(figure, path, **options)

    if not request.node.get_closest_marker("real_pictures"):
        monkeypatch.setattr(Figure, "savefig", unless_of_a_run)


@pytest.fixture
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public benchmark files are not at ../shared/data")
    return folder


@pytest.fixture
def train(tmp_path):
    """train("algo=a2c", "total_steps=512") runs in this process, in a fresh folder."""
    numbers = itertools.count()
    return lambda *overrides: rlrun.train([*QUIET, f"hydra.run.dir={tmp_path}/run{next(numbers)}", *overrides])


@pytest.fixture
def cli(capfd):
    """cli("eval", folder) runs a command in this process, and returns what a subprocess would."""
    from rlrun.cli.main import main

    def call(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, code, *capfd.readouterr())

    return call


@pytest.fixture
def spawn(tmp_path):
    """spawn("resume", folder) starts `python -m rlrun` as a process, which does not outlive the test."""
    started = []

    def call(*arguments, **options):
        options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(subprocess.Popen([sys.executable, "-m", "rlrun", *map(str, arguments)], **options))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.wait()
