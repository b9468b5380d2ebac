"""One rank's share of a run: build or restore it, check it, train it and save it."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers.logger import DummyLogger, Logger

from rlrun.algos.algorithm import Algorithm
from rlrun.algos.ranks import Ranks
from rlrun.collect.actor import TorchActor
from rlrun.collect.collector import Collector
from rlrun.config.job_settings import working_directory
from rlrun.config.memory import size_text
from rlrun.config.schema import Config
from rlrun.errors import tolerate_library_warnings
from rlrun.guards.diagnostics import Fault
from rlrun.guards.exceptions import raised_in_part
from rlrun.models.cnn import is_image
from rlrun.pretrain.stage import Interrupted, Pretraining
from rlrun.runs import checkpoints
from rlrun.runs.checkpoints import load_weights
from rlrun.runs.chosen import load_source
from rlrun.runs.folder import RunFolder
from rlrun.runs.side_files import SideFiles
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.assembly.backends import uncovered_actions
from rlrun.training.assembly.learners import assemble
from rlrun.training.callbacks.checkpoints import SaveAndStop
from rlrun.training.callbacks.evaluate import Evaluate, check_evaluation
from rlrun.training.callbacks.metric_rows import MetricRows
from rlrun.training.callbacks.users import UserCallbacks, build_callbacks
from rlrun.training.derived import derive_settings
from rlrun.training.fit import fit
from rlrun.training.hardware import Hardware, using
from rlrun.training.interrupts import Interrupts
from rlrun.training.module import RLModule
from rlrun.training.preflight import preflight
from rlrun.training.reporter import Reporter
from rlrun.training.stopwatch import Stopwatch
from rlrun.training.tasks.task import Task, make_task

# An exception that passes through the user's method of one of these is a fault of that kind of part.
PART_KINDS = {lightning.Callback: "callback", Algorithm: "algorithm", Task: "env", Collector: "env"}
FRAME_BYTES = 1_000  # an MLP does well on smaller grids


class RankRunner:
    """One rank's task, module and callbacks, from their assembly to the last checkpoint."""

    module: RLModule
    evaluate: Evaluate
    rows: MetricRows
    users: UserCallbacks

    def __init__(self, config: Config, hardware: Hardware, folder: RunFolder, reporter: Reporter, ranks: Ranks) -> None:
        self.config = config
        self.hardware = hardware
        self.folder = folder
        self.reporter = reporter
        self.ranks = ranks
        self.leading = ranks.rank == 0  # it writes the run's files
        self.task = make_task(config, ranks, reporter.warn)
        self.files = SideFiles(folder.checkpoints)
        self._files_of_last: list[str] = []
        self._pretrained: dict[str, Any] | None = None  # pretraining's figures, if any, once a warm start is saved
        self.ready = False  # there is a state worth saving

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Holds the threads, the global random streams and the envs. On a fault, sync the ranks and checkpoint."""
        seed = derive_seed(self.config.seed, "globals", self.ranks.rank)
        try:
            with (
                using(self.hardware, self.ranks.rank, self.config.trainer.deterministic),
                own_globals(seed),
                torch.enable_grad(),
                working_directory(self.config.trainer, self.folder.path),
            ):
                try:
                    yield
                except Exception as error:
                    if fault := as_fault(error):
                        raise self._after_fault(fault) from None
                    raise
        finally:
            self.task.close()

    def train(self, interrupts: Interrupts) -> str:
        """Build or restore the run, train until it stops, and save. Returns finished, timed_out or interrupted."""
        self._build()
        try:
            self._begin(interrupts)
        except Interrupted:
            return "interrupted"
        module = self.module
        stopper = SaveAndStop(self.rows, self.folder, interrupts, self.save)
        if not stopper.save_or_stop():
            users = [self.users, *self.users.callbacks] if self.users.callbacks else []
            fit(module, [self.evaluate, self.rows, *users, stopper], self.hardware, self.folder.path, self._loggers())
        self.save()
        # After saving, so that a resumed run drops this row and goes on as if it had never stopped.
        if stopper.status != "interrupted" and self.evaluate.last_step < module.steps < self.config.total_steps:
            self.evaluate.validate()
            if self.rows.last_row < module.steps:
                self.rows.write_row()
        return stopper.status

    def _loggers(self) -> list[Logger]:
        """Other ranks get as many as rank 0 has, which write nothing, so that a callback need not ask for its rank."""
        own = self.reporter.loggers.loggers
        count = self.ranks.gather(len(own))[0]
        return own or [DummyLogger() for _ in range(count)]

    def _build(self) -> None:
        """Assemble the module and the callbacks."""
        self.task.check_memory()
        if self.hardware.backend != "torch" and (actions := uncovered_actions(self.config, self.task.specs.values())):
            self.reporter.say(f"The kernels do not cover {actions}, so torch trains.")
            self._leave_to_torch()
        callbacks = build_callbacks(self.config)  # first, since their files may patch what the kernels repeat
        self._derive()
        module = assemble(self.task, self.hardware, self.files)
        self.module = module
        if self.hardware.backend != "torch" and any(isinstance(actor, TorchActor) for actor in module.actors.values()):
            self._leave_to_torch()
        tolerate_library_warnings()
        for notice in _notices(self.config, module):
            self.reporter.say(notice)
        self.evaluate = Evaluate(self.task, module, Stopwatch(), self.folder.checkpoints / "best.ckpt")
        self.rows = MetricRows(self.config, module, self.reporter, self.evaluate)
        self.users = UserCallbacks(callbacks, self.rows)

    def _derive(self) -> None:
        derived = derive_settings(self.task, self.folder.record.get("derived", {}))
        self.config = self.task.config
        if derived:
            self.reporter.say(f"Derived for this env: {' '.join(f'{key}={value}' for key, value in derived.items())}")
        if self.leading:
            self.folder.update(derived=derived)

    def _leave_to_torch(self) -> None:
        self.hardware = dataclasses.replace(self.hardware, backend="torch")
        if self.leading:
            self.folder.update(hardware=self.folder.record["hardware"] | {"backend": "torch"})

    def _begin(self, interrupts: Interrupts) -> None:
        """Go on from the last checkpoint, or check a new run and start it."""
        module = self.module
        stored = checkpoints.load_last(self.folder, self.reporter.say, set_aside=True) if self.leading else None
        stored = self.ranks.gather(stored)[0]
        if stored and (stored["steps"] or stored.get("pretrain") is not None):
            self.task.check_weights(stored, self.folder.path)
            self._restore(stored)
        elif self.config.init_from:
            start_from(module, Path(self.config.init_from), self.reporter)
        self.reporter.open_metrics(self.rows.last_row)
        if self.leading:  # before `ready`, so that its fault leaves the last checkpoint as it is
            self.evaluate.prepare_baseline()
        self.ready = True
        if not module.steps and self._pretrained is None:
            self.task.check_new_run()
            if self.config.guards.enabled and self.leading:
                self.folder.update(diagnosis={"policies": preflight(self.task, module, thorough=False)})
            if self.leading:
                check_evaluation(self.task, module)
            figures = self._pretrain(interrupts) if self.config.pretrain.wanted else {}
            module.start()
            if figures or self.config.starts_warm:
                self._keep_start(figures)

    def _pretrain(self, interrupts: Interrupts) -> dict[str, Any]:
        def heed_signals() -> None:
            if received := max(self.ranks.gather(interrupts.received)):
                interrupts.received = received
                raise Interrupted

        algorithms = {name: learner.algorithm for name, learner in self.module.learners.items()}
        started = time.monotonic()
        figures = self.task.pretrain(Pretraining(algorithms, self.reporter.say, heed_signals))
        return figures | {"seconds": time.monotonic() - started}

    def _keep_start(self, figures: dict[str, Any]) -> None:
        """Evaluate and save a policy that starts warm, so that best.ckpt is never worse and a resume need not clone."""
        self.rows.stopwatch.start()
        self.evaluate.validate()
        self.rows.make_first_row()
        self._pretrained = figures
        if figures:
            self.folder.record["pretrain"] = figures
        self.save()
        self.rows.flush()

    def _restore(self, stored: Mapping[str, Any]) -> None:
        fresh = sum(self.ranks.gather(self.module.restore(stored)))
        local = stored["ranks"][self.ranks.rank]
        self._files_of_last = stored.get("side_files", [])
        self._pretrained = stored.get("pretrain")
        if self._pretrained:
            self.folder.record["pretrain"] = self._pretrained
        self.rows.load_state_dict(local["rows"])
        self.users.load_state_dict(local["callbacks"])
        self.evaluate.load_state_dict(local.get("evaluate", {}))
        self.reporter.step = self.module.steps
        with contextlib.suppress(checkpoints.DamagedFile):
            self.evaluate.best = checkpoints.load(self.evaluate.best_file)["best"]
        self.reporter.say(f"Resuming from step {self.module.steps:,}.")
        if self._pretrained:
            self.reporter.say("Pretraining is over, so it needs neither pretrain.data nor pretrain.expert again.")
        if fresh:
            why = (
                "the run had stopped at a fault"
                if stored.get("after_fault")
                else "its seed and actions did not repeat it"
            )
            self.reporter.say(
                f"The env could not be restored in mid-episode ({why}), so {fresh} of its copies continue from "
                "fresh episodes. The run will differ from an uninterrupted one."
            )
        if self.leading:
            self.folder.record["resumes"][-1] |= {"step": self.module.steps, "fresh_episodes": fresh}

    def save(self, **extra: Any) -> None:
        """Write last.ckpt, with `extra` entries. Every rank must call it."""
        own = {
            "rows": self.rows.state_dict(),
            "callbacks": self.users.state_dict(),
            "evaluate": self.evaluate.state_dict(),
        }
        checkpoint = self.module.full_checkpoint(own) | {"pretrain": self._pretrained} | extra
        files = [name for kept in self.ranks.gather(self.files.take_kept()) for name in kept]
        if self.leading:
            assert self.reporter.metrics
            self.reporter.metrics.sync()
            checkpoints.save_last(self.folder, checkpoint | {"side_files": files})
            self.files.prune({*files, *self._files_of_last})  # which is now previous.ckpt
            self._files_of_last = files
            self.folder.update(
                steps=self.module.steps, train_seconds=self.rows.stopwatch.seconds, best=self.evaluate.best
            )

    def alone(self) -> None:
        """The other ranks have left, and the checkpoint is final: a later fault concerns neither."""
        self.ranks = Ranks()
        self.ready = False

    def _after_fault(self, fault: Fault) -> Fault:
        fault = self.ranks.abort(fault)
        fault.record.step = self.module.steps_taken() if hasattr(self, "module") else 0
        if self.ready and fault.record.code != "rank_died":
            for learner in self.module.learners.values():
                learner.forgive_skips()  # a run resumed after a repair gets its allowance anew
            # The weights were put back; what an optimizer at fault has accumulated cannot be.
            self.save(after_fault=True, **({"optimizer_states": []} if fault.record.source == "optimizer" else {}))
        return fault


def as_fault(error: Exception) -> Fault | None:
    """`error` itself, or the fault of the user's part through which it came. None for an error of rlrun's own."""
    return error if isinstance(error, Fault) else raised_in_part(error, PART_KINDS)


def _notices(config: Config, module: RLModule) -> Iterator[str]:
    """What of the model does not suit these spaces, and the memory that the algorithm has set aside."""
    policies = [learner.policy for learner in module.learners.values()]
    normalizes = any(policy.normalizers for policy in policies)
    box_actions = any(policy.spec.actions.width > len(policy.spec.actions.sizes) for policy in policies)
    if config.env.stepwise:
        yield from config.model.unused_on(normalizes, box_actions)
        if getattr(config.algo, "noise_beta", None) and all(one.spec.actions.kind != "gaussian" for one in policies):
            yield "algo.noise_beta has no effect, since this env's action space is not a Box."
        if config.model.kind == "mlp":
            for leaf in policies[0].spec.observations.leaves.values():
                if leaf.is_bytes and is_image(leaf) and leaf.width >= FRAME_BYTES:
                    yield f"{leaf.name} is an image, which model=mlp takes as {leaf.width:,} inputs. Try model=cnn."
    for need in next(iter(module.learners.values())).setup.reserve.needs:  # the policies share one list
        yield f"{need.what} takes up to {size_text(need.size)} of memory."


def start_from(module: RLModule, source: Path, reporter: Reporter) -> None:
    """Load the weights of `init_from`."""
    stored = load_source(source, reporter.say)
    module.task.check_weights(stored, source.parents[1] if source.parent.name == "checkpoints" else source)
    policies = {name: learner.policy for name, learner in module.learners.items()}
    load_weights(policies, stored, f"init_from={source}", strict=False)
