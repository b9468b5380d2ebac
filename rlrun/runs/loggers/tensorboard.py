"""TensorBoard's event files, through Lightning's logger."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import loggers
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch.utils.tensorboard.summary import hparams

from rlrun.config.trees import flatten
from rlrun.runs.files import short_path
from rlrun.runs.loggers.group import RunLogging, final_metrics

# The columns of the HParams page.
COMPARED = ("eval/mean_return", "eval/return", "train/return")


class TensorBoardLogger(RunLogging, loggers.TensorBoardLogger):
    """Every start of a run adds one event file to `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False)
        self._folder = folder

    def log_start(self, last_step: int) -> None:
        """Have TensorBoard forget what earlier starts logged after `last_step`, and show this start's config."""
        (self._folder / self.NAME_HPARAMS_FILE).unlink(missing_ok=True)  # or it would keep the first start's
        self.save()
        writer = self.experiment.file_writer
        writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), last_step + 1)
        flat = flatten(self.hparams)  # type: ignore[arg-type]
        settings = {key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()}
        for summary in hparams(settings, dict.fromkeys(COMPARED))[:2]:
            writer.add_summary(summary, last_step + 1)

    def log_alert(self, record: Mapping[str, Any], stop: bool, step: int) -> None:
        """Record a warning or a fault as text."""
        text = " ".join(str(record[key]) for key in ("message", "hint") if record.get(key))
        self._log_text("fault" if stop else f"warnings/{record.get('code')}", text, step)

    def log_picture(self, name: str, path: Path, step: int) -> None:
        """Record an image."""
        with Image.open(path) as picture:
            self.experiment.add_image(name, np.asarray(picture.convert("RGB")), step, dataformats="HWC")

    def log_outcome(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """Record the status and the final evaluation."""
        self._log_text("status", summary["status"], summary["steps"])
        self.log_metrics(final_metrics(summary), summary["steps"])

    def note(self) -> str:
        """The command that shows the run."""
        return f"To see the curves: tensorboard --logdir {shlex.quote(short_path(self._folder))}"

    def _log_text(self, tag: str, text: str, step: int) -> None:
        # TensorBoard reads text as Markdown, in which indented lines stay as they are.
        self.experiment.add_text(tag, "    " + text.replace("\n", "\n    "), step)
