"""Each needs a fresh interpreter, in which nothing has been imported yet."""

import subprocess
import sys

import pytest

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

from rlrun.compat.light_import import _disable

hidden = _disable(lambda: torch.compiler.is_compiling())
assert torch.compile(lambda x: (x + 1, hidden()), backend="eager")(torch.ones(1))[1] is False
"""

ANOTHER_RELEASE = """
import sys
from rlrun.compat import light_import

light_import._disable = None  # as if Lightning asked for something that the stand-in lacks
light_import.import_lightning()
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
