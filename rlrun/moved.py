"""Module paths that stored configs and users' programs name, kept importable where the code now lies."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {f"rlrun.envs.{name}": f"rlrun.domains.{name}" for name in ("routing", "portfolio", "preference")}


class MovedModules:
    """An import hook. Both paths give the same module, so that isinstance and pickle agree between them."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, self, loader_state=name.replace(old, new, 1))  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
