"""A run as `rlrun.train` returns it."""

from pathlib import Path
from typing import Any

from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics


class Run:
    """A run that has ended: its `dir`, its `status`, and its run.json as `record`."""

    def __init__(self, folder: RunFolder, exit_code: int) -> None:
        self.dir: Path = folder.path
        self.record: dict[str, Any] = folder.secrets.hide(folder.record)  # run.json
        self.status: str = folder.record["status"]
        self.exit_code = exit_code
        self._metrics_file = folder.metrics_file

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of metrics.jsonl."""
        return read_metrics(self._metrics_file)

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of every metric, and the final evaluation as `eval/mean_return`."""
        latest = {key: value for row in self.history for key, value in row.items()}
        return latest | ({"eval/mean_return": self.record["eval"]["mean_return"]} if self.record["eval"] else {})

    def __repr__(self) -> str:
        return f"Run(dir={str(self.dir)!r}, status={self.status!r})"
