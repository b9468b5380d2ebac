"""Trust: a run that someone else made executes nothing that it names until the user allows it. Imports no torch."""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlrun.config.compiled_envs import SHIPPED
from rlrun.config.groups import CONF_DIR, REQUIRED
from rlrun.config.keys import types_of
from rlrun.config.objects import PLACE
from rlrun.config.schema import KINDS, Config
from rlrun.config.secrets import Secrets
from rlrun.config.signatures import Executable, not_allowed, read_signatures, sign, unsigned
from rlrun.config.snapshot import executable, fingerprint, stored_files
from rlrun.config.trees import flatten, texts
from rlrun.config.user_code import COMMAND, references, split_reference
from rlrun.errors import UsageError
from rlrun.runs.files import short_path
from rlrun.runs.folder import RunFolder
from rlrun.tables import printable

# Built-in parts besides those that conf/ names. Whatever their arguments, they execute nothing else.
_BUILT_IN = re.compile(
    r"(torch\.optim|gymnasium\.wrappers(\.vector)?|lightning\.pytorch\.(callbacks|loggers)"
    r"|rlrun\.(optim|envs\.wrappers))[:.][A-Z]\w*"
    r"|(pettingzoo\.\w+|mpe2)\.\w+_v\d+[:.](env|parallel_env|raw_env)"
)
# Settings that execute something, or change what Python imports, whenever they are set.
_EXECUTING = re.compile(r"env\.command\b|\w+\.trust_remote_code$|trainer\.(env_set\b|chdir$)")
# What a pickle of plain data refers to.
_PLAIN_DATA = re.compile(
    r"builtins\.(set|frozenset|complex|bytearray|range|slice)|collections\.(OrderedDict|deque)"
    r"|numpy\.(ndarray|dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|torch\._utils\._rebuild_tensor_v2"
)


def check_run(folder: RunFolder) -> None:
    """Refuse a run that names code, unless it is the user's own or the user has trusted it."""
    items, files = run_executables(folder)
    check(folder.path, run_scope(folder), items, files)


def check(folder: Path, scope: str, items: list[Executable], files: Iterable[Path]) -> None:
    """Refuse unless the user has signed or allowed all `items`. `files` are the ones that they would read."""
    if _trusts_all() or not (foreign := unsigned(items, read_signatures(folder))):
        return
    if refused := not_allowed([*foreign, *files_of_others(files, folder)], scope):
        raise refusal(folder, refused)


def _trusts_all() -> bool:
    return os.environ.get("RLRUN_TRUST", "").lower() in ("1", "true")


def refusal(place: Path, items: list[Executable]) -> UsageError:
    """The error that lists what an untrusted run would execute."""
    shown = printable(short_path(place.absolute()))
    lines = [
        f"{shown} is not trusted: another user, another machine or an earlier rlrun made it, or it was changed since.",
        "Using it would run:",
        *listing(items),
        f"If you trust these, allow them with: rlrun trust {shlex.quote(shown)}",
    ]
    return UsageError("\n".join(lines))


def listing(items: list[Executable]) -> list[str]:
    """An indented line for each item. None is left out, so that a long list cannot hide one."""
    return [f"  {printable(line)}" for line in dict.fromkeys(" ".join(item.shown.split()) for item in items)]


def sign_run(folder: RunFolder) -> None:
    """Mark the config that this process has just written as the user's own."""
    sign(folder.path, config_executables(folder.read_config()))


def run_scope(folder: RunFolder) -> str:
    """What ties `rlrun trust` to one run, wherever it is moved."""
    return f"run {folder.record.get('id')}"


def run_executables(folder: RunFolder) -> tuple[list[Executable], list[Path]]:
    """All that a run's config, copy of the code and record name; and the Python files that it may import."""
    config = folder.read_config()
    kept = list(stored_files(folder.path))
    items = [*config_executables(config), *map(executable, kept)]
    if kept:
        items.append(code_list(folder.record.get("code")))
    places = (split_reference(text)[0] for _, text in references(config))
    files = [*(file.path for file in kept), *(Path(place) for place in places if place.endswith(".py"))]
    items += executed_files(config, folder.record.get("files", []))
    files += [Path(str(entry.get("path"))) for entry in folder.record.get("files", []) if entry.get("key") == COMMAND]
    for entry in [] if "code" in folder.record else filter(is_code, folder.record.get("files", [])):
        items.append(Executable(str(entry.get("path")), ["recorded", entry]))
        files += [Path(str(entry.get("path"))), folder.path / str(entry.get("relative"))]
    return items, files


def executed_files(config: Mapping[str, Any], entries: list[dict[str, Any]]) -> list[Executable]:
    """The recorded hashes of programs and of models with remote code. They decide which moved file stands in."""
    remote = any(value for key, value in flatten(config).items() if key.endswith(".trust_remote_code"))
    executed = (entry for entry in entries if remote or entry.get("key") == COMMAND)
    return [Executable(str(entry.get("path")), ["hash", entry.get("path"), entry.get("sha256")]) for entry in executed]


def code_list(fingerprints: Any) -> Executable:
    """The record's list of the copies. It is signed, so that none can be dropped for a file beside the run."""
    names = sorted(fingerprints) if isinstance(fingerprints, dict) else []
    return Executable(f"the modules {', '.join(names) or 'in code/'}", ["code", names])


def is_code(entry: Mapping[str, Any]) -> bool:
    """Whether an entry of a record's `files` is for a module, and not for data or a program."""
    return entry.get("key") != COMMAND and ("import_root" in entry or str(entry.get("path")).endswith(".py"))


def files_of_others(files: Iterable[Path], folder: Path) -> list[Executable]:
    """The present content of those files that the maker of a run could edit after it was trusted."""
    found = []
    for path in dict.fromkeys(Path(os.path.realpath(file)) for file in files if os.path.isfile(file)):
        with contextlib.suppress(OSError):
            is_others = hasattr(os, "getuid") and path.stat().st_uid != os.getuid()
            if is_others or path.is_relative_to(os.path.realpath(folder)):
                found.append(Executable(f"{path}, as it is now", ["now", path.name, fingerprint(path.read_bytes())]))
    return found


def config_executables(config: Mapping[str, Any]) -> list[Executable]:
    """What a config, as it is stored, would execute. Numbers are left out, so that the owner may edit them."""
    flat = flatten(config)
    interpolated = [key for key, value in flat.items() if any("${" in text for text in texts(value))]
    items = [
        Executable(f"{key}={value}", [key, value])
        for key, value in flat.items()
        if key in interpolated or (value and _EXECUTING.match(key))
    ]
    for key, text in references(config):
        if _names_code(key, text):
            group = key.removesuffix(".id")
            near = (key, f"{group}.kwargs", f"eval.{group}.kwargs")
            arguments = [value for name, value in flat.items() if f"{name}.".startswith(tuple(f"{n}." for n in near))]
            items.append(Executable(f"{key}={text}", [key, text, sorted(texts(arguments))]))
    return items + [Executable(f"{key}={value}", [key, value]) for key, value in _beyond_the_schema(config)]


def _names_code(key: str, text: str) -> bool:
    """A bare name is a registered id or one of a library's classes, and a path without `.py` is data."""
    place, name = split_reference(text)
    if key == COMMAND or place == PLACE or _BUILT_IN.fullmatch(text):
        return False
    is_import_path = bool(name or "." in text) and not re.search(r"[/\\]", place.partition(".")[0])
    return place.endswith(".py") or (is_import_path and text not in _shipped_parts())


@functools.cache
def _shipped_parts() -> set[str]:
    named = (re.findall(r"rlrun\.[\w.]+:\w+", file.read_text("utf-8")) for file in CONF_DIR.glob("env/*.yaml"))
    return {part for parts in named for part in parts} | {shipped.own for shipped in SHIPPED.values()}


def _beyond_the_schema(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What rlrun never stores, and `--config` would obey: Hydra's keys, dotted keys, and options given as paths."""
    for name, value in config.items():
        if name not in types_of(Config) or (name in KINDS and not isinstance(value, Mapping)):
            yield from flatten({name: value}).items()
        elif name != "per_policy" and isinstance(value, Mapping):
            for key, item in value.items():
                is_path = key == "name" and name in REQUIRED and re.search(r"\.\.|:|^[/~]", str(item))
                is_unknown = key == "kind" and item and str(item) not in KINDS.get(name, ())
                if "." in str(key) or is_path or is_unknown:
                    yield f"{name}.{key}", item


def pickles_in(content: Any) -> list[bytes]:
    """Whatever in a checkpoint may get unpickled: all its bytes, and the arrays under the key `pickle`."""
    found: list[bytes] = []
    waiting = [content]
    while waiting:
        value = waiting.pop()
        if isinstance(value, bytes | bytearray):
            found.append(bytes(value))
        elif isinstance(value, Mapping):
            found += [value["pickle"].tobytes()] if hasattr(value.get("pickle"), "tobytes") else []
            waiting += [*value.keys(), *value.values()]
        elif isinstance(value, list | tuple | set | frozenset | deque) and not set(map(type, value)) <= {int, float}:
            waiting += value
    return found


def pickled_state(pickles: list[bytes], shown: str = "") -> list[Executable]:
    """A checkpoint's pickles as one item, or none if it has none."""
    digests = sorted({hashlib.sha256(data).hexdigest() for data in pickles if data})
    return [Executable(shown, ["pickles", digests])] if digests else []


def checkpoint_executables(path: Path, content: Mapping[str, Any], secrets: Secrets) -> list[Executable]:
    """The pickles of a checkpoint that the user did not write, unless they hold plain data only.

    They are inspected as they will be loaded, with the `secrets` of the run's config put back into them.
    """
    pickles = pickles_in(content)
    signature = content.get("signature")
    if not unsigned(pickled_state(pickles), texts(signature)):
        return []
    called = sorted({name for data in secrets.unmask(pickles) for name in _Inspector(data).callables()})
    return pickled_state(pickles, f"pickled state in {path.name}, which calls {', '.join(called)}") if called else []


def check_checkpoint(path: Path, content: Mapping[str, Any], secrets: Secrets) -> None:
    """Refuse a checkpoint or a fault bundle whose pickles would execute something that the user has not trusted."""
    if not _trusts_all() and (refused := not_allowed(checkpoint_executables(path, content, secrets), "")):
        run = path.absolute().parent.parent
        raise refusal(run if (run / "run.json").is_file() else path, refused)


class _Inert:
    """Takes the place of every class and function while a pickle is inspected."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = __init__


class _Inspector(pickle.Unpickler):
    """Reads a pickle without importing or calling anything that it names."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.named: set[str] = set()

    def callables(self) -> set[str]:
        """What it names beyond plain data. If it cannot be read to its end, the rest may name anything."""
        try:
            self.load()
        except Exception:
            self.named |= {"something unreadable"} if self.named else set()
        return {name for name in self.named if not _PLAIN_DATA.fullmatch(name)}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            self.named.add("torch._utils._rebuild_tensor_v2")
            return _checked_storage()
        self.named.add(f"{module}.{name}")
        return type("Inert", (_Inert,), {})  # a class of its own, since a pickle can set a class's attributes

    def persistent_load(self, pid: Any) -> Any:
        self.named.add("objects of the run")
        return _Inert()


def _checked_storage() -> Any:
    """A pickled tensor holds a second pickle, which torch would load without restriction."""

    def load(data: bytes) -> _Inert:
        import torch

        torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        return _Inert()

    return load
