"""Evaluating and filming a stored run."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlrun.algos.ranks import Ranks
from rlrun.errors import UsageError, require, to_stderr
from rlrun.guards.diagnostics import Fault
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.baseline import Baseline, baseline_lines
from rlrun.training.saved import SavedRun
from rlrun.training.tasks.task import EvalRequest, make_task


def evaluate(
    saved: SavedRun, episodes: int | None, decode: str | None, video: Path | None
) -> tuple[dict[str, Any], list[str]]:
    """The result, and its summary. With no arguments it repeats the run's final evaluation."""
    config = saved.config
    if decode and not config.env.decodes:
        raise UsageError(
            f"--decode is for routing runs. To sample actions on env={config.env.name}, add eval.deterministic=false."
        )
    if video:
        _prepare_video(video)
    task = make_task(config, Ranks(), lambda record: to_stderr(record.as_warning()))
    with contextlib.closing(task), saved.same_threads():
        task.trained_in(saved.folder)
        task.check_weights(saved.checkpoint, saved.folder.path)
        actors = saved.actors(task.specs)
        baseline = None if config.eval.baseline is None else Baseline(task)
        try:
            with own_globals(derive_seed(config.seed, "evaluation", True)):
                request = EvalRequest(True, episodes or task.eval_request(final=True).episodes, decode)
                evaluation = task.evaluate(actors, request)
                result = evaluation.as_dict()
                if video:
                    _write_video(video, *task.film(actors))
            if baseline:
                result["baseline"] = baseline.compare(actors, evaluation, request)
        except Fault as fault:
            fault.record.phase = "evaluation"
            fault.record.step = saved.checkpoint["steps"]
            raise
        return result, [*task.summary(result), *baseline_lines(task, result)]


def _prepare_video(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"--video must end in .gif or .mp4, not {path.name}.")
    if path.suffix.lower() == ".mp4":
        require("imageio_ffmpeg", "video", "An .mp4 video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        from ctypes.util import find_library

        library = next((name for name in ("OSMesa", "EGL") if find_library(name)), None)
        if library:
            os.environ.setdefault("MUJOCO_GL", library.lower())


def _write_video(path: Path, frames: list[np.ndarray], fps: float) -> None:
    if frames[0].dtype.kind == "f" and max(frame.max() for frame in frames) <= 1:
        frames = [255 * frame for frame in frames]
    images = [Image.fromarray(np.squeeze(frame).astype(np.uint8)).convert("RGB") for frame in frames]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".gif":
            # Viewers slow down a GIF of more than 50 frames a second.
            stride = int(np.ceil(fps / 50))
            images[0].save(
                path,
                save_all=True,
                append_images=images[stride::stride],
                duration=1000 * stride / fps,
                loop=0,
            )
        else:
            writer = require("imageio.v2", "video", "An .mp4 video")
            writer.mimwrite(
                path,
                [np.asarray(image) for image in images],
                fps=fps,
                macro_block_size=2,
                ffmpeg_log_level="error",
            )
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error
