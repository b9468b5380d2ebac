"""What a run tells an experiment tracker."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Tracker:
    """The tracker that does nothing, for `logger=none` and for ranks other than 0.

    In a subclass no method may raise, and only `finish` may wait: tracking never ends or stalls a run.
    """

    def log(self, row: Mapping[str, float]) -> None:
        """Record one row of metrics. `row["step"]` is its place on the env-step axis."""

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        """Record a guard's warning, or with `stop` the fault that ended the run."""

    def image(self, name: str, path: Path) -> None:
        """Record a picture. The file must stay in place until `finish` returns."""

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """End the run, as failed unless `exit_code` is 0, and store `checkpoint` if given."""

    def note(self) -> str | None:
        """One line for the user: where the run went, or why it did not. It is final after `finish`."""
        return None
