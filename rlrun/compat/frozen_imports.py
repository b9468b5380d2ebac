"""An import hook that runs the user's modules from sources held in memory, under their own paths.

A run must not see an edit made after its start, even in a module that a worker imports an hour later. Putting a copy
on `sys.path` would not do: `__file__` would move away from the data that lies beside the module, and a process that
has imported one version could not import another. The hook uses importlib's public protocol only. It is installed
while a run with code of the user's is in use, and every other module is left to Python's own finders.
"""

import contextlib
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Protocol


@dataclass(frozen=True)
class SourceFile:
    """One of the user's Python files, as it was when it was read."""

    imported_as: str  # a module's name, or the absolute path by which a config names the file
    path: Path
    source: bytes
    dynamic: bool = False  # no import statement leads to it, so it was found only as the run imported it
    name: str = ""  # its path inside a run's code/
    copy: Path | None = None  # that file
    moved_to: Path | None = None  # if `path` is gone, the file in its place in a project that has moved with the run

    @property
    def location(self) -> Path:
        """Its `__file__`, beside which it finds its data."""
        return self.moved_to or self.path

    @property
    def is_module(self) -> bool:
        """Whether it is imported by name, and not by path."""
        return not os.path.isabs(self.imported_as)

    @property
    def is_package(self) -> bool:
        """Whether it is a package's `__init__.py`."""
        return self.is_module and self.path.name == "__init__.py"

    @property
    def root(self) -> Path:
        """The entry of `sys.path` that makes it importable."""
        depth = self.imported_as.count(".") + self.is_package if self.is_module else 0
        return self.path.parents[min(depth, len(self.path.parents) - 1)]

    @property
    def module_name(self) -> str:
        """Its key in `sys.modules`. Two files called env.py stay apart, and so do two versions of one."""
        if self.is_module:
            return self.imported_as
        return f"{self.path.stem}_{hashlib.sha256(bytes(self.path) + self.source).hexdigest()[:12]}"

    def is_on_disk(self) -> bool:
        """Whether its path still holds this source."""
        try:
            return self.path.read_bytes() == self.source
        except OSError:
            return False


class HeldSources(Protocol):
    """What the hook serves."""

    files: list[SourceFile]
    roots: list[Path]

    def get(self, imported_as: str) -> SourceFile | None:
        """The file that is held under this name."""

    def add_dynamic(self, imported_as: str, spec: ModuleSpec | None) -> SourceFile | None:
        """Hold a module for which Python's finders gave `spec`, if it is the user's."""


class _Loader(SourceFileLoader):
    def __init__(self, file: SourceFile) -> None:
        super().__init__(file.module_name, str(file.location))
        self.file = file

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self.file.source)

    def get_code(self, fullname: str) -> CodeType:
        _loaded.add(self.name)
        # Tracebacks and numba's cache read the file that the code names, so that must hold the same lines.
        shown = self.file.copy if self.file.copy and not self.file.is_on_disk() else self.file.path
        return compile(self.file.source, str(shown), "exec", dont_inherit=True)


_loaded: set[str] = set()  # the names in sys.modules that a _Loader has filled
_installed: list["FrozenImports"] = []  # innermost last


class FrozenImports:
    """Serves `sources` inside `with hook.installed():`, which may be entered many times.

    Sources that agree with the disk share their modules with the process, as ordinary imports do. Any others get
    modules of their own, which are in `sys.modules` only inside the block.
    """

    def __init__(self, sources: HeldSources) -> None:
        self.sources = sources
        self._private = bool(_installed) or not all(map(_can_be_shared, sources.files))
        self._modules: dict[str, ModuleType] = {}
        if not _installed:
            self._forget_earlier_runs()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Imports inside the block get the held sources."""
        if self in _installed:
            yield
            return
        added = [root for root in map(str, self.sources.roots) if root not in sys.path]
        displaced = _take(self._names()) if self._private else {}
        sys.modules.update(self._modules)
        sys.path.extend(added)
        sys.meta_path.insert(0, self)
        _installed.append(self)
        try:
            yield
        finally:
            _installed.remove(self)
            sys.meta_path.remove(self)
            sys.path[:] = [entry for entry in sys.path if entry not in added]
            if self._private:
                self._modules = _take(self._names())
                sys.modules.update(displaced)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The method of importlib's finders."""
        if file := self.sources.get(name):
            return _spec(file)
        found = ordinary_spec(name, path, target)
        if file := self.sources.add_dynamic(name, found):
            return _spec(file)
        return found or self._lost_namespace(name)

    def _lost_namespace(self, name: str) -> ModuleSpec | None:
        """A folder without `__init__.py` that is gone, and whose modules are held."""
        inside = any(file.imported_as.startswith(f"{name}.") for file in self.sources.files)
        return ModuleSpec(name, None, is_package=True) if inside else None

    def _names(self) -> set[str]:
        return {name for file in self.sources.files for name in with_parents(file.module_name)}

    def _forget_earlier_runs(self) -> None:
        """A module is kept only if all are: it may hold another's classes, or have imported one dynamically."""
        earlier = {name: file for name in _loaded if (file := frozen_file(sys.modules.get(name)))}
        current = {file.module_name: (file.path, file.source) for file in self.sources.files}
        foreign = earlier.keys() - current.keys()
        stale = self._private or any(
            file.dynamic or (name in current and current[name] != (file.path, file.source))
            for name, file in earlier.items()
        )
        for name in sorted(earlier if stale else foreign, reverse=True):
            _forget(name)


def active_sources() -> HeldSources | None:
    """Those of the innermost hook that is installed."""
    return _installed[-1].sources if _installed else None


def import_file(file: SourceFile) -> ModuleType:
    """Import a file by its path."""
    name = file.module_name
    if name not in sys.modules:
        spec = _spec(file)
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def ordinary_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
    """What an import would find without this hook."""
    for finder in list(sys.meta_path):
        is_other = not isinstance(finder, FrozenImports) and hasattr(finder, "find_spec")
        if is_other and (spec := finder.find_spec(name, path, target)):
            return spec
    return None


def imported_by_user(name: str) -> ModuleType | None:
    """The module of this name that the process has imported in the ordinary way, if there is one."""
    module = sys.modules.get(name)
    return None if frozen_file(module) else module


def frozen_file(module: ModuleType | None) -> SourceFile | None:
    """The source that the hook gave to a module."""
    loader = getattr(module, "__loader__", None)
    return loader.file if isinstance(loader, _Loader) else None


def with_parents(module: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _spec(file: SourceFile) -> ModuleSpec:
    folders = [str(file.path.parent)] if file.is_package else None
    spec = importlib.util.spec_from_file_location(
        file.module_name, file.location, loader=_Loader(file), submodule_search_locations=folders
    )
    assert spec
    return spec


def _forget(name: str) -> None:
    """Unload a module, and the folders without `__init__.py` that were imported only for its sake."""
    module = sys.modules.pop(name, None)
    _loaded.discard(name)
    parent, _, attribute = name.rpartition(".")
    if (package := sys.modules.get(parent)) is None:
        return
    if vars(package).get(attribute) is module:
        vars(package).pop(attribute, None)
    if not vars(package).get("__file__") and not any(other.startswith(f"{parent}.") for other in sys.modules):
        _forget(parent)


def _take(names: Iterable[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}


def _can_be_shared(file: SourceFile) -> bool:
    if not file.is_on_disk():
        return False
    module = imported_by_user(file.module_name)
    if module is None:
        return True
    return os.path.realpath(getattr(module, "__file__", None) or "") == str(file.path) and not _is_outdated(module)


def _is_outdated(module: ModuleType) -> bool:
    """Whether its file was edited after a notebook imported it. Each import renews the cached file."""
    try:
        edited = os.path.getmtime(module.__file__ or "")
        if edited <= os.path.getmtime(getattr(module.__spec__, "cached", None) or ""):
            return False
    except OSError:
        return False
    import psutil

    return bool(edited > psutil.Process().create_time())
