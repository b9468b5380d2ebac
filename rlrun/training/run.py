"""One run, from its prepared folder to its status and its summary."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import signal
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.job_settings import job_settings
from rlrun.config.memory import check_memory
from rlrun.config.schema import Config
from rlrun.config.user_code import describe
from rlrun.guards.diagnostics import Fault
from rlrun.processes import limit_thread_spinning
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics
from rlrun.training.interrupts import Interrupts, leaving_when_stuck
from rlrun.training.loggers import build_loggers, finish_loggers
from rlrun.training.memory import blame_sizes, naming_sizes
from rlrun.training.reporter import RunReporter

if TYPE_CHECKING:
    from rlrun.training.hardware import Hardware

EXIT_CODES = {"finished": 0, "timed_out": 0, "failed": 3}
ENV_DEATHS = ("external_crash", "env_raised", "worker_died")


def run(config: Config, folder: RunFolder, notices: Sequence[str], own_process: bool) -> int:
    """Train, evaluate and report, and give the run its status. Returns the exit code.

    `own_process` lets a second Ctrl-C end the process, where a notebook gets a KeyboardInterrupt.
    """
    check_memory(config)
    limit_thread_spinning()
    reporter = RunReporter(folder)

    def leave() -> None:
        reporter.display.close()
        folder.update(status="interrupted")
        if own_process:
            os._exit(128 + signal.SIGINT)
        raise KeyboardInterrupt

    exit_code = 1
    watching = leaving_when_stuck(leave) if own_process else contextlib.nullcontext()
    with Interrupts(leave) as interrupts, watching, reporter.recording(), job_settings(config.trainer):
        try:
            reporter.loggers = build_loggers(config, folder, reporter.alarm)
            for notice in notices:
                reporter.say(notice)
            with naming_sizes(config):
                status, evaluation = _train(config, reporter, interrupts)
            folder.update(status=status)
            exit_code = EXIT_CODES.get(status, 128 + (interrupts.received or signal.SIGTERM))
        except (Exception, SystemExit) as error:
            reporter.log(traceback.format_exc())
            with contextlib.suppress(OSError):
                folder.update(status="failed", error=describe(error))
            if isinstance(error, SystemExit):
                raise RuntimeError(f"The env or the model called sys.exit({error.code}).") from error
            raise
        finally:
            finish_loggers(reporter.loggers, config, folder, exit_code)
        if not folder.record["fault"]:
            shutil.rmtree(folder.bundle_file.parent, ignore_errors=True)
        lines = [] if status == "failed" else summary(config, folder, evaluation)
        if text := "\n".join(filter(None, [*lines, *reporter.loggers.notes()])):
            reporter.say(text)
    return exit_code


def _train(config: Config, reporter: RunReporter, interrupts: Interrupts) -> tuple[str, list[str]]:
    """Train as rank 0, evaluate and draw the curve. Returns the status, and the evaluation's lines for the summary."""
    # Only now, so that the folder can be resumed and a signal is noted while torch loads.
    with without_collection():
        import_lightning()
        from rlrun.training.distributed import lead_ranks
        from rlrun.training.ending import evaluate_and_report
        from rlrun.training.hardware import choose_hardware, surroundings_records
        from rlrun.training.rank_runner import RankRunner

        hardware = choose_hardware(config)  # which may import numba
    folder = reporter.folder
    folder.record["vectorization"] = getattr(config.env, "vectorization", None)
    folder.update(hardware=dataclasses.asdict(hardware) | {"devices": config.trainer.devices})
    reporter.say(opening(config, hardware))
    for record in surroundings_records(config, hardware):
        reporter.warn(record)
    with lead_ranks(config.trainer.devices, hardware, (config, hardware, folder.path)) as ranks:
        runner = RankRunner(config, hardware, folder, reporter, ranks)
        evaluation: list[str] = []
        try:
            with runner.working():
                status = runner.train(interrupts)
                reporter.display.close()
                folder.record["stopped_early"] = status == "finished" and runner.module.steps < config.total_steps
                if status != "interrupted":
                    evaluation = evaluate_and_report(runner, reporter)
        except Fault as fault:
            reporter.display.close()
            # A scheduler signals every process of a job, so an env's own process may die of the same signal.
            if interrupts.received and fault.record.code in ENV_DEATHS:
                reporter.say(f"After the signal, {fault.record.message}")
                status = "interrupted"
            else:
                blame_sizes(config, fault.record)
                _record_fault(fault, reporter)
                status = "failed"
    _draw(config, reporter, runner.task.return_names, bool(evaluation))
    return status, evaluation


def _record_fault(fault: Fault, reporter: RunReporter) -> None:
    from rlrun.runs import checkpoints

    folder = reporter.folder
    record = folder.secrets.hide(fault.record.as_dict())
    reporter.alarm(f"{fault}\n  next   rlrun explain {shlex.quote(str(folder))}")
    folder.update(status="failed", fault=record)
    checkpoints.save(folder.bundle_file, {"record": record, **folder.secrets.mask(fault.evidence)})
    reporter.loggers.alert(folder.secrets.hide(fault.record.for_loggers()), stop=True)


def _draw(config: Config, reporter: RunReporter, names: Sequence[str], evaluated: bool) -> None:
    from rlrun.diagnosis.case import Case
    from rlrun.runs.curve import CUT, FINAL, draw_curve

    path = reporter.folder.path / "curve.png"
    record = reporter.folder.record
    rows = read_metrics(reporter.folder.metrics_file)
    yardsticks = Case(record, rows, {}).yardsticks
    # Where validation ranks the runs, the test is another period, whose return is no point of this curve.
    if evaluated and not record.get("rank_by") and (score := record["eval"].get("mean_return")) is not None:
        rows.append({"step": record["steps"], FINAL: score, CUT: record["eval"].get("cut_episodes", 0)})
    draw_curve(rows, path, title(config), names, yardsticks)
    reporter.loggers.image("curve", path)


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
    record = run.record
    folder = shlex.quote(str(run))
    verb = {
        "finished": "Finished early, as asked, after" if record.get("stopped_early") else "Finished",
        "timed_out": "Stopped at trainer.max_time after",
        "interrupted": "Interrupted and saved after",
    }
    ending = f"{verb[record['status']]} {record['steps']:,} steps in {record['train_seconds']:.1f} s"
    if pretrained := record.get("pretrain"):
        steps = f"{pretrained['env_steps']:,} env steps in " if pretrained.get("env_steps") else ""
        cost = f"{steps}{pretrained['seconds']:.1f} s"
        is_all = record["status"] == "finished" and not record["steps"]
        ending = f"Finished pretraining: {cost}" if is_all else f"{ending}, beside pretraining's {cost}"
    elif config.pretrain.wanted:
        ending = "Interrupted while pretraining, which a resumed run begins again"
    lines = [f"{ending}.", *evaluation]
    if record["warnings"]:
        lines.append(f"  warned {', '.join(dict.fromkeys(warning['code'] for warning in record['warnings']))}")
    follow_up = f"eval {folder}" + (" --decode augment" if config.env.decodes else "")
    is_worse = (record["eval"] or {}).get("baseline", {}).get("verdict") == "worse"
    if any(warning["code"] in ("not_learning", "eval_gap") for warning in record["warnings"]) or is_worse:
        follow_up = f"explain {folder}"
    return [
        *lines,
        f"  folder {folder}",
        f"  next   rlrun {follow_up if record['status'] == 'finished' else f'resume {folder}'}",
    ]
