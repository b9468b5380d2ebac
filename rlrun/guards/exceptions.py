"""An exception in the user's code, as a fault that names the part and the line."""

import traceback
from collections.abc import Mapping

from rlrun.compat.frames import calls_of
from rlrun.config.user_code import describe, is_library_file
from rlrun.guards.diagnostics import Diagnostic, Fault

FIX = "Fix it at the last line of the traceback."


def raised(error: BaseException, source: str, what: str, hint: str = FIX, agent: str | None = None) -> Fault:
    """The fault of a `source` part whose code, named by `what`, raised `error`."""
    details = "".join(traceback.format_exception(error))
    message = f"{what} raised {describe(error)}."
    return Fault(Diagnostic(f"{source}_raised", message, hint, source, agent=agent, details=details))


def raised_in_part(error: Exception, kinds: Mapping[type, str]) -> Fault | None:
    """A fault, if `error` came through a method that is not rlrun's of an object of one of these classes."""
    for call in calls_of(error):
        for base, source in kinds.items():
            if not isinstance(call.owner, base):
                continue
            installed = is_library_file(call.file)
            if not (installed and call.module.startswith("rlrun.")):
                what = f"the {source}'s {type(call.owner).__name__}.{call.function}()"
                return raised(error, source, what, f"Check the {source}'s arguments." if installed else FIX)
    return None
