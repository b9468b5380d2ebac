"""A snapshot of the user's code: finding the modules that a config leads to, and keeping a copy of them."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath
from typing import Any

from rlrun.compat.frozen_imports import (
    FrozenImports,
    SourceFile,
    active_sources,
    imported_by_user,
    ordinary_spec,
    with_parents,
)
from rlrun.config.signatures import Executable, sign

CODE = "code"  # the folder of copies, in a run's or a sweep's folder
ORIGINS = "code.jsonl"  # a line for each copy, which says where it came from. Workers append to it.
# Never the user's code, even as a checkout. The last two are written by transformers and torch as they run.
_LIBRARIES = {"rlrun", "torch", "lightning", "gymnasium", "pettingzoo", "numpy", "hydra", "transformers", "wandb"}
_LIBRARIES |= {"__main__", "transformers_modules", "_remote_module_non_scriptable"}
_NEVER_TRUE = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")


class Snapshot:
    """The user's Python files that a run imports. Inside `with snapshot.in_use():` it imports these versions.

    `earlier` is the snapshot of the stored run or the sweep that this one is taken for. It stands in for files that
    are gone, and if `frozen` for all that it has.
    """

    def __init__(self, earlier: "Snapshot | None" = None, frozen: bool = False) -> None:
        self.earlier = earlier
        self.frozen = frozen
        self.files: list[SourceFile] = []  # a sweep's jobs may each have their own `helper`
        self.roots: list[Path] = []  # searched for modules, after sys.path
        self.folder: Path | None = None  # where modules that are imported later are copied to
        self._hook: FrozenImports | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hook": None}

    def get(self, imported_as: str) -> SourceFile | None:
        """The file with this module name, or the one that a config names by this absolute path."""
        return next(self._named(imported_as), None)

    def fingerprints(self) -> dict[str, str]:
        """By each file's name, a hash that comments, docstrings and formatting do not change."""
        return {file.name: fingerprint(file.source) for file in sorted(self.files, key=lambda file: file.name)}

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """A block whose imports get these files, whatever has become of them on disk."""
        if not self.files:
            return contextlib.nullcontext()
        self._hook = self._hook or FrozenImports(self)
        return self._hook.installed()

    def collect(self, imports: Iterable[str], env_ids: Collection[str] = (), dynamic: bool = False) -> None:
        """Add the user's files among `imports`, which are module names and absolute paths, and all that they import.

        Nothing is executed. Of the envs that a file registers with Gymnasium, those in `env_ids` are followed.
        """
        waiting = list(imports)
        own_folders = [Path(os.path.realpath(place)).parent for place in waiting if os.path.isabs(place)]
        self.roots = list(dict.fromkeys([*self.roots, *own_folders]))
        seen: dict[str, SourceFile | ModuleSpec | None] = {}
        for wanted in waiting:  # which grows
            parent = None
            for name in [wanted] if os.path.isabs(wanted) else with_parents(wanted):
                if name not in seen:
                    seen[name] = found = self.get(name) or self._find(name, parent)
                    if isinstance(found, SourceFile) and not self.get(name):
                        waiting += _imports_of(self.add(replace(found, dynamic=dynamic)), env_ids)
                if (parent := seen[name]) is None:
                    break

    def add_dynamic(self, imported_as: str, spec: ModuleSpec | None) -> SourceFile | None:
        """Add a module that is being imported, if it is the user's. `spec` is what Python's finders have found."""
        if is_library_module(imported_as):
            return None
        path = _users_file(spec)
        if spec and spec.origin and path is None:
            return None
        self.refresh()
        if self.earlier:
            self.earlier.refresh()
        found = self.read(imported_as, path) if path else self._gone(imported_as)
        if found and not self.get(imported_as):
            self.collect(_imports_of(self.add(replace(found, dynamic=True)), ()), dynamic=True)
        return self.get(imported_as)

    def read(self, imported_as: str, path: Path) -> SourceFile | None:
        """The version of a file that this snapshot would hold."""
        others = [*self.files, *(self.earlier.files if self.earlier and self.frozen else ())]
        if same := next((file for file in others if file.path == path), None):
            return replace(same, imported_as=imported_as)
        try:
            return SourceFile(imported_as, path, path.read_bytes())
        except OSError:
            return self._gone(imported_as)

    def add(self, file: SourceFile) -> SourceFile:
        """Hold one file. A sweep gets it too, so that its later jobs import the same version."""
        if held := self._held(file.imported_as, file.path):
            return held
        name = self._name_for(file)
        file = replace(file, name=name, copy=self.folder / CODE / name if self.folder else file.copy)
        self.files.append(file)
        if self.folder and (self.folder / ORIGINS).exists():
            self._write([file], "a")
        if self.earlier and self.earlier.folder:
            self.earlier.add(file)
        return file

    def save(self, folder: Path) -> None:
        """Make `folder`'s copy this snapshot, and keep it so as more modules are imported."""
        self.folder = folder
        earlier = {file.copy for file in stored_files(folder) if file.copy}
        self.files = [replace(file, copy=folder / CODE / file.name) for file in self.files]
        if self.files:
            self._write(self.files, "w")
        else:
            (folder / ORIGINS).unlink(missing_ok=True)
        for leftover in earlier - {file.copy for file in self.files}:
            leftover.unlink()

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        """The copy in a run's or a sweep's folder, as far as it is there."""
        snapshot = cls()
        snapshot.files += stored_files(folder, snapshot._held)
        return snapshot

    def refresh(self) -> None:
        """Take in what other processes of the run have added to its folder."""
        self.files += stored_files(self.folder, self._held) if self.folder else ()

    def _named(self, imported_as: str) -> Iterator[SourceFile]:
        return (file for file in self.files if file.imported_as == imported_as)

    def _held(self, imported_as: str, path: Path) -> SourceFile | None:
        return next((file for file in self._named(imported_as) if file.path == path), None)

    def _name_for(self, file: SourceFile) -> str:
        """Its path below its import root, which is the same wherever the project lies."""
        taken = {other.name: other.path for other in self.files}
        if same := next((name for name, path in taken.items() if path == file.path), None):
            return same
        depth = len(file.path.parts) - len(file.root.parts)
        names = ("/".join(file.path.parts[-count:]) for count in range(depth, len(file.path.parts)))
        return next((name for name in names if name not in taken), f"{len(taken)}/{file.path.name}")

    def _find(self, name: str, parent: SourceFile | ModuleSpec | None) -> SourceFile | ModuleSpec | None:
        """The user's file that importing `name` gives, or the spec of a folder without `__init__.py`."""
        kept = list(self.earlier._named(name)) if self.earlier else []
        if os.path.isabs(name):
            return self.read(name, kept[0].path if kept else Path(os.path.realpath(name)))
        if is_library_module(name):
            return None
        if known := next((file for file in kept if file.root in self.roots), None):
            return self.read(name, known.path)
        spec = self._spec(name, parent)
        if spec and spec.origin:
            path = _users_file(spec)
            return self.read(name, path) if path else None
        inside = self.earlier and any(file.imported_as.startswith(f"{name}.") for file in self.earlier.files)
        return self._gone(name) or spec or (ModuleSpec(name, None, is_package=True) if inside else None)

    def _spec(self, name: str, parent: SourceFile | ModuleSpec | None) -> ModuleSpec | None:
        imported: ModuleSpec | None = getattr(imported_by_user(name), "__spec__", None)
        if imported and imported.origin:
            return imported
        if parent is None:
            return PathFinder.find_spec(name, [*sys.path, *map(str, self.roots)]) or ordinary_spec(name, None)
        if isinstance(parent, SourceFile):
            folders = [str(parent.path.parent)] if parent.is_package else []
        else:
            folders = list(parent.submodule_search_locations or ())
        # By its last part alone, since PathFinder would look for its parent in sys.modules.
        return PathFinder.find_spec(name.rpartition(".")[2], folders)

    def _gone(self, imported_as: str) -> SourceFile | None:
        kept = self.earlier._named(imported_as) if self.earlier else ()
        return next((file for file in kept if not os.path.isfile(file.path)), None)

    def _write(self, files: list[SourceFile], mode: str) -> None:
        """The list of origins comes last, so that it names only copies that are whole and signed."""
        assert self.folder
        sign(self.folder, map(executable, files))
        lines = []
        for file in files:
            copy = self.folder / CODE / file.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            draft = copy.with_name(f".{copy.name}.{os.getpid()}")
            draft.write_bytes(file.source)
            draft.replace(copy)
            entry = {"name": file.name, "imported_as": file.imported_as, "dynamic": file.dynamic}
            entry |= {"path": str(file.path), "relative": os.path.relpath(file.location, os.path.realpath(self.folder))}
            lines.append(json.dumps(entry) + "\n")
        with (self.folder / ORIGINS).open(mode) as origins:
            origins.write("".join(lines))


def active_snapshot() -> Snapshot | None:
    """The snapshot that this process is importing from."""
    sources = active_sources()
    return sources if isinstance(sources, Snapshot) else None


def stored_files(folder: Path, is_known: Callable[[str, Path], object] | None = None) -> Iterator[SourceFile]:
    """Each copy in a folder. Damaged lines of its list are left out."""
    origins = folder / ORIGINS
    for line in origins.read_bytes().splitlines() if origins.is_file() else ():
        with contextlib.suppress(ValueError, LookupError, TypeError, OSError):
            entry = json.loads(line)
            imported_as = str(entry["imported_as"])
            name = PurePosixPath(entry["name"])
            path = Path(entry["path"])
            copy = folder / CODE / name
            if not (path.is_absolute() and path.name) or (is_known and is_known(imported_as, path)):
                continue
            if copy.is_file() and copy.resolve().is_relative_to(folder.resolve() / CODE):
                beside = Path(os.path.realpath(folder / entry["relative"]))
                moved_to = beside if os.path.isfile(beside) and not os.path.exists(path) else None
                dynamic = bool(entry["dynamic"])
                yield SourceFile(imported_as, path, copy.read_bytes(), dynamic, str(name), copy, moved_to)


def executable(file: SourceFile) -> Executable:
    """A copy, as it is signed and as a refusal lists it. A formatter that is run over a project reaches it too."""
    content = ["file", file.imported_as, str(file.path), fingerprint(file.source)]
    return Executable(f"{file.path}, or its copy {CODE}/{file.name}", content)


@functools.lru_cache(maxsize=4096)
def fingerprint(source: bytes) -> str:
    """A hash of a file's syntax tree, without its docstrings."""
    tree = _parsed(source)
    return hashlib.sha256(repr(_shape(tree)).encode() if tree else source).hexdigest()[:16]


def _parsed(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None  # importing it will say what is wrong


def _shape(node: Any) -> Any:
    """Without empty fields, of which each release of Python has more."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return "Constant", node.value
    if isinstance(node, ast.AST):
        fields = ((name, _shape(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]
    return node


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _imports_of(file: SourceFile, env_ids: Collection[str]) -> Iterator[str]:
    package = file.imported_as if file.is_package else file.imported_as.rpartition(".")[0] if file.is_module else ""
    for name, env_id in _imports_in(file.source):
        if env_id is None or any(re.sub(r"-v\d+$", "", env_id) == re.sub(r"-v\d+$", "", one) for one in env_ids):
            with contextlib.suppress(ImportError):  # a relative import without a package
                yield importlib.util.resolve_name(name, package)


@functools.lru_cache(maxsize=4096)
def _imports_in(source: bytes) -> list[tuple[str, str | None]]:
    """Each module that it may import, with the Gymnasium id if it is the entry point of one."""
    found: list[tuple[str, str | None]] = []
    nodes: list[ast.AST] = list(filter(None, [_parsed(source)]))
    for node in nodes:  # which grows
        is_dead = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE
        nodes += node.orelse if isinstance(node, ast.If) and is_dead else ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            found += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (f"{node.module}." if node.module else "")
            found += [(base + alias.name, None) for alias in node.names]
        elif isinstance(node, ast.Call):
            found += _imported_by_call(node)
    return found


def _imported_by_call(call: ast.Call) -> list[tuple[str, str | None]]:
    arguments = [*enumerate(call.args), *((keyword.arg, keyword.value) for keyword in call.keywords)]
    texts = {key: a.value for key, a in arguments if isinstance(a, ast.Constant) and isinstance(a.value, str)}
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if function in ("import_module", "__import__") and re.fullmatch(r"\.*\w[\w.]*", texts.get(0, "")):
        return [(texts[0], None)]
    entry_points = [texts.get(key, "") for key in (1, "entry_point", "vector_entry_point") if function == "register"]
    env_id = texts.get("id", texts.get(0))
    return [(text.partition(":")[0], env_id) for text in entry_points if re.fullmatch(r"\w[\w.]*:\w+", text)]


def is_library_module(module: str) -> bool:
    """Whether the name alone shows that it is not the user's."""
    top = module.partition(".")[0]
    return top in _LIBRARIES or top in sys.stdlib_module_names


def _users_file(spec: ModuleSpec | None) -> Path | None:
    """A module's source file, unless it belongs to an installed package. An editable install is the user's."""
    origin = spec.origin if spec else None
    if not spec or not origin or not origin.endswith(".py") or "-packages" + os.sep in origin:
        return None
    path = Path(os.path.realpath(origin))
    return path if path.is_file() and not any(map(_holds_libraries, path.parents)) else None


@functools.cache
def _holds_libraries(folder: Path) -> bool:
    """Whether it is the standard library, or packages were installed into it, as by `pip install --target`."""
    on_path = str(folder) in map(os.path.realpath, sys.path) and folder != Path.cwd()
    return folder == Path(os.path.realpath(os.__file__)).parent or (on_path and any(folder.glob("*.dist-info")))
