"""Importing the heavy libraries quickly. Imports no torch itself.

Lightning imports all of torchmetrics for two base classes, and torch's compiler for two names. Those bring in
SciPy, SymPy and, if installed, transformers, and take longer than torch does. Here Lightning gets just what it
asks for, and whoever imports either library later gets the whole of it. A Lightning that needs more is
imported again in the ordinary way. tests/compat/test_light_import.py checks both.
"""

import contextlib
import functools
import gc
import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

COMPILER = "torch._dynamo"
MANY_MODULES = 100


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector. Importing torch makes a million objects and no garbage; walking them is slow."""
    collecting = gc.isenabled()
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if collecting and len(sys.modules) > modules + MANY_MODULES:
            gc.collect()  # the one full pass that they are due, here and not in the training loop
        if collecting:
            gc.enable()


def import_lightning() -> None:
    """After this, `import lightning` costs nothing."""
    if "lightning" in sys.modules:
        return
    importlib.import_module("torch")
    try:
        with _without_compiler(), _only_base_metrics():
            importlib.import_module("lightning")
    except (ImportError, AttributeError, TypeError):  # this release of Lightning wants more of them
        for name in [name for name in sys.modules if name.partition(".")[0] == "lightning"]:
            del sys.modules[name]
        importlib.import_module("lightning")


class _AsksCompiler(type):
    def __instancecheck__(cls, instance: object) -> bool:
        compiler = sys.modules.get(COMPILER)  # until it is imported, nothing can have been compiled
        return compiler is not None and isinstance(instance, compiler.OptimizedModule)


class OptimizedModule(metaclass=_AsksCompiler):
    """To `isinstance`, the class of what `torch.compile` returns."""


def _disable(function: Callable[..., Any], *settings: Any, **named: Any) -> Callable[..., Any]:
    """`torch.compiler.disable`, from when there is a compiler to hide `function` from."""
    hidden = functools.cache(lambda: sys.modules[COMPILER].disable(function, *settings, **named))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (hidden() if COMPILER in sys.modules else function)(*arguments, **keywords)

    return call


@contextlib.contextmanager
def _without_compiler() -> Iterator[None]:
    if COMPILER in sys.modules:
        yield
        return
    sys.modules[COMPILER] = ModuleType(COMPILER)
    vars(sys.modules[COMPILER]).update(OptimizedModule=OptimizedModule, disable=_disable)
    try:
        yield
    finally:
        del sys.modules[COMPILER]


@contextlib.contextmanager
def _only_base_metrics() -> Iterator[None]:
    """The package holds the real `Metric` and `MetricCollection`, but has not run its `__init__.py`."""
    spec = None if "torchmetrics" in sys.modules else importlib.util.find_spec("torchmetrics")
    if spec is None:
        yield
        return
    package: Any = importlib.util.module_from_spec(spec)
    package._logger = logging.getLogger(spec.name)
    sys.modules[spec.name] = package
    try:
        importlib.import_module("torchmetrics.utilities")  # first, as in its own order: the two import each other
        package.Metric = importlib.import_module("torchmetrics.metric").Metric
        package.MetricCollection = importlib.import_module("torchmetrics.collections").MetricCollection
        yield
    finally:
        del sys.modules[spec.name]
        sys.meta_path.insert(0, _Unfinished(package, spec))


class _Unfinished:
    """An import hook that runs a package's `__init__.py` in the module that already holds some of its submodules."""

    def __init__(self, package: ModuleType, spec: ModuleSpec) -> None:
        self.package = package
        self.spec = spec

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self.spec.name:
            return None
        spec = ModuleSpec(name, self, origin=self.spec.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = self.spec.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self.package

    def exec_module(self, module: ModuleType) -> None:
        assert self.spec.loader
        self.spec.loader.exec_module(module)
        module.__spec__ = self.spec
