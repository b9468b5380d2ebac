"""Telling apart the versions of the user's code that a set of runs had."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rlrun.analysis.settings import CODE, HASH, Settings

SHOWN = 8  # digits of a fingerprint


class Versions:
    """Turns code into settings, for the files that differ among `runs`.

    Other files would only lengthen the labels, or split seeds of which some imported a module late.
    """

    def __init__(self, runs: Sequence[Settings]) -> None:
        fingerprints = defaultdict(set)
        hashes = defaultdict(list)
        for run in runs:
            for name, fingerprint in run.code.items():
                fingerprints[_module(name)].add(fingerprint)
            for key, name in run.named.items():
                hashes[name, run.code[name]].append(run.values[key + HASH])
        self._changed = {name for run in runs for name in run.code if len(fingerprints[_module(name)]) > 1}
        # Formats 1 and 2 have only the hash of a named file's bytes, so one such hash stands for each version.
        self._same_code = {own: min(equal) for equal in hashes.values() for own in equal}

    def separate(self, run: Settings) -> Settings:
        """The run's settings, equal to another's only if its code is the same but for comments and formatting."""
        values = {
            key: self._same_code.get(value, value) if key.endswith(HASH) else value for key, value in run.values.items()
        }
        for name in sorted((self._changed & run.code.keys()) - set(run.named.values())):
            values[CODE + name] = run.code[name][:SHOWN]
        return replace(run, values=values)

    def notes(self) -> list[str]:
        """Which files differ, if any do."""
        if not self._changed:
            return []
        return [
            f"These runs had different versions of {', '.join(sorted(self._changed))}, and are grouped apart. "
            "Each has its own in RUN/code/. Where the rewards changed, the returns do not compare."
        ]


def _module(file: str) -> str:
    """`rules.py` and `rules/__init__.py` are versions of one module."""
    return file.removesuffix(".py").removesuffix("/__init__")
