"""What a run says of itself at its start and its end."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlrun.config.schema import Config
from rlrun.runs.folder import RunFolder

if TYPE_CHECKING:
    from rlrun.training.hardware import Hardware


def title(config: Config) -> str:
    """The run's algorithm, model, optimizer, env and seed."""
    parts = f"{config.algo.name} with {config.model.name} and {config.optim.name}"
    return f"{parts} on {config.env.label}, seed {config.seed}"


def opening(config: Config, hardware: "Hardware") -> str:
    """The first line of a run: its title, and what it runs on."""
    place = f"{config.trainer.devices} × " * (config.trainer.devices > 1) + hardware.accelerator
    threads = f"{hardware.threads} thread{'s' * (hardware.threads > 1)}"
    compiled = ", compiled env" * (getattr(config.env, "vectorization", None) == "compiled")
    return f"{title(config)} ({place}, {threads}, {hardware.backend}{compiled})"


def summary(config: Config, run: RunFolder, evaluation: Sequence[str]) -> list[str]:
    """The last lines of a run: how it ended, its `evaluation`, and the command to try next."""
    record, folder = run.record, shlex.quote(str(run))
    verb = {
        "finished": "Finished early, as asked, after" if record.get("stopped_early") else "Finished",
        "timed_out": "Stopped at trainer.max_time after",
        "interrupted": "Interrupted and saved after",
    }
    lines = [
        f"{verb[record['status']]} {record['steps']:,} steps in {record['train_seconds']:.1f} s.",
        *evaluation,
    ]
    if record["warnings"]:
        lines.append(f"  warned {', '.join(dict.fromkeys(warning['code'] for warning in record['warnings']))}")
    follow_up = f"eval {folder}" + (" --decode augment" if config.env.decodes else "")
    if any(warning["code"] in ("not_learning", "eval_gap") for warning in record["warnings"]):
        follow_up = f"explain {folder}"
    return [
        *lines,
        f"  folder {folder}",
        f"  next   rlrun {follow_up if record['status'] == 'finished' else f'resume {folder}'}",
    ]
