"""What the routing readers share: limits, and the checks of numbers and demands, with errors that name their line."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlrun.envs.routing.instance import MAX_MAGNITUDE, MAX_NODES, Instance
from rlrun.errors import UsageError
from rlrun.tables import bad_file, read_text

MAX_BYTES = 400_000_000
"""Room for a full matrix of MAX_NODES nodes."""


def too_large(path: Path, count: str, line: int | None = None) -> UsageError:
    """The error for a file with more than MAX_NODES nodes."""
    return bad_file(path, f"{count} nodes; the limit is {MAX_NODES:,}. Try a solver such as LKH.", line)


def quoted(text: str) -> str:
    """The text in quotes, cut to fit a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def read_file(path: Path) -> str:
    """A routing file's text, with plain newlines and minus signs."""
    text = read_text(path, "Give a TSPLIB, CVRPLIB or CSV file.", MAX_BYTES)
    return text.replace("\r\n", "\n").translate(str.maketrans("\r\u2212", "\n-", "\x1a"))


def to_float(text: str) -> float | None:
    """The number in a TSPLIB word, or None."""
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def number(text: str, what: str, path: Path, line: int) -> float:
    """The finite number in `text`, which an error calls `what`."""
    return checked(to_float(text), text, what, path, line)


def checked(value: float | None, text: str, what: str, path: Path, line: int) -> float:
    """`value`, which was read from `text`, if it is a number within the limit."""
    if value is None or not math.isfinite(value):
        raise bad_file(path, f"{what} must be a finite number, not {quoted(text)}.", line)
    if abs(value) > MAX_MAGNITUDE:
        raise bad_file(path, f"{what} is {text}, beyond the limit of {MAX_MAGNITUDE:g}. Rescale it.", line)
    return value


def whole_number(text: str, what: str, path: Path, line: int) -> int:
    """The integer in `text`, which an error calls `what`."""
    value = number(text, what, path, line)
    if not value.is_integer():
        raise bad_file(path, f"{what} must be a whole number, not {quoted(text)}.", line)
    return int(value)


def as_cvrp(
    path: Path, instance: Instance, demands: Sequence[float], lines: Sequence[int], capacity: float, depot: int
) -> Instance:
    """The instance with these demands, which stand on `lines`, and with the node at place `depot` moved first."""
    for name, demand, line in zip(instance.names, demands, lines, strict=True):
        if not 0 <= demand <= capacity:
            fault = "negative" if demand < 0 else f"above the capacity of {capacity:.15g}"
            raise bad_file(path, f"customer {name} has demand {demand:.15g}, which is {fault}.", line)
    order = [depot, *range(depot), *range(depot + 1, len(demands))]
    return dataclasses.replace(
        instance,
        ids=tuple(instance.ids[place] for place in order),
        labels=instance.labels and tuple(instance.labels[place] for place in order),
        coordinates=None if instance.coordinates is None else instance.coordinates[order],
        matrix=None if instance.matrix is None else instance.matrix[np.ix_(order, order)],
        demands=np.array(demands)[order],
        capacity=capacity,
    )
