"""From the `logger` keys to a run's loggers. Imports Lightning late."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.logger import LoggerConfig
from rlrun.errors import UsageError, require
from rlrun.runs.folder import RunFolder
from rlrun.runs.loggers.group import LoggerGroup
from rlrun.runs.loggers.wandb_client import WandbClient


def build_loggers(config: Config, folder: RunFolder, alarm: Callable[[str], None]) -> LoggerGroup:
    """`alarm` is told when one fails. wandb starts last, so that a refusal leaves no run there."""
    settings = config.logger
    public = folder.public_config(config)
    loggers: list[Any] = []
    if settings.uses("tensorboard") or settings.parts():
        _import_lightning()
    if settings.uses("tensorboard"):
        require("tensorboard", "tensorboard", "logger=tensorboard")
        from rlrun.runs.loggers.tensorboard import TensorBoardLogger

        loggers.append(TensorBoardLogger(folder.path / "tensorboard"))
    loggers += [_custom(Part.read(part, key), folder.path) for key, part in settings.parts().items()]
    if settings.uses("wandb"):
        client = _wandb(settings, folder, public)  # which loads while Lightning does
        _import_lightning()
        from rlrun.runs.loggers.wandb import WandbLogger

        loggers.append(WandbLogger(client))
    return LoggerGroup(loggers, public, alarm)


def _import_lightning() -> None:
    with without_collection():
        import_lightning()
    from lightning.pytorch.utilities import rank_zero_only

    # Whatever SLURM_PROCID says, since only a run's first rank has loggers.
    rank_zero_only.rank = 0  # type: ignore[attr-defined]


def finish_loggers(loggers: LoggerGroup, config: Config, folder: RunFolder, exit_code: int) -> None:
    """Give the loggers the run's outcome, as run.json has it."""
    try:
        folder.check()
    except OSError:
        loggers.abandon()
        return
    record = folder.record
    last = folder.checkpoints / "last.ckpt"
    summary = {key: record.get(key) for key in ("status", "steps", "train_seconds")}
    summary |= {f"eval/{key}": value for key, value in (record["eval"] or {}).items()}
    summary |= {f"eval/baseline/{key}": value for key, value in (summary.pop("eval/baseline", None) or {}).items()}
    loggers.finish(summary, exit_code, last if config.logger.upload_checkpoint and last.exists() else None)


def _custom(part: Part, run_dir: Path) -> Any:
    from lightning.fabric.loggers import Logger

    save_dir = None
    with contextlib.suppress(ValueError):  # a built-in class has no signature
        save_dir = inspect.signature(part.load()).parameters.get("save_dir")
    if save_dir and save_dir.default is save_dir.empty and "_args_" not in part.kwargs:
        part = dataclasses.replace(part, kwargs={"save_dir": str(run_dir), **part.kwargs})
    logger: Any = part.build()
    if not isinstance(logger, Logger):
        raise UsageError(
            f"{part.key}={part.id} gives a {type(logger).__name__}. It must be a lightning.pytorch.loggers.Logger."
        )
    return logger


def _wandb(logger: LoggerConfig, folder: RunFolder, public: Mapping[str, Any]) -> WandbClient:
    address = _wandb_address(logger, folder)
    return WandbClient(
        mode=logger.mode,
        project=address["project"],
        entity=address["entity"],
        tags=folder.secrets.hide(logger.tags),
        group=logger.group and folder.secrets.scrub(logger.group),
        name=folder.secrets.scrub(logger.name or folder.path.name),
        directory=Path(logger.dir).expanduser() if logger.dir else folder.path,
        run_id=address["id"],
        config=public,
        resumed=bool(folder.record["resumes"]),
        job_type=address["job_type"],
    )


def _wandb_address(logger: LoggerConfig, folder: RunFolder) -> dict[str, Any]:
    """Which wandb run this is. run.json keeps it, since a resume lacks the variables that a sweep agent set."""
    record = folder.record
    variables = os.environ
    address = {"id": record.get("id", folder.path.name), "project": logger.project, "entity": logger.entity}
    address["job_type"] = variables.get("WANDB_JOB_TYPE") or "train"
    if not record["resumes"]:
        address["id"] = variables.get("WANDB_RUN_ID") or address["id"]
        if variables.get("WANDB_SWEEP_ID"):  # the sweep's project wins over the config's, as in wandb itself
            address["project"] = variables.get("WANDB_PROJECT") or logger.project
            address["entity"] = variables.get("WANDB_ENTITY") or logger.entity
    elif "wandb" in record:
        changed = record["resumes"][-1]["changes"]
        address |= {key: value for key, value in record["wandb"].items() if f"logger.{key}" not in changed}
    else:
        address["entity"] = logger.entity or variables.get("WANDB_ENTITY")  # runs of the first release left it to wandb
    folder.update(wandb=address)
    return address
