"""Reading what a comparison needs from one run folder, or the reason why it cannot be used."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.analysis.curves import Curve
from rlrun.analysis.settings import BASELINE, Settings
from rlrun.analysis.spelling import stored_config, text
from rlrun.config.trees import flatten
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.eval_metric import RETURN
from rlrun.runs.folder import RunFolder
from rlrun.runs.metrics import read_metrics

FINAL_RETURN = "eval.mean_return"
AREA = "area"
# The first of these that a run logged is its learning curve.
CURVE_KEYS = ("train/return", RETURN)
# Beyond this a variance overflows.
_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class Result:
    """One finished run, as a comparison sees it."""

    folder: Path
    settings: Settings
    seed: int
    value: float  # of the metric that is compared
    steps: float
    seconds: float | None
    curve: Curve | None
    curve_key: str
    area: float | None
    extremes: tuple[float, ...]  # of its curve, if that is in the metric's units
    start: float | None  # the earliest value of the metric, if one comes before its end
    budget: object  # equal for runs that were to train equally long
    libraries: str  # equal for runs of the same library versions and git commit
    validated: bool  # its value is that of the validation period
    cut: int  # episodes in its value that the evaluation stopped before their end
    lower_bound: bool  # those were still earning, so the true value is higher
    lower_is_better: bool  # the metric is its eval.metric, and eval.mode is min
    preset: str  # ENV/ALGO by their options, whether or not there is such a preset
    warnings: Mapping[str, str]  # a message for each code
    logger: Mapping[str, Any]
    labels: Mapping[str, str]  # in a study, its `method`, `env` and `phase`
    remark: str | None  # a flaw that does not rule the run out
    baseline: Mapping[str, Any]  # its figures against eval.baseline, with that one's `name`; or nothing


class Unusable(Exception):
    """The message is the reason. The rest is known where the folder could be read that far."""

    settings: Settings | None = None
    seed: int | None = None
    metrics: Collection[str] = ()  # what the run has, if it lacks the metric


@dataclass(frozen=True)
class _Stored:
    """A run folder whose config.yaml and run.json could be read."""

    folder: RunFolder
    config: Mapping[str, Any]
    settings: Settings


@dataclass(frozen=True)
class Readings:
    """The result of each run that has one of `metric`, and the reason for each other."""

    metric: str
    notes: list[str]
    results: dict[Path, Result]
    unusable: dict[Path, Unusable]


def read_results(paths: Sequence[Path], metric: str | None = None, timed_out: bool = False) -> Readings:
    """Without `metric` it is the runs' own, and comes from the validation period where a run is ranked by one."""
    runs: dict[Path, _Stored] = {}
    unusable: dict[Path, Unusable] = {}
    for path in paths:
        try:
            runs[path] = _open(path)
        except Unusable as error:
            unusable[path] = error
    used, notes = (metric, []) if metric else _own_metric(runs.values())
    flagged = _envs_with_flag(runs.values(), used)
    results = {}
    for path, run in runs.items():
        record = run.folder.record
        settings = run.settings
        try:
            if timed_out and record["status"] == "timed_out":
                settings = settings.stopped_at(_mapping(run.config.get("trainer")).get("max_time"))
            elif record["status"] != "finished":
                raise Unusable(_unfinished(run.folder))
            is_flag = _env_id(run.config) in flagged
            results[path] = _result(path, record, run.config, settings, used, not metric, is_flag)
        except Unusable as error:
            error.settings = settings
            error.seed = run.config["seed"]
            unusable[path] = error
    return Readings(used, notes, results, unusable)


def _open(path: Path) -> _Stored:
    try:
        folder = RunFolder.open(path)
        config = stored_config(folder)
    except (UsageError, OSError) as error:
        reason = str(error).replace(f"{path.absolute()}/", "").removeprefix(f"{path}/").removeprefix(f"{path} ")
        raise Unusable(reason) from error
    if not isinstance(config.get("seed"), int):
        raise Unusable("config.yaml is damaged: it has no seed")
    try:
        return _Stored(folder, config, Settings.of(config, folder.record, path))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Unusable(f"run.json is damaged: {error!r}") from error


def _own_metric(runs: Iterable[_Stored]) -> tuple[str, list[str]]:
    """The `eval.metric` of these runs, as run.json names it, and any notes on it."""
    metrics = set()
    modes = set()
    for run in runs:
        if run.folder.record["eval"]:
            section = _mapping(run.config.get("eval"))
            # A game between agents is judged by its score against fixed opponents, whatever the config says.
            used = _mapping(run.folder.record.get("eval_metric")).get("name")
            metrics.add(str(used or section.get("metric") or RETURN))
            modes.add(str(section.get("mode")))
    if len(metrics) > 1:
        return FINAL_RETURN, [
            f"The runs differ in eval.metric ({', '.join(sorted(metrics))}), so this is their return."
        ]
    notes = ["These runs have eval.mode=min, so lower is better."] if modes == {"min"} else []
    return _final(metrics.pop() if metrics else RETURN), notes


def _envs_with_flag(runs: Iterable[_Stored], metric: str) -> set[str]:
    """The envs on which the metric is the rate of a flag, such as `is_success`, which is 0 until the env gives it."""
    name = _logged(metric).partition("/info/")[2]
    return {
        _env_id(run.config) for run in runs if name in (_mapping(run.folder.record["eval"]).get("info_flags") or ())
    }


def _env_id(config: Mapping[str, Any]) -> str:
    env = _mapping(config.get("env"))
    return str(env.get("id") or env.get("command"))


def _final(logged: str) -> str:
    """What run.json calls the final figure of an evaluation's metric."""
    if logged == RETURN:
        return FINAL_RETURN
    return logged.replace("eval/info/", "eval.info.", 1) if "/info/" in logged else logged.replace("eval/", "eval.", 1)


def _logged(final: str) -> str:
    """What metrics.jsonl calls a figure of the final evaluation."""
    return final.replace("eval.info.", "eval/info/", 1).replace("eval.", "eval/", 1)


def unknown_metric(metric: str, unusable: Sequence[Unusable]) -> UsageError | None:
    """The error for a metric that none of the finished runs has, if that is why none was usable."""
    known = sorted({key for error in unusable for key in error.metrics})
    if not known or metric in known or metric == FINAL_RETURN:
        return None
    return UsageError(f"No run has the metric {metric}.{did_you_mean(metric, known)} They have: {', '.join(known)}.")


def _result(
    folder: Path,
    record: Mapping[str, Any],
    config: Mapping[str, Any],
    settings: Settings,
    metric: str,
    is_default: bool,
    is_flag: bool,
) -> Result:
    recorded = {key: float(value) for key, value in flatten(record).items() if _is_number(value)}
    if metric in ("eval/mean_return", "mean_return"):  # as wandb's summary and `rlrun eval` call it
        metric = FINAL_RETURN
    rows, remark = _read_rows(folder / "metrics.jsonl")
    if is_flag and record["format"] >= 3:  # earlier formats may lack it for want of reading infos
        key = _logged(metric)
        rows = [{key: 0.0} | row if f"{key.partition('/')[0]}/return" in row else row for row in rows]
        if record["eval"] and key.startswith("eval/"):
            recorded.setdefault(_final(key), 0.0)
    if metric != RETURN and _final(metric) in recorded and not any(metric in row for row in rows):
        metric = _final(metric)  # a run with no evaluations but the final one
    logged = metric not in recorded and metric not in (AREA, FINAL_RETURN)
    curve = None
    curve_key = ""
    own_curve = (_logged(metric),) if metric.startswith(("eval.info.", "eval.return/")) else ()
    for curve_key in (metric,) if logged else own_curve or CURVE_KEYS:
        if points := {row["step"]: row[curve_key] for row in rows if _is_number(row.get(curve_key))}:
            curve = Curve.of(points)
            break
    steps = recorded.get("steps") or (rows[-1]["step"] if rows else 0)
    area = curve.area(max(steps, curve.steps[-1])) if curve else None
    validation = _validation_key(metric, record, recorded) if is_default else None
    source = validation or metric
    value = area if metric == AREA else float(curve.values[-1]) if logged and curve else recorded.get(source)
    if value is None:
        error = Unusable(f"has no finite value of {metric}" + (f" ({remark})" if remark else ""))
        error.metrics = {*recorded, AREA, *(key for row in rows for key in row)} - {"step", "format"}
        raise error
    follows_metric = logged or own_curve or metric in (AREA, FINAL_RETURN)
    evaluation = source.partition(".")[0]
    if recorded.get(f"{evaluation}.training_episodes") and not remark:
        remark = "its evaluation repeats episodes of its training; eval.env.kwargs gives it other data"
    follows_return = source.endswith(".mean_return")
    judged = _mapping(config.get("eval"))
    logger = _mapping(config.get("logger"))
    options = [_mapping(config.get(group)).get("name") for group in ("env", "algo")]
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
        extremes=(curve.values.min(), curve.values.max()) if curve and follows_metric else (),
        start=_start(rows, curve, curve_key) if curve and follows_metric else None,
        budget=config.get("total_steps") if record["status"] == "finished" else folder,
        validated=validation is not None,
        cut=int(recorded.get(f"{evaluation}.cut_episodes", 0)),
        lower_bound=follows_return and bool(_mapping(record.get(evaluation)).get("lower_bound")),
        libraries=str([record.get("versions"), record.get("git_commit")]),
        lower_is_better=judged.get("mode") == "min" and _final(str(judged.get("metric") or RETURN)) == _final(metric),
        preset="/".join(map(str, options)),
        warnings={str(own.get("code")): str(own.get("message")) for own in map(_mapping, record["warnings"])},
        logger=logger,
        labels={name: str(label).replace(r"\${", "${") for name, label in _mapping(logger.get("labels")).items()},
        remark=remark,
        baseline=_baseline(record, judged.get("baseline")) if "eval.baseline.difference" in recorded else {},
    )


def _baseline(record: Mapping[str, Any], named: Any) -> dict[str, Any]:
    """A baseline that is tied to the seed is one baseline."""
    name = text(_mapping(record.get("seeded")).get(BASELINE, named))
    return record["eval"]["baseline"] | {"name": re.sub(r"/[^,:{}]*/(?=[^/]+\.py:)", "", name)}


def _start(rows: Sequence[Mapping[str, float]], curve: Curve, key: str) -> float | None:
    """The first evaluation comes after some learning, so the same figure of the first training episodes goes first."""
    in_training = f"train/{key.removeprefix('eval/')}"
    first = next((row[in_training] for row in rows if _is_number(row.get(in_training))), None)
    return float(curve.values[0]) if first is None and len(curve.steps) > 1 else first


def _validation_key(metric: str, record: Mapping[str, Any], recorded: Collection[str]) -> str | None:
    """Where a run with one test period for all seeds keeps the figure that ranks it: tests must choose nothing."""
    name = metric.removeprefix("eval.")
    keys = [f"validation.{name}"] if record.get("rank_by") == "validation" else []
    keys += [f"eval.validation.{name}", *(["eval.validation_return"] if metric == FINAL_RETURN else [])]
    return next((key for key in keys if key in recorded), None)


def _unfinished(folder: RunFolder) -> str:
    record = folder.record
    status = record.get("status")
    steps = record.get("steps")
    place = f" at step {steps:,}" if isinstance(steps, int) else ""
    if status == "failed":
        cause = _mapping(record.get("fault")).get("message") or record.get("error") or "see its train.log"
        return f"failed{place}: {' '.join(str(cause).split())[:200]}"
    if status == "interrupted":
        return f"interrupted{place}; `rlrun resume` continues it"
    if status == "timed_out":
        return f"timed_out{place}; `rlrun resume` continues it, and --timed-out shows it apart"
    if status == "running":
        if folder.is_busy():
            return "still running"
        return "killed while running; `rlrun resume` continues it"
    return f"run.json is damaged: its status is {status!r}"


def _read_rows(path: Path) -> tuple[list[dict[str, float]], str | None]:
    """The rows that can be read, and a remark if that is not all of them."""
    try:
        lines = sum(bool(line.strip()) for line in path.read_bytes().splitlines())
        rows = [row for row in read_metrics(path) if _is_number(row["step"])]
    except OSError:
        return [], f"{path.name} cannot be read, so it has no curve"
    damaged = lines - len(rows)
    return rows, f"{damaged} of the {lines} lines of {path.name} are damaged" if damaged else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
