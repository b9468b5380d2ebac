"""Finding the installed package that registers a Gymnasium id when it is imported."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rlrun.config.user_code import describe
from rlrun.errors import UsageError, install_hint

# Bounds the search through a package's source.
MAX_FILES = 500


class Package(NamedTuple):
    """A well-known package of envs."""

    module: str
    ids: str  # a pattern for the start of its ids
    distribution: str
    extra: str | None = None  # rlrun's extra that brings it, and the env preset of that name

    @property
    def install(self) -> str:
        """A sentence on how to install it."""
        return install_hint(self.extra) if self.extra else f"Run: pip install {self.distribution}"


KNOWN = (
    Package("minigrid", r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    Package("ale_py", r"ALE/|\w+NoFrameskip-v", "ale-py", "atari"),
    Package("highway_env", r"(highway|merge|roundabout|parking|intersection|racetrack)-", "highway-env"),
    Package("gymnasium_robotics", r"Fetch[A-Z]|Adroit|HandManipulate|(Point|Ant)Maze_", "gymnasium-robotics"),
)


def known_package(module: str) -> Package | None:
    """The well-known package that a module belongs to, if any."""
    return next((package for package in KNOWN if package.module == module.partition(".")[0]), None)


def _specs(env_id: str) -> list[EnvSpec]:
    """Gymnasium's `make` also takes an id without its version, but its `spec` does not."""
    return [spec for spec in gym.registry.values() if env_id in (spec.id, spec.id.rpartition("-v")[0])]


def is_registered(env_id: str) -> bool:
    """With or without its version."""
    return bool(_specs(env_id))


def find_spec(env_id: str) -> EnvSpec:
    """That of the latest version, if the id names none."""
    return max(_specs(env_id), key=lambda spec: spec.version or 0, default=None) or gym.spec(env_id)


def register(env_id: str) -> bool:
    """Import what registers `env_id`. Returns whether it is registered now."""
    for package in KNOWN:
        if re.match(package.ids, env_id):
            if not importlib.util.find_spec(package.module):
                raise UsageError(f"env.id={env_id} needs {package.distribution}, which is missing. {package.install}")
            _import(package.module, env_id)
            return is_registered(env_id)
    for module in _naming(env_id):
        _import(module, env_id)
        if is_registered(env_id):
            return True
    # These make up their ids as they register them, as in Pong-v4, so their source does not hold them.
    for package in KNOWN:
        with contextlib.suppress(Exception):
            importlib.import_module(package.module)
        if is_registered(env_id):
            return True
    return False


def _import(module: str, env_id: str) -> None:
    try:
        importlib.import_module(module)
    except Exception as error:
        raise UsageError(f"env.id={env_id} comes from {module}, whose import failed with {describe(error)}.") from error


def _naming(env_id: str) -> Iterator[str]:
    """The modules whose source registers that name, in the installed packages that depend on Gymnasium.

    Reading comes first, since importing every such package would be slow and would run code that nobody asked for.
    """
    name = re.sub(r"-v\d+$", "", env_id)
    quoted = re.compile(f"[\"']{re.escape(name)}(-v|[\"'])".encode())
    for distribution in importlib.metadata.distributions():
        if not any(re.match(r"gymnasium\b(?![-_])", line, re.IGNORECASE) for line in distribution.requires or ()):
            continue
        files = [file for file in distribution.files or () if file.suffix == ".py"]
        for file in sorted(files, key=lambda file: len(file.parts))[:MAX_FILES]:
            parts = [part for part in file.with_suffix("").parts if part != "__init__"]
            if all(part.isidentifier() and not re.match("tests?$|test_|__main__", part) for part in parts):
                with contextlib.suppress(OSError):
                    source = file.read_binary()
                    if b"register(" in source and quoted.search(source):
                        yield ".".join(parts)
