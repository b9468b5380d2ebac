"""TensorBoard's event files, through Lightning's logger."""

import contextlib
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch.utils.tensorboard.summary import hparams

from rlrun.config.trees import flatten
from rlrun.runs.files import short_path
from rlrun.runs.lightning_tracker import LightningTracker

# The columns of the HParams page.
COMPARED = ("eval/mean_return", "eval/return", "train/return")


class TensorBoardTracker(LightningTracker):
    """Every start of a run adds one event file to `folder`."""

    def __init__(self, folder: Path, config: Mapping[str, Any], alarm: Callable[[str], None]) -> None:
        self._folder = folder
        self._board = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
        super().__init__(self._board, config, alarm)

    def begin(self, last_step: int) -> None:
        with contextlib.suppress(OSError):
            (self._folder / self._board.NAME_HPARAMS_FILE).unlink()  # or it would keep the first start's
        super().begin(last_step)
        with self.surviving():
            writer = self._board.experiment.file_writer
            # TensorBoard forgets what earlier starts logged from this step on.
            writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), last_step + 1)
            flat = flatten(self.config)
            settings = {key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()}
            for summary in hparams(settings, dict.fromkeys(COMPARED))[:2]:
                writer.add_summary(summary, last_step + 1)

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        text = " ".join(str(record[key]) for key in ("message", "hint") if record.get(key))
        self._text("fault" if stop else f"warnings/{record.get('code')}", text)

    def image(self, name: str, path: Path) -> None:
        if self._usable:
            with self.surviving(), Image.open(path) as picture:
                self._board.experiment.add_image(name, np.asarray(picture.convert("RGB")), self.step, dataformats="HWC")

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        self._text("status", summary["status"])
        super().finish(summary, exit_code, checkpoint)

    def note(self) -> str | None:
        return super().note() or f"To see the curves: tensorboard --logdir {shlex.quote(short_path(self._folder))}"

    def _text(self, tag: str, text: str) -> None:
        if self._usable:
            with self.surviving():
                # TensorBoard reads text as Markdown, in which indented lines stay as they are.
                self._board.experiment.add_text(tag, "    " + text.replace("\n", "\n    "), self.step)
