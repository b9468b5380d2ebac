"""Weights & Biases as a Lightning logger, whose client runs in a process of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from rlrun.runs.loggers.group import RunLogging
from rlrun.runs.loggers.wandb_client import WandbClient


class WandbLogger(RunLogging, Logger):
    """Each method is a message to the worker of `client`."""

    def __init__(self, client: WandbClient) -> None:
        super().__init__()
        self._client = client

    @property
    def name(self) -> str:
        """The logger's name."""
        return "wandb"

    @property
    def version(self) -> str:
        """Empty, since a resumed run is the same run."""
        return ""

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        """Do nothing: the client has started the run with its whole config."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Record values at an env step, by default the latest."""
        self._client.send("log", metrics=metrics, step=step)

    def log_start(self, last_step: int) -> None:
        """Say from which step this start repeats an earlier one."""
        self._client.send("rewind", step=last_step)

    def log_alert(self, record: Mapping[str, Any], stop: bool, step: int) -> None:
        """Put a warning or a fault into the summary, and raise an alert."""
        self._client.send("alert", record=record, stop=stop)

    def log_picture(self, name: str, path: Path, step: int) -> None:
        """Record an image."""
        self._client.send("image", name=name, path=path.absolute())

    def log_rows(self, name: str, rows: Sequence[Mapping[str, Any]], step: int) -> None:
        """Record a table."""
        self._client.send("table", name=name, rows=rows)

    def log_outcome(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """End the wandb run, and wait for its upload."""
        self._client.finish(summary, exit_code, checkpoint)

    def abandon(self) -> None:
        """End the wandb run as failed."""
        self._client.finish({"status": "failed"}, 3, None)

    def note(self) -> str | None:
        """The run's address, or the command that uploads it."""
        return self._client.note()
