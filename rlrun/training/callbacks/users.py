"""The user's own callbacks, and what makes an iteration look to them like one of Lightning's batches."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import lightning
import torch
from lightning.pytorch import callbacks as lightnings

from rlrun.compat.lightning_loop import (
    count_batches_from,
    mark_validated,
    needs_epochs,
    needs_validation,
    set_global_step,
    set_logging_step,
)
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.envs.access import packed, unpacked
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic
from rlrun.training.callbacks.metric_rows import MetricRows
from rlrun.training.metrics import MetricAccumulator

# The hooks that a run never calls, and what to use in their place.
_IN_UPDATES = "To change an update, give algo.objective or an algorithm; to watch it, use on_train_batch_end"
_NEVER_CALLED = {
    "on_before_backward": _IN_UPDATES,
    "on_after_backward": _IN_UPDATES,
    "on_before_optimizer_step": _IN_UPDATES,
    "on_before_zero_grad": _IN_UPDATES,
    "on_validation_batch_start": "Use on_validation_start",
    "on_validation_batch_end": "Use on_validation_end",
    "on_save_checkpoint": "Return what is to be saved from state_dict",
    "on_load_checkpoint": "Take what was saved in load_state_dict",
}
_VALIDATION_HOOKS = ("on_validation_start", "on_validation_epoch_start", "on_validation_epoch_end", "on_validation_end")
# They copy the whole module, or need Lightning to step the optimizer.
_CANNOT_WORK = {
    "WeightAveraging": "Average pl_module.policy() in a callback of your own",
    "StochasticWeightAveraging": "Average pl_module.policy() in a callback of your own",
    "GradientAccumulationScheduler": "Raise algo.minibatch_size",
    "ModelPruning": "Prune pl_module.policy() in a callback of your own",
    "BaseFinetuning": "Freeze the layers in your model",
    "SpikeDetection": "The guards already watch each update",
    "BatchSizeFinder": "Sweep algo.minibatch_size with -m",
    "LearningRateFinder": "Sweep optim.lr with -m",
}


def build_callbacks(config: Config) -> list[lightning.Callback]:
    """Build `trainer.callbacks`, where bare names are Lightning's own. Refuses one that would not do its job."""
    callbacks = []
    for value in config.trainer.callbacks:
        part = Part.read(value, "trainer.callbacks")
        callback = part.build(home="lightning.pytorch.callbacks")
        if not isinstance(callback, lightning.Callback):
            raise UsageError(
                f"trainer.callbacks: {part.id} gave a {type(callback).__name__}. "
                "Subclass lightning.Callback, from the package lightning and not pytorch_lightning."
            )
        callbacks.append(callback)
    saving = any(isinstance(callback, lightnings.ModelCheckpoint) for callback in callbacks)
    for callback in callbacks:
        if reason := next(_obstacles(callback, evaluated=config.eval.episodes != 0, saving=saving), None):
            raise UsageError(f"trainer.callbacks: {type(callback).__name__} {reason}.")
    return callbacks


def _obstacles(callback: lightning.Callback, evaluated: bool, saving: bool) -> Iterator[str]:
    """Why a callback cannot work in this run. With `saving`, a ModelCheckpoint calls `on_save_checkpoint`."""
    for kind in type(callback).__mro__:
        if kind.__module__.startswith("lightning.") and (instead := _CANNOT_WORK.get(kind.__name__)):
            yield f"needs Lightning's own optimisation, and rlrun's algorithms update by themselves. {instead}"
    for hook, instead in _NEVER_CALLED.items():
        if _has_own(callback, hook) and not (saving and hook == "on_save_checkpoint"):
            yield f"defines {hook}, which rlrun never calls. {instead}"
    if needs_epochs(callback):
        yield "is set to act at the end of an epoch, and a whole run is one epoch. Leave that argument out"
    if not evaluated and (needs_validation(callback) or any(_has_own(callback, hook) for hook in _VALIDATION_HOOKS)):
        yield "acts after each evaluation, and with eval.episodes=0 there is none. Set eval.episodes=1 or more"


def _has_own(callback: lightning.Callback, hook: str) -> bool:
    """Whether the hook is the user's code. What Lightning's own callbacks do in the uncalled ones is display."""
    return not (getattr(getattr(callback, hook), "__module__", None) or "").startswith("lightning.")


class UserCallbacks(lightning.Callback):
    """Runs before `callbacks`: it gives them counters that survive a resume, metrics, and the validation hooks."""

    def __init__(self, callbacks: Sequence[lightning.Callback], rows: MetricRows) -> None:
        self.callbacks = callbacks
        self.rows = rows
        self.module = rows.module
        self._metrics: dict[str, float] = {}
        self._stored: list[tuple[str, bytes | None]] | None = None  # until the callbacks are set up

    def setup(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        """Refuse callbacks that this run cannot serve."""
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
                self.rows.reporter.warn(Diagnostic("state_not_saved", message, hint, "callback", name))
        self._stored = None

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Bring Lightning's counters and metrics to where the run stands."""
        self._publish(trainer, self._metrics)
        self._align_logging(trainer)
        count_batches_from(trainer, self.module.iterations)

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Put Lightning's logging on the axis of env steps."""
        self._align_logging(trainer)

    def _align_logging(self, trainer: lightning.Trainer) -> None:
        """Lightning's monitors log where the rows do, and on their axis of env steps."""
        set_logging_step(trainer, self.module.steps, due=self.rows.last_row == self.module.steps)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Publish the iteration's metrics, and call the validation hooks after an evaluation."""
        module = self.module
        self._align_logging(trainer)
        assert module.latest
        episodes = MetricAccumulator()
        episodes.add_episodes(module.latest)
        metrics = {"step": module.steps, **episodes.means("")}
        for policy, learnt in module.learnt.items():
            metrics |= {module.metric_name(key, policy): value for key, value in learnt.items()}
        row = self.rows.latest if self.rows.last_row == module.steps else {}
        self._publish(trainer, row | metrics)
        module.logged.reserved.update(row, metrics)
        if "eval/return" in row:
            mark_validated(trainer)
            trainer.validating = True
            for hook, callback in itertools.product(_VALIDATION_HOOKS, self.callbacks):
                getattr(callback, hook)(trainer, module)
            trainer.training = True

    def _publish(self, trainer: lightning.Trainer, metrics: Mapping[str, float]) -> None:
        set_global_step(trainer, self.module.iterations)
        values = torch.tensor(list(metrics.values()), dtype=torch.float64)
        trainer.callback_metrics.update(zip(metrics, values, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """The published metrics, and each callback's state."""
        states = self._stored or [_state_of(callback) for callback in self.callbacks]
        trainer = self.module._trainer
        published = trainer.callback_metrics if trainer and not self._stored else self._metrics
        metrics = {name: float(value) for name, value in published.items()}
        return {"metrics": metrics, "states": states, "logged": self.module.logged.totals}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep the stored states until the callbacks are set up."""
        self._metrics = state_dict["metrics"]
        self.module.logged.totals = state_dict.get("logged", {})
        self._stored = state_dict["states"] or None


def _state_of(callback: lightning.Callback) -> tuple[str, bytes | None]:
    """Pickled, as Lightning would, so that every type comes back as it was."""
    name = type(callback).__name__
    state = callback.state_dict()
    return name, packed(state, f"{name}.state_dict()") if state else None
