"""Each needs a fresh interpreter, in which nothing has been imported yet."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SHORT_RUN = """
import sys
import rlrun

run = rlrun.train(["total_steps=256", "logger=none", "trainer.backend=torch", f"hydra.run.dir={sys.argv[1]}"])
assert run.record["status"] == "finished"
spared = {"torch._dynamo", "sympy", "torchmetrics.functional", "scipy.signal", "transformers", "pandas"}
assert not spared & sys.modules.keys(), spared & sys.modules.keys()
"""

OWN_LIGHTNING = """
import importlib.util
import lightning
import torch
import torchmetrics.classification
from torchmetrics import MeanMetric

assert torchmetrics.__version__ and importlib.util.find_spec("torchmetrics").origin.endswith("__init__.py")
assert torchmetrics.metric.Metric is lightning.pytorch.core.module.Metric

class Own(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.mean = torch.nn.Linear(1, 1), MeanMetric()

    def training_step(self, batch):
        return self.layer(batch).sum()

    def on_train_batch_end(self, outputs, batch, index):
        self.mean(batch)
        self.log("mean", self.mean, on_step=False, on_epoch=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
trainer.fit(torch.compile(Own(), backend="eager"), torch.utils.data.DataLoader(torch.tensor([1.0, 3.0])))
assert trainer.callback_metrics["mean"] == 2

from rlrun.training.imports import _disable

hidden = _disable(lambda: torch.compiler.is_compiling())
assert torch.compile(lambda x: (x + 1, hidden()), backend="eager")(torch.ones(1))[1] is False
"""

ANOTHER_RELEASE = """
import sys
from rlrun.training import imports

imports._disable = None  # as if Lightning asked for something that the stand-in lacks
imports.import_lightning()
import lightning, torch._dynamo

assert lightning.fabric.wrappers.OptimizedModule is torch._dynamo.OptimizedModule
assert lightning.Trainer(logger=False, accelerator="cpu")
"""


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_run_leaves_out_the_libraries_that_it_does_not_use(tmp_path):
    python(SHORT_RUN, tmp_path / "run")


@pytest.mark.slow
def test_after_a_run_the_users_own_lightning_has_its_metrics_and_compiler(tmp_path):
    python(SHORT_RUN + OWN_LIGHTNING, tmp_path / "run")


@pytest.mark.slow
def test_a_lightning_that_wants_more_gets_it():
    python(ANOTHER_RELEASE)


LIBRARY = '#include <stdio.h>\n__attribute__((destructor)) static void end(void) { printf("%s ", NAME); }'
ENDING = """
import atexit, ctypes, sys
from rlrun.training.quick_end import end_quickly

ctypes.CDLL("./early.so")
end_quickly()
atexit.register(print, "python", end=" ", flush=True)
for name in sys.argv[1:]:
    ctypes.CDLL(f"./{name}.so")
sys.exit(7)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or not shutil.which("cc"), reason="needs glibc and a C compiler")
def test_destructors_are_skipped_only_while_no_library_of_the_users_is_loaded(tmp_path):
    for name in ("early", "users"):
        command = ["cc", "-shared", "-fPIC", f'-DNAME="{name}"', "-o", f"{name}.so", "-xc", "-"]
        subprocess.run(command, input=LIBRARY, text=True, cwd=tmp_path, check=True)
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"} | {"PYTHONPATH": str(ROOT)}
    for loaded, expected in [([], {"python"}), (["users"], {"python", "early", "users"})]:
        command = [sys.executable, "-c", ENDING, *loaded]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
        assert (done.returncode, set(done.stdout.split())) == (7, expected)


LEFT_OPEN = """
import sys
from rlrun.training.imports import without_collection

with without_collection(freeze=True):
    cache = []
    cache.append(cache)
cache.append(open(sys.argv[1], "w"))
cache[1].write("kept")
"""


def test_a_file_that_only_a_frozen_object_holds_is_still_written(tmp_path):
    python(LEFT_OPEN, tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "kept"
