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
from rlrun.training.reporter import RunReporter
from rlrun.training.trainee import Trainee

ENV_DEATHS = ("external_crash", "env_raised", "worker_died")


def lead(config: Config, reporter: RunReporter, interrupts: Interrupts) -> list[str]:
    """Carry the run to an end that run.json records. Returns the lines that sum it up."""
    folder, hardware = reporter.folder, choose_hardware(config)
    folder.update(hardware=dataclasses.asdict(hardware) | {"devices": config.trainer.devices})
    place = f"{config.trainer.devices} × " * (config.trainer.devices > 1) + hardware.accelerator
    reporter.say(
        f"{title(config)} ({place}, {hardware.threads} thread{'s' * (hardware.threads > 1)}, {hardware.backend})"
    )
    with lead_ranks(config.trainer.devices, hardware, (config, hardware, folder.path)) as ranks:
        trainee = Trainee(config, hardware, folder, reporter, ranks)
        try:
            with trainee.working():
                status = trainee.train(interrupts)
                reporter.display.close()
                lines = [] if status == "interrupted" else _evaluate(trainee, reporter)
        except Fault as fault:
            # A scheduler signals every process of a job, so an env's own process may die of the same signal.
            if interrupts.received and fault.record.code in ENV_DEATHS:
                status, lines = "interrupted", []
                reporter.display.close()
                reporter.say(f"After the signal, {fault.record.message}")
            else:
                status, lines = "failed", []
                _record_fault(fault, reporter)
    _draw(config, reporter)
    folder.update(status=status)
    return [] if status == "failed" else _summary(config, reporter, lines)


def title(config: Config) -> str:
    parts = f"{config.algo.name} with {config.model.name} and {config.optim.name}"
    return f"{parts} on {config.env.label}, seed {config.seed}"


def _evaluate(trainee: Trainee, reporter: RunReporter) -> list[str]:
    trainee.alone()
    result, monitor = trainee.monitor.evaluate(final=True), trainee.monitor
    if monitor.best is None:
        checkpoints.save(monitor.best_file, trainee.module.weights_checkpoint() | {"best": None})
    reporter.folder.update(eval={key: value for key, value in result.items() if key != "lengths"}, best=monitor.best)
    written = trainee.task.report(trainee.module.actors, reporter.folder.path)
    for path in written:
        if path.suffix == ".png":
            reporter.tracker.image(path.stem, path)
    first, *rest = trainee.task.summary(result)
    shown = ", ".join(path.name for path in [Path("curve.png"), *written])
    return [f"  eval   {first}", *(f"         {line}" for line in rest), f"  see    {shown}"]


def _record_fault(fault: Fault, reporter: RunReporter) -> None:
    folder = reporter.folder
    record = folder.secrets.hide(fault.record.as_dict())
    reporter.display.close()
    reporter.alarm(f"{fault}\n  next   rlrun explain {shlex.quote(str(folder))}")
    folder.update(status="failed", fault=record)
    checkpoints.save(folder.bundle_file, {"record": record, **fault.evidence})
    reporter.tracker.alert(record, stop=True)


def _draw(config: Config, reporter: RunReporter) -> None:
    from rlrun.runs.curve import draw_curve

    path = reporter.folder.path / "curve.png"
    draw_curve(read_metrics(reporter.folder.metrics_file), path, title(config))
    reporter.tracker.image("curve", path)


def _summary(config: Config, reporter: RunReporter, evaluation: Sequence[str]) -> list[str]:
    record, folder = reporter.folder.record, shlex.quote(str(reporter.folder))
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
    follow_up = f"eval {folder}" + (" --decode augment" if config.env.decodes else "")
    return [
        *lines,
        f"  folder {folder}",
        f"  next   rlrun {follow_up if record['status'] == 'finished' else f'resume {folder}'}",
    ]
