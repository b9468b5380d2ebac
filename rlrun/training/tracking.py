"""Opening and closing a run's experiment tracker."""

from pathlib import Path

from rlrun.config.schema import Config
from rlrun.runs.folder import RunFolder
from rlrun.runs.tracker import Tracker
from rlrun.training.reporter import RunReporter


def start_tracking(config: Config, folder: RunFolder) -> Tracker:
    logger = config.logger
    if logger.kind == "none":
        return Tracker()
    from rlrun.runs.wandb_tracker import WandbTracker

    return WandbTracker(
        mode=logger.mode,
        project=logger.project,
        entity=logger.entity,
        tags=folder.secrets.hide(logger.tags),
        group=logger.group,
        name=folder.secrets.scrub(logger.name or folder.path.name),
        directory=Path(logger.dir) if logger.dir else folder.path,
        run_id=folder.record["id"],
        config=folder.public_config(config),
        resumed=bool(folder.record["resumes"]),
    )


def finish_tracking(config: Config, reporter: RunReporter, exit_code: int) -> None:
    record, last = reporter.folder.record, reporter.folder.checkpoints / "last.ckpt"
    summary = {key: record[key] for key in ("status", "steps", "train_seconds")}
    summary |= {f"eval/{key}": value for key, value in (record["eval"] or {}).items()}
    reporter.tracker.finish(summary, exit_code, last if config.logger.upload_checkpoint and last.exists() else None)
