"""Reading what a comparison needs from one run folder, or the reason why it cannot be used."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rlrun.analysis.curves import Curve
from rlrun.analysis.settings import Settings
from rlrun.errors import UsageError, did_you_mean

FORMAT = 1
FINAL_RETURN = "eval.mean_return"
AREA = "area"
# The first of these that a run logged is its learning curve.
CURVE_KEYS = ("train/return", "eval/return")
# Beyond this a variance overflows.
_LARGEST = 1e150
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, eq=False)
class Result:
    folder: Path
    settings: Settings
    seed: int
    value: float  # of the metric that is compared
    steps: float
    seconds: float | None
    curve: Curve | None
    curve_key: str
    area: float | None
    budget: object  # equal for runs that were to train equally long
    code: str  # equal for runs of the same code
    logger: Mapping[str, Any]
    remark: str | None  # a flaw that does not rule the run out


class Unusable(Exception):
    """The message is the reason. The rest is known where the folder could be read that far."""

    settings: Settings | None = None
    seed: int | None = None
    metrics: Collection[str] = ()  # what the run has, if it lacks the metric


def read_result(folder: Path, metric: str, timed_out: bool) -> Result:
    record = _read(folder / "run.json")
    if not isinstance(record.get("format", FORMAT), int) or record.get("format", FORMAT) > FORMAT:
        raise Unusable(f"has format {record['format']}, and this rlrun reads up to {FORMAT}: upgrade rlrun")
    config = _read(folder / "config.yaml")
    if not isinstance(seed := config.get("seed"), int):
        raise Unusable("config.yaml is damaged: it has no seed")
    kept_apart = timed_out and record.get("status") == "timed_out"
    if kept_apart:
        config["timed_out_at"] = _mapping(config.get("trainer")).get("max_time")
    typed = _typed_keys(record) + ["timed_out_at"] * kept_apart
    settings = Settings.of(config, _mapping(record.get("choices")), typed)
    try:
        if record.get("status") != "finished" and not kept_apart:
            raise Unusable(_unfinished(folder, record))
        return _result(folder, record, config, settings, metric)
    except Unusable as error:
        error.settings, error.seed = settings, seed
        raise


def unknown_metric(metric: str, unusable: Sequence[Unusable]) -> UsageError | None:
    """The error for a metric that none of the finished runs has, if that is why none was usable."""
    known = sorted({key for error in unusable for key in error.metrics})
    if not known or metric in known or metric == FINAL_RETURN:
        return None
    return UsageError(
        f"No run has the metric {metric}.{did_you_mean(metric, known)} They have: {', '.join(known)}."
    )


def _result(
    folder: Path, record: Mapping[str, Any], config: Mapping[str, Any], settings: Settings, metric: str
) -> Result:
    recorded = dict(_numbers(record))
    logged = metric not in recorded and metric not in (AREA, FINAL_RETURN)
    rows, remark = _read_rows(folder / "metrics.jsonl")
    curve, curve_key = None, ""
    for curve_key in (metric,) if logged else CURVE_KEYS:
        if points := {row["step"]: row[curve_key] for row in rows if _is_number(row.get(curve_key))}:
            curve = Curve.of(points)
            break
    steps = recorded.get("steps") or (rows[-1]["step"] if rows else 0)
    area = curve.area(steps) if curve else None
    value = area if metric == AREA else float(curve.values[-1]) if logged and curve else recorded.get(metric)
    if value is None:
        error = Unusable(f"has no finite value of {metric}" + (f" ({remark})" if remark else ""))
        error.metrics = {*recorded, AREA, *(key for row in rows for key in row)} - {"step", "format"}
        raise error
    return Result(
        folder=folder,
        settings=settings,
        seed=config["seed"],
        value=value,
        steps=steps,
        seconds=recorded.get("train_seconds"),
        curve=curve,
        curve_key=curve_key,
        area=area,
        budget=config.get("total_steps") if record["status"] == "finished" else folder,
        code=str([record.get("versions"), record.get("git_commit")]),
        logger=_mapping(config.get("logger")),
        remark=remark,
    )


def _unfinished(folder: Path, record: Mapping[str, Any]) -> str:
    status, steps = record.get("status"), record.get("steps")
    place = f" at step {steps:,}" if isinstance(steps, int) else ""
    if status == "failed":
        cause = _mapping(record.get("fault")).get("message") or record.get("error") or "see its train.log"
        return f"failed{place}: {str(cause).strip().splitlines()[0]}"
    if status == "interrupted":
        return f"interrupted{place}; `rlrun resume` continues it"
    if status == "timed_out":
        return f"timed_out{place}; `rlrun resume` continues it, and --timed-out shows it apart"
    if status == "running":
        return "still running, or killed"
    return f"run.json is damaged: its status is {status!r}"


def _read(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        tree = json.loads(content) if path.suffix == ".json" else yaml.load(content, _Loader)
    except FileNotFoundError as error:
        raise Unusable(f"{path.name} is missing") from error
    except OSError as error:
        raise Unusable(f"{path.name} cannot be read: {error.strerror}") from error
    except (ValueError, yaml.YAMLError):
        tree = None
    if not isinstance(tree, dict):
        raise Unusable(f"{path.name} is damaged")
    return tree


def _read_rows(path: Path) -> tuple[list[dict[str, Any]], str | None]:
    """The rows that can be read, and a remark if that is not all of them."""
    try:
        lines = [line for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    except OSError:
        return [], f"{path.name} cannot be read, so it has no curve"
    rows = []
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and _is_number(row.get("step")):
            rows.append(row)
    damaged = len(lines) - len(rows)
    return rows, f"{damaged} of the {len(lines)} lines of {path.name} are damaged" if damaged else None


def _typed_keys(record: Mapping[str, Any]) -> list[str]:
    """The dotted keys that the run's command line set."""
    command = record.get("overrides") or record.get("command") or []
    words = command if isinstance(command, list) else str(command).split()
    keys = [str(word).partition("=")[0].lstrip("'\"+") for word in words if "=" in str(word)]
    return [key for key in keys if key not in ("env", "model", "algo", "optim")]


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif _is_number(value):
            yield prefix + name, float(value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
