"""What a guard reports: a diagnostic of cause, place and fix, and the exceptions that carry one."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass
class Diagnostic:
    """A fault or a warning, as run.json stores it. docs/reference/codes.md lists the codes."""

    code: str
    message: str
    hint: str
    source: str  # env, model, optimizer, or the kind of part: objective, estimator, algorithm or callback
    field: str | None = None
    agent: str | None = None
    env_index: int | None = None
    env_step: int | None = None
    episode: int | None = None
    last_action: Any = None
    before: str | None = None  # what led up to it, in a line
    details: str | None = None  # a traceback, or a program's last error lines
    step: int | None = None
    rank: int | None = None
    phase: str | None = None  # check or evaluation, when not in training
    public: str | None = None  # what loggers get in place of a message or details that quote the user's data

    def as_dict(self) -> dict[str, Any]:
        """The fields that are set, for JSON."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    def for_loggers(self) -> dict[str, Any]:
        """As `as_dict`, without the user's data, which stays in the run's folder."""
        if self.public is None:
            return self.as_dict()
        return dataclasses.replace(self, message=self.public, details=None, public=None).as_dict()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Diagnostic":
        """The inverse of `as_dict`. It ignores fields that it does not know."""
        return cls(**{f.name: stored[f.name] for f in dataclasses.fields(cls) if f.name in stored})

    def place(self) -> str:
        """The rank, env copy, step and agent, as far as they are known."""
        parts = [f"rank {self.rank}"] if self.rank is not None else []
        if self.env_index is not None:
            parts.append(f"{self.phase} copy {self.env_index}" if self.phase else f"copy {self.env_index}")
        if self.env_step is not None:
            parts.append(f"its step {self.env_step:,} (episode {self.episode or 1:,})")
        if self.agent is not None:
            parts.append(f"agent {self.agent}")
        action = f"; last action {self.last_action}" if self.last_action is not None else ""
        return ", ".join(parts) + (action if len(action) <= 120 else action[:117] + "...")

    def as_stop(self) -> str:
        """The text of a run that it stops."""
        when = "before training" if self.phase == "check" else f"at step {self.step or 0:,}"
        lines = [f"Stopped {when}: {self.message}"]
        rows = {"where": self.place(), "before": self.before, "fix": self.hint}
        lines += [f"  {label:<6} {text}" for label, text in rows.items() if text]
        lines += [f"    | {line}" for line in (self.details or "").rstrip().splitlines()[-12:]]
        return "\n".join(lines)

    def as_warning(self) -> str:
        """The text of a warning."""
        when = f" at step {self.step:,}" if self.step else ""
        unsaid = self.env_index is not None or (self.agent or "") not in self.message
        place = f"\n  where  {self.place()}" if unsaid else ""
        return f"Warning{when} ({self.code}): {self.message}{place}\n  fix    {self.hint}"


Warn = Callable[[Diagnostic], None]
# A warning that is left out once its cause, the second code, has been named.
SYMPTOMS = {("weights_not_moving", "judge_ties"), ("no_learning_signal", "judge_ties")}


class Fault(Exception):
    """A guard stops the run. `evidence` goes into the bundle, from which `rlrun explain` replays the fault."""

    def __init__(self, record: Diagnostic, evidence: dict[str, Any] | None = None) -> None:
        super().__init__(record)
        self.record = record
        self.evidence = evidence or {}

    def __str__(self) -> str:
        return self.record.as_stop()


class EnvError(Exception):
    """Something wrong with an env, raised where the copy and the step are not known. They are added later."""

    def __init__(self, code: str, message: str, hint: str, details: str = "", field: str | None = None) -> None:
        super().__init__(code, message, hint, details, field)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details
        self.field = field
        self.agent: str | None = None
        self.caused_by: int | None = None  # the `number` of another async copy, which took their process down

    def __str__(self) -> str:
        return self.message

    def record(self) -> Diagnostic:
        """As a diagnostic, still without the env copy and the step."""
        return Diagnostic(
            self.code, self.message, self.hint, "env", self.field, self.agent, details=self.details or None
        )
