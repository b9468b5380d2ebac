"""How a sweep and the workers of a cluster talk: through files in the sweep's folder.

A ticket holds a job's Launch. A worker runs the job while its ticket exists, keeps a heartbeat, and
leaves the exit code. Files reach every launcher's workers, and the runs need a shared folder anyway.
"""

import contextlib
import dataclasses
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from rlrun.runs.files import despite_stale_handles
from rlrun.sweep.launch import Launch

HEARTBEAT_SECONDS = 1.0
# Network file systems show another machine's writes late.
SILENCE_SECONDS = 70.0


@dataclass
class Ticket:
    """One job's files. One that cannot be read for a while is taken to be as it was."""

    folder: Path
    number: int
    _last_beat: tuple[str, float] = field(default=("", 0.0), repr=False)
    _last_read: dict[str, str] = field(default_factory=dict, repr=False)

    def issue(self, launch: Launch) -> None:
        despite_stale_handles(lambda: self._file("job").write_text(json.dumps(dataclasses.asdict(launch))))

    def withdraw(self) -> None:
        self._remove("job")

    def launch(self) -> Launch | None:
        """What to run, or None once the ticket is withdrawn."""
        text = self._read("job")
        return Launch(**json.loads(text)) if text else None

    def beat(self) -> None:
        self._write("alive", str(time.time()))

    def leave(self, code: int | None) -> None:
        """The worker is going: with the job's exit code, or with None when the job is to run again."""
        if code is not None:
            self._write("exit", str(code))
        self._remove("alive")

    def give_up(self, reason: str) -> None:
        """The scheduler has ended the job, and will not start it again."""
        self._write("lost", reason)

    def why_lost(self) -> str:
        return self._read("lost")

    def exit_code(self) -> int | None:
        return int(text) if (text := self._read("exit")) else None

    def is_alive(self) -> bool:
        """Whether a worker has the job. Beats are timed by this machine's clock, since clocks differ."""
        beat = self._read("alive")
        if beat != self._last_beat[0]:
            self._last_beat = beat, time.monotonic()
        return bool(beat) and time.monotonic() - self._last_beat[1] < SILENCE_SECONDS

    def _file(self, kind: str) -> Path:
        return self.folder / f"{self.number}.{kind}"

    def _read(self, kind: str) -> str:
        try:
            self._last_read[kind] = despite_stale_handles(self._file(kind).read_text)
        except FileNotFoundError:
            self._last_read[kind] = ""
        except OSError:
            pass
        return self._last_read.get(kind, "")

    def _write(self, kind: str, text: str) -> None:
        draft = self._file(f"{kind}.draft")

        def write() -> None:
            draft.write_text(text)
            draft.replace(self._file(kind))

        with contextlib.suppress(OSError):  # as when the sweep has ended and removed the folder
            despite_stale_handles(write)

    def _remove(self, kind: str) -> None:
        with contextlib.suppress(OSError):
            despite_stale_handles(self._file(kind).unlink)
