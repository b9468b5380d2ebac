"""The user's own callbacks, and what makes an iteration look to them like one of Lightning's batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import lightning
import torch
from lightning.pytorch import callbacks as lightnings

from rlrun.config.parts import Part
from rlrun.envs.access import packed, unpacked
from rlrun.errors import UsageError
from rlrun.guards.records import Record
from rlrun.training.callbacks.metric_rows import MetricRows
from rlrun.training.window import Window

# An algorithm updates by itself, often in compiled code, and rlrun writes its own checkpoints.
_NEVER_CALLED = (
    "on_before_backward on_after_backward on_before_optimizer_step on_before_zero_grad "
    "on_validation_batch_start on_validation_batch_end on_load_checkpoint"
)
# They copy the whole module, or need Lightning to step the optimizer.
_CANNOT_WORK = {
    "WeightAveraging": "Average pl_module.policy() in a callback of your own",
    "StochasticWeightAveraging": "Average pl_module.policy() in a callback of your own",
    "GradientAccumulationScheduler": "Raise algo.minibatch_size",
    "BatchSizeFinder": "Sweep algo.minibatch_size with -m",
    "LearningRateFinder": "Sweep optim.lr with -m",
}


def build_callbacks(parts: Sequence[Any]) -> list[lightning.Callback]:
    """Bare names are Lightning's own."""
    callbacks = []
    for value in parts:
        part = Part.read(value, "trainer.callbacks")
        callback = part.build(home="lightning.pytorch.callbacks")
        if not isinstance(callback, lightning.Callback):
            raise UsageError(
                f"trainer.callbacks: {part.id} gave a {type(callback).__name__}. "
                "Subclass lightning.Callback, from the package lightning and not pytorch_lightning."
            )
        for kind in type(callback).__mro__:
            if kind.__module__.startswith("lightning.") and (instead := _CANNOT_WORK.get(kind.__name__)):
                raise UsageError(
                    f"trainer.callbacks: {kind.__name__} needs Lightning's own optimisation, "
                    f"and rlrun's algorithms update by themselves. {instead}."
                )
        callbacks.append(callback)
    return callbacks


def unused_hooks(callbacks: Sequence[lightning.Callback]) -> Iterator[Record]:
    unused = [
        f"{type(callback).__name__}.{hook}"
        for callback in callbacks
        for hook in _NEVER_CALLED.split()
        if getattr(type(callback), hook) is not getattr(lightning.Callback, hook)
    ]
    if unused:
        hint = "Use on_train_batch_end or state_dict; to change an update, give algo.objective or an algorithm."
        yield Record("hook_not_called", f"rlrun never calls {', '.join(unused)}.", hint, "callback", unused[0])


class UserCallbacks(lightning.Callback):
    """Runs before `callbacks`: it gives them counters that survive a resume, metrics, and the validation hooks."""

    def __init__(self, callbacks: Sequence[lightning.Callback], rows: MetricRows) -> None:
        self.callbacks, self.rows, self.module = callbacks, rows, rows.module
        self._metrics: dict[str, float] = {}
        self._stored: list[tuple[str, bytes | None]] | None = None  # until the callbacks are set up

    def setup(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        for callback in () if trainer.loggers else self.callbacks:
            if isinstance(callback, lightnings.LearningRateMonitor | lightnings.DeviceStatsMonitor):
                raise UsageError(
                    f"trainer.callbacks: {type(callback).__name__} writes to loggers, and this run has none. "
                    "Add logger=tensorboard or logger=wandb."
                )

    def on_fit_start(self, *_: Any) -> None:
        """As in Lightning, a callback gets its state after its `setup`. The list may have changed on resume."""
        waiting = list(self.callbacks)
        for name, state in self._stored or ():
            owner = next((callback for callback in waiting if type(callback).__name__ == name), None)
            if owner is not None:
                waiting.remove(owner)
            if owner is not None and state:
                owner.load_state_dict(unpacked(state))
            elif state:
                message = f"the checkpoint has the state of a callback {name}, and trainer.callbacks now has none."
                hint = "If you renamed its class, resume with the old name; it starts afresh otherwise."
                self.rows.reporter.warn(Record("state_not_saved", message, hint, "callback", name))
        self._stored = None

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.module.pause_at = 0  # one iteration to a batch
        self._publish(trainer, self._metrics)
        self._align_logging(trainer)
        batches = trainer.fit_loop.epoch_loop.batch_progress
        reset = batches.reset_on_run

        def go_on_counting() -> None:
            reset()
            batches.current.ready = batches.current.completed = self.module.iterations

        batches.reset_on_run = go_on_counting  # type: ignore[method-assign]

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self._align_logging(trainer)

    def _align_logging(self, trainer: lightning.Trainer) -> None:
        """Lightning's monitors log where the rows do, and on their axis of env steps."""
        trainer.fit_loop.epoch_loop._batches_that_stepped = self.module.steps
        trainer.log_every_n_steps = int(self.rows.last_row == self.module.steps)  # type: ignore[attr-defined]

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        module = self.module
        module.pause_at = 0
        self._align_logging(trainer)
        assert module.latest
        episodes = Window()
        episodes.add_episodes(module.latest)
        metrics = {"step": module.steps, **episodes.means("")}
        for policy, learnt in module.learnt.items():
            metrics |= {module.metric_name(key, policy): value for key, value in learnt.items()}
        row = self.rows.latest if self.rows.last_row == module.steps else {}
        self._publish(trainer, row | metrics)
        if "eval/return" in row:
            for hook in ("on_validation_start", "on_validation_epoch_start", "on_validation_epoch_end"):
                self._call(trainer, hook)
            self._call(trainer, "on_validation_end")

    def _call(self, trainer: lightning.Trainer, hook: str) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(trainer, self.module)

    def _publish(self, trainer: lightning.Trainer, metrics: Mapping[str, float]) -> None:
        trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = self.module.iterations
        values = torch.tensor(list(metrics.values()), dtype=torch.float64)
        trainer.callback_metrics.update(zip(metrics, values, strict=True))

    def state_dict(self) -> dict[str, Any]:
        trainer = self.module._trainer
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()} if trainer else self._metrics
        if self._stored is not None:
            return {"metrics": self._metrics, "states": self._stored}
        return {"metrics": metrics, "states": [_state_of(callback) for callback in self.callbacks]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._metrics = state_dict["metrics"]
        self._stored = state_dict["states"] or None


def _state_of(callback: lightning.Callback) -> tuple[str, bytes | None]:
    """Pickled, as Lightning would, so that every type comes back as it was."""
    name, state = type(callback).__name__, callback.state_dict()
    return name, packed(state, f"{name}.state_dict()") if state else None
