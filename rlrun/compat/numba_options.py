"""A private option of numba's, with which the routing local search is compiled."""

import importlib
from typing import Any


def search_options() -> dict[str, Any]:
    """Nothing in the search allocates, and counting references to its arrays would take most of the time.

    The switch for that is private. If a release of numba drops it, the search is slower and finds the same.
    """
    try:
        private = hasattr(importlib.import_module("numba.core.cpu").CPUTargetOptions, "_nrt")
    except (ImportError, AttributeError):
        private = False
    return {"_nrt": False} if private else {}
