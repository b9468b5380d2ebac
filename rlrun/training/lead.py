"""Rank 0's conduct of a run: training it, then its evaluation, pictures and summary, or its fault."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlrun.config.schema import Config
from rlrun.guards.records import Fault
from rlrun.runs import checkpoints
from rlrun.runs.metrics import read_metrics
from rlrun.training.distributed import lead_ranks
from rlrun.training.hardware import choose_hardware
from rlrun.training.interrupts import Interrupts
from rlrun.training.journal import RunJournal
from rlrun.training.trainee import Trainee

ENV_DEATHS = ("external_crash", "env_raised", "worker_died")


def lead(config: Config, journal: RunJournal, interrupts: Interrupts) -> list[str]:
    """Carry the run to an end that run.json records. Returns the lines that sum it up."""
    folder, hardware = journal.folder, choose_hardware(config)
    folder.update(hardware=dataclasses.asdict(hardware) | {"devices": config.trainer.devices})
    place = f"{config.trainer.devices} × " * (config.trainer.devices > 1) + hardware.accelerator
    journal.say(
        f"{title(config)} ({place}, {hardware.threads} thread{'s' * (hardware.threads > 1)}, {hardware.backend})"
    )
    with lead_ranks(config.trainer.devices, hardware, (config, hardware, folder.path)) as ranks:
        trainee = Trainee(config, hardware, folder, journal, ranks)
        try:
            with trainee.working():
                status = trainee.train(interrupts)
                journal.display.close()
                lines = [] if status == "interrupted" else _evaluate(trainee, journal)
        except Fault as fault:
            # A scheduler signals every process of a job, so an env's own process may die of the same signal.
            if interrupts.received and fault.record.code in ENV_DEATHS:
                status, lines = "interrupted", []
                journal.display.close()
                journal.say(f"After the signal, {fault.record.message}")
            else:
                status, lines = "failed", []
                _record_fault(fault, journal)
    _draw(config, journal)
    folder.update(status=status)
    return [] if status == "failed" else _summary(config, journal, lines)


def title(config: Config) -> str:
    env = Path(getattr(config.env, "id", "")).name if config.env.name in ("gym", "pettingzoo", "problem") else ""
    parts = f"{config.algo.name} with {config.model.name} and {config.optim.name}"
    return f"{parts} on {env or config.env.name}, seed {config.seed}"


def _evaluate(trainee: Trainee, journal: RunJournal) -> list[str]:
    trainee.alone()
    result, monitor = trainee.monitor.evaluate(final=True), trainee.monitor
    if monitor.best is None:
        checkpoints.save(monitor.best_file, trainee.module.weights_checkpoint() | {"best": None})
    journal.folder.update(eval={key: value for key, value in result.items() if key != "lengths"}, best=monitor.best)
    written = trainee.task.report(trainee.module.actors, journal.folder.path)
    for path in written:
        if path.suffix == ".png":
            journal.tracker.image(path.stem, path)
    first, *rest = trainee.task.summary(result)
    shown = ", ".join(path.name for path in [Path("curve.png"), *written])
    return [f"  eval   {first}", *(f"         {line}" for line in rest), f"  see    {shown}"]


def _record_fault(fault: Fault, journal: RunJournal) -> None:
    folder = journal.folder
    record = folder.secrets.hide(fault.record.as_dict())
    journal.display.close()
    journal.alarm(f"{fault}\n  next   rlrun explain {shlex.quote(str(folder))}")
    folder.update(status="failed", fault=record)
    checkpoints.save(folder.bundle_file, {"record": record, **fault.evidence})
    journal.tracker.alert(record, stop=True)


def _draw(config: Config, journal: RunJournal) -> None:
    from rlrun.runs.curve import draw_curve

    path = journal.folder.path / "curve.png"
    draw_curve(read_metrics(journal.folder.metrics_file), path, title(config))
    journal.tracker.image("curve", path)


def _summary(config: Config, journal: RunJournal, evaluation: Sequence[str]) -> list[str]:
    record, folder = journal.folder.record, shlex.quote(str(journal.folder))
    verb = {
        "finished": "Finished",
        "timed_out": "Stopped at trainer.max_time after",
        "interrupted": "Interrupted and saved after",
    }
    lines = [
        f"{verb[record['status']]} {record['steps']:,} steps in {record['train_seconds']:.1f} s.",
        *evaluation,
    ]
    if record["warnings"]:
        lines.append(f"  warned {', '.join(dict.fromkeys(warning['code'] for warning in record['warnings']))}")
    follow_up = f"eval {folder}" + (" --decode augment" if config.env.kind == "problem" else "")
    return [
        *lines,
        f"  folder {folder}",
        f"  next   rlrun {follow_up if record['status'] == 'finished' else f'resume {folder}'}",
    ]
