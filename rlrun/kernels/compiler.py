"""How kernels are compiled, and the cache that saves later runs from compiling them again."""

import functools
import hashlib
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
from filelock import FileLock

log = logging.getLogger(__name__)

# Sums may be reordered and fused, in a way that is fixed for a CPU. Flags that assume finite
# numbers stay off, because the guards must see every NaN and inf.
_OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_LOCK_SECONDS = 120
_SHARED: list[Any] = []  # keeps their machine code alive
Built = TypeVar("Built")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only other kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is too short to pay for a call."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def cpu_features() -> str:
    """The instruction sets that numba compiles for, such as "+avx2,-avx512f"."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    try:
        return llvmlite.binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every platform
        return ""


def cache_folder(constants: object) -> Path:
    """One folder for each version of the kernels and each kind of CPU, outside the install.

    numba alone misses edits to the files that a kernel calls into, and machines that share a home
    folder would race for its index.
    """
    cpu = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    version = f"{sys.version} {numba.__version__} {cpu} {cpu_features()} {_sources_checksum()} {constants}"
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "rlrun" / f"kernels-{hashlib.sha256(version.encode()).hexdigest()[:16]}"


@functools.cache
def _sources_checksum() -> str:
    return checksum(Path(__file__).parent.glob("*.py"))


def checksum(files: Iterable[Path]) -> str:
    """Of the files' names and contents."""
    digest = hashlib.sha256()
    for file in sorted(files, key=lambda file: (file.name, file)):
        digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


def build(
    function: Callable[..., Any],
    signature: tuple[Any, ...],
    constants: object,
    nogil: bool = False,
    allocates: bool = True,
) -> Callable[..., Any]:
    """Compile a kernel that Python calls, or load it.

    `constants` are the values from outside this package that are compiled in. Unless it `allocates` arrays, neither it
    nor the kernels that it calls count references, which takes an atomic operation for each slice.
    """
    options = _OPTIONS | {"nogil": nogil, "_nrt": allocates}
    return cached(lambda cache: numba.njit([signature], cache=cache, **options)(function), function.__name__, constants)


def shared(function: Callable[..., Any], signature: Any) -> Any:
    """A kernel that is compiled now, and that others call by its address. It cannot raise.

    numba would otherwise compile it again within each of its callers, and within theirs.
    """
    options = _OPTIONS | {"no_cfunc_wrapper": False}
    name = f"rlrun_{function.__name__}"
    built = cached(lambda cache: numba.cfunc(signature, cache=cache, **options)(function), name, ())
    _SHARED.append(built)
    llvmlite.binding.add_symbol(name, built.address)
    return numba.types.ExternalFunction(name, signature)


def cached(make: Callable[[bool], Built], name: str, constants: object) -> Built:
    """`make(cache)`, with numba's cache in a folder for this `name` and these `constants`.

    numba would run damaged machine code, so a folder that fails its checksum is rebuilt. A cache that fails only
    costs time.
    """
    try:
        folder = cache_folder(constants) / name
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The jobs of a sweep start together: one compiles while the others wait.
        with FileLock(folder.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            record = folder.with_suffix(".sha256")
            known = record.read_bytes() if record.exists() else None
            if folder.exists() and _folder_checksum(folder) != known:
                shutil.rmtree(folder)
            built = _make_in(folder, make)
            if (present := _folder_checksum(folder)) != known:
                record.write_bytes(present)
            return built
    except (OSError, RuntimeError) as error:  # The second: no home folder, or a file system without locks.
        log.debug("Compiling without the cache: %s", error)
        return make(False)


def _folder_checksum(folder: Path) -> bytes:
    return checksum(filter(Path.is_file, folder.rglob("*"))).encode()


def _make_in(folder: Path, make: Callable[[bool], Built]) -> Built:
    previous = numba.config.CACHE_DIR
    try:
        folder.mkdir(exist_ok=True)
        numba.config.CACHE_DIR = str(folder)
        try:
            return make(True)
        except numba.core.errors.NumbaError:
            raise
        except Exception:  # An intact index may name a class that has since moved.
            shutil.rmtree(folder, ignore_errors=True)
            return make(True)
    finally:
        numba.config.CACHE_DIR = previous
