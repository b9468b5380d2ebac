"""What a run tells an experiment tracker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

LOGGER_FAILED = "A logger failed"  # how the note begins


class Tracker:
    """The tracker that does nothing, for `logger=none` and for ranks other than 0.

    In a subclass no method may raise: tracking never ends a run.
    """

    def begin(self, last_step: int) -> None:
        """Rows are about to come, from after `last_step`. Any later ones of an earlier start are void."""

    def log(self, row: Mapping[str, float]) -> None:
        """Record one row of metrics. `row["step"]` is its place on the env-step axis."""

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        """Record a guard's warning, or with `stop` the fault that ended the run."""

    def image(self, name: str, path: Path) -> None:
        """Record a picture. The file must stay in place until `finish` returns."""

    def table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Record a table, given as rows that all have the same keys."""

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        """End the run, as failed unless `exit_code` is 0, and store `checkpoint` if given."""

    def abandon(self) -> None:
        """End the run as failed, in place of `finish`, when its folder is no longer its own to write to."""
        self.finish({"status": "failed"}, 3, None)

    def note(self) -> str | None:
        """What to tell the user: where the run went, or why it did not. It is final after `finish`."""
        return None

    def loggers(self) -> list["Logger"]:
        """What callbacks find as `trainer.loggers`."""
        return []


class Trackers(Tracker):
    """Several trackers as one."""

    def __init__(self, members: Sequence[Tracker]) -> None:
        self._members = members

    def begin(self, last_step: int) -> None:
        for member in self._members:
            member.begin(last_step)

    def log(self, row: Mapping[str, float]) -> None:
        for member in self._members:
            member.log(row)

    def alert(self, record: Mapping[str, Any], stop: bool) -> None:
        for member in self._members:
            member.alert(record, stop)

    def image(self, name: str, path: Path) -> None:
        for member in self._members:
            member.image(name, path)

    def table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        for member in self._members:
            member.table(name, rows)

    def finish(self, summary: Mapping[str, Any], exit_code: int, checkpoint: Path | None) -> None:
        for member in self._members:
            member.finish(summary, exit_code, checkpoint)

    def abandon(self) -> None:
        for member in self._members:
            member.abandon()

    def note(self) -> str | None:
        return "\n".join(filter(None, (member.note() for member in self._members))) or None

    def loggers(self) -> list["Logger"]:
        return [logger for member in self._members for logger in member.loggers()]
