"""Starting jobs as copies of a process that has done their imports (template.py), wherever that changes nothing."""

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from rlrun.config.schema import Config
from rlrun.runs.forked import Forked, adopt_orphans
from rlrun.sweep.launch import Launch
from rlrun.sweep.leases import Lease
from rlrun.sweep.processes import Children, Process

# With one of these, OpenMP ties its threads to the cores that it finds when it is loaded.
BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}


class Template:
    """One such process. If it fails in any way, `fork` gives None from then on."""

    def __init__(self, children: Children, launch: Launch, lease: Lease, tracked: bool) -> None:
        self._channel, theirs = multiprocessing.Pipe()
        self._loading = True
        command = [sys.executable, "-m", "rlrun.sweep.template", str(theirs.fileno()), *["wandb"] * tracked]
        with theirs, contextlib.suppress(OSError):
            env = launch.environment(lease)
            children.start(command, Path(launch.cwd), env, Path(os.devnull), lease.cores, [theirs.fileno()])

    def is_loading(self) -> bool:
        if self._loading and self._channel.poll():
            self._loading = False
            with contextlib.suppress(EOFError, OSError):
                self._channel.recv()
        return self._loading

    def fork(self, request: Mapping[str, object]) -> Forked | None:
        try:
            if not adopt_orphans(True):
                return None
            self._channel.send(request)
            pid = self._channel.recv()
            return Forked(pid) if pid else None
        except (EOFError, OSError):
            return None
        finally:
            adopt_orphans(False)

    def close(self) -> None:
        self._channel.close()


class Templates:
    """Libraries read variables and count cores as they load, so jobs share a template only if they agree in those."""

    def __init__(self, children: Children, samples: Sequence[Config]) -> None:
        self._children = children
        self._tracked = any(config.logger.uses("wandb") for config in samples)
        # A job's own variables must be set before its imports. On macOS, system libraries do not survive a fork.
        own_variables = any(config.trainer.env_set for config in samples)
        self._usable = sys.platform == "linux" and not own_variables
        self._templates: dict[Hashable, Template] = {}

    def _template(self, launch: Launch, lease: Lease) -> Template | None:
        if not self._usable:
            return None
        env = launch.environment(lease)
        key = frozenset(env.items()), tuple(lease.cores) if env.keys() & BINDING_VARIABLES else len(lease.cores)
        if key not in self._templates:
            self._templates[key] = Template(self._children, launch, lease, self._tracked)
        return self._templates[key]

    def is_ready(self, launch: Launch, lease: Lease) -> bool:
        """Whether `start` may be called. The first question for a kind of job starts its template."""
        template = self._template(launch, lease)
        return template is None or not template.is_loading()

    def start(self, launch: Launch, lease: Lease, name: str) -> Process:
        if template := self._template(launch, lease):
            Path(launch.log).parent.mkdir(parents=True, exist_ok=True)
            place = {"cwd": launch.cwd, "log": launch.log, "cores": lease.cores}
            if process := template.fork({"arguments": launch.arguments(), "name": name, **place}):
                return self._children.adopt(process)
        return launch.start(self._children, lease)

    def close(self) -> None:
        for template in self._templates.values():
            template.close()
