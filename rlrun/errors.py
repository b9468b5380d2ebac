"""Errors in what the user gave us, and the helpers that word them."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import ModuleType

# rlrun and the libraries that it calls, as a pattern for a warning's module.
_LIBRARIES = (
    r"(rlrun|lightning|torch|torchmetrics|numpy|scipy|numba|llvmlite|pandas|matplotlib|PIL|imageio|rich|hydra|omegaconf"
    r"|gymnasium|pettingzoo|transformers|huggingface_hub|peft|tensorboard|onnx|onnxscript|onnxruntime)(\.|$)"
)


class UsageError(Exception):
    """Bad config, arguments or input file: exit code 2, a short message and no traceback."""


def to_stderr(text: str) -> None:
    """Print a line to standard error."""
    print(text, file=sys.stderr)


def nearest(name: str, options: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The option that is most like `name`, if one is at least `cutoff` alike."""
    matches = difflib.get_close_matches(name, list(options), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(name: str, options: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no option is close."""
    match = nearest(name, options)
    return f" Did you mean {match}?" if match else ""


def install_hint(extra: str) -> str:
    """The sentence that says how to install an extra."""
    return f'In the rlrun checkout, run: pip install ".[{extra}]"'


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs {module}, which is missing. {install_hint(extra)}") from error


def tolerate_library_warnings() -> None:
    """Call it after the user's code has run, which may have turned every warning of the process into an error.

    That code's own warnings stay errors, since it may catch them. Deprecations and the libraries' warnings do not.
    """
    if any(action == "error" for action, *_ in warnings.filters):
        warnings.filterwarnings("default", module=_LIBRARIES)
        for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ImportWarning, ResourceWarning):
            warnings.filterwarnings("ignore", category=category)
