"""An exception in the user's code, as a fault that names the part and the line."""

import traceback
from collections.abc import Mapping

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
    for frame, _ in traceback.walk_tb(error.__traceback__):
        part = frame.f_locals.get("self")
        ours = frame.f_globals.get("__name__", "").startswith("rlrun.") and is_library_file(frame.f_code.co_filename)
        for base, source in kinds.items():
            if isinstance(part, base) and not ours:
                what = f"the {source}'s {type(part).__name__}.{frame.f_code.co_name}()"
                installed = is_library_file(frame.f_code.co_filename)
                return raised(error, source, what, f"Check the {source}'s arguments." if installed else FIX)
    return None
