"""A stored run, opened for use."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import torch

from rlrun.algos.ranks import Ranks
from rlrun.collect.actor import Actor
from rlrun.config.job_settings import job_settings
from rlrun.config.overrides import parse_single
from rlrun.config.resources import stays_on_cpu
from rlrun.config.schema import Config
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import to_stderr
from rlrun.models.policy import Policy
from rlrun.runs.checkpoints import load_weights
from rlrun.runs.chosen import choose, load_chosen
from rlrun.runs.code import CodeSource
from rlrun.runs.stored import stored_config
from rlrun.training.assembly.backends import make_actor
from rlrun.training.assembly.policies import build_policy
from rlrun.training.hardware import no_gpu_error, usable_gpus

CPU = torch.device("cpu")


class SavedRun:
    """A stored run that is trusted, with its config, its code and one of its checkpoints."""

    def __init__(
        self,
        path: str | PathLike[str],
        checkpoint: str | PathLike[str] = "last",
        overrides: Sequence[str] = (),
        needs: Sequence[str] = ("model",),
        notify: Callable[[str], None] = to_stderr,
        code: str | None = None,
    ) -> None:
        """`needs` names the config groups whose own files must be at hand, and `code` is the value of `--code`."""
        self.folder, self.file = choose(path, checkpoint)
        self.config = stored_config(self.folder, overrides, notify, [*needs, "algo.id"])
        source = CodeSource.of_run(self.folder, code)
        self.code = source.snapshot(self.config)  # the run's parts are built and used inside its `in_use`
        for notice in source.notices(source.snapshot(_in_use(self.config, needs)), tell_gone="env" in needs):
            notify(notice)
        self._notify = notify
        self._overrides = overrides
        self.overridden = {parse_single(line).key_or_group for line in overrides}

    @cached_property
    def device(self) -> torch.device:
        """Where `trainer.accelerator` puts the policy. A GPU that only the stored run asked for may be missing."""
        asked = self.config.trainer.accelerator
        if stays_on_cpu(self.config):
            return CPU
        if usable_gpus():
            return torch.device("cuda", torch.cuda.current_device())
        if asked != "auto" and "trainer.accelerator" in self.overridden:
            raise no_gpu_error(asked)
        if self.folder.record.get("hardware", {}).get("accelerator") == "cuda":
            self._notify("This run was trained on a GPU, and torch sees none here. The CPU rounds differently.")
        return CPU

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        """The content of the chosen checkpoint."""
        return load_chosen(self.folder, self.file, self._notify)

    @cached_property
    def specs(self) -> dict[str, PolicySpec]:
        """The spaces that it was trained on."""
        return {name: PolicySpec.from_state_dict(state) for name, state in self.checkpoint["policies"].items()}

    def acting_specs(self) -> dict[str, PolicySpec]:
        """The spaces of the env as the overrides have changed it. Only then is an env built."""
        if not any(key.partition(".")[0] == "env" for key in self.overridden):
            return self.specs
        from rlrun.training.tasks.task import make_task

        config = stored_config(self.folder, self._overrides, lambda _: None, ["env"])
        with (
            self.code.in_use(),
            job_settings(config.trainer),
            contextlib.closing(make_task(config, Ranks(), lambda _: None)) as task,
        ):
            return task.specs

    def policies(self, specs: Mapping[str, PolicySpec] | None = None, device: torch.device = CPU) -> dict[str, Policy]:
        """Other `specs` are for envs that the same weights fit, such as larger graphs."""
        with self.code.in_use():
            policies = {name: build_policy(self.config, name, spec) for name, spec in (specs or self.specs).items()}
        load_weights(policies, self.checkpoint, str(self.folder))
        return {name: policy.to(device) for name, policy in policies.items()}

    def actors(self, specs: Mapping[str, PolicySpec]) -> dict[str, Actor]:
        """Its policies for these spaces, with the arithmetic that they were trained with."""
        recorded = self.folder.record.get("hardware", {}).get("backend", "torch")
        policies = self.policies(specs, self.device)
        for policy in policies.values():
            policy.mixed_precision = self.config.trainer.precision == "bf16-mixed"
        backend = recorded if self.device.type == "cpu" else "torch"
        with self.code.in_use():
            return {name: make_actor(backend, policy) for name, policy in policies.items()}

    @contextlib.contextmanager
    def same_threads(self) -> Iterator[None]:
        """Compute with the run's thread count, on which rounding depends."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.folder.record.get("hardware", {}).get("threads", threads))
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def _in_use(config: Config, needs: Sequence[str]) -> Config:
    """Without the expert, and without the baseline unless it is to play. Their files cannot change the policy."""
    evaluation = config.eval if "eval" in needs else dataclasses.replace(config.eval, baseline=None)
    return dataclasses.replace(config, eval=evaluation, pretrain=dataclasses.replace(config.pretrain, expert=None))
