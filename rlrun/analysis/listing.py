"""Runs as rows of a table, for `rlrun ls`, `load_runs` and `load_metrics`. Imports neither torch nor SciPy."""

import contextlib
import fnmatch
import functools
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from rlrun.analysis.discover import discover
from rlrun.analysis.settings import CHOICES, Settings, short_labels, typed_keys
from rlrun.analysis.spelling import stored_config, text
from rlrun.config.trees import flatten
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.eval_metric import RETURN
from rlrun.runs.folder import OUTPUTS, RunFolder
from rlrun.runs.metrics import read_metrics

if TYPE_CHECKING:
    import pandas as pd

Folders = Sequence[str | os.PathLike[str]]
# Entries of run.json that are no use as columns.
_BULKY = ("files", "code", "diagnosis", "seeded", "hidden")
_TAIL_BYTES = 65536
_ABSENT = object()


@dataclass(frozen=True)
class Listed:
    """One run, whether finished, running or damaged."""

    summary: dict[str, Any]  # what `rlrun ls` shows of every run
    config: dict[str, Any]  # by dotted keys
    record: Mapping[str, Any]

    @functools.cached_property
    def row(self) -> dict[str, Any]:
        """The summary, the options, the config and the entries of run.json, by dotted keys."""
        options = {group: self.config.get(f"{group}.name") for group in (*CHOICES, "logger")}
        entries = flatten({name: value for name, value in self.record.items() if name not in _BULKY})
        row = self.summary | options | {"experiment": entries.get("choices.experiment")} | self.config
        return row | {key: value for key, value in entries.items() if key not in row and value not in (None, {})}


def list_runs(folders: Folders) -> list[Listed]:
    """The runs under `folders`, oldest first. Without any, those under outputs/, or else under this folder."""
    paths = [Path(folder).expanduser() for folder in folders] or [OUTPUTS if OUTPUTS.is_dir() else Path()]
    return sorted(map(_read, discover(paths).runs), key=lambda run: run.summary["started"] or "")


def matching(runs: Sequence[Listed], filters: Sequence[str]) -> list[Listed]:
    """The runs that pass every `KEY=VALUE`. A value may list alternatives with commas, and use `*`."""
    kept = list(runs)
    for condition in filters:
        key, _, wanted = condition.partition("=")
        if runs and not any(key in run.row for run in runs):
            known = sorted({name for run in runs for name in run.row})
            raise UsageError(f"No run has the key {key}.{did_you_mean(key, known)} `rlrun --cfg job` shows the keys.")
        patterns = [_canonical(part) for part in re.split(r",(?![^\[{]*[\]}])", wanted)]
        passing = {
            value
            for value in {text(run.row.get(key)) for run in kept}
            if any(fnmatch.fnmatchcase(_canonical(value), re.sub(r"[\[?]", r"[\g<0>]", own)) for own in patterns)
        }
        kept = [run for run in kept if text(run.row.get(key)) in passing]
    return kept


def differing_keys(runs: Sequence[Listed]) -> list[str]:
    """The keys of the config whose value is not the same in all `runs`, but for those of loggers and sweeps."""
    configs = [run.config for run in runs if run.config]
    keys = dict.fromkeys(key for names in dict.fromkeys(map(tuple, configs)) for key in names)
    found = []
    for key in keys:
        values = [config.get(key, _ABSENT) for config in configs]
        if values.count(values[0]) < len(values) and not key.startswith(("logger.", "sweep.")):
            found.append(key)
    return found


def differences(runs: Sequence[Listed]) -> list[str]:
    """What sets each run apart, as `rlrun compare` would label it, and its seed."""
    keys = [key for key in differing_keys(runs) if key.removesuffix(".name") not in CHOICES]
    distinct: dict[object, Settings] = {}
    identities = []
    for run in runs:
        values = {key: text(run.config[key]) for key in keys if key in run.config and key != "seed"}
        names = {group: f"{group}={name}" for group in CHOICES if (name := run.config.get(f"{group}.name"))}
        identities.append(identity := (*names.values(), *values.items()))
        if run.config and identity not in distinct:
            distinct[identity] = Settings(values, names, typed_keys(run.record).difference(CHOICES))
    labels = dict(zip(distinct, short_labels(list(distinct.values())), strict=True)) if len(distinct) > 1 else {}
    found = []
    for run, identity in zip(runs, identities, strict=True):
        seed = f"seed={run.config.get('seed')}" if "seed" in keys else ""
        found.append(f"{labels.get(identity, '')} {seed}".strip() if run.config else run.summary["error"])
    return found


def load_runs(folders: Folders) -> "pd.DataFrame":
    """A row for each run."""
    import pandas as pd

    rows = [{"run": run.summary["dir"], **run.row} for run in list_runs(folders)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", "dir", "status"])


def load_metrics(folders: Folders) -> "pd.DataFrame":
    """A row for each row of each run's metrics.jsonl."""
    import pandas as pd

    tables = [
        pd.DataFrame([{"run": run.summary["dir"], "step": row["step"]} | row for row in rows])
        for run in list_runs(folders)
        if (rows := read_metrics(Path(run.summary["dir"], "metrics.jsonl")))
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["run", "step"])


def _read(path: Path) -> Listed:
    summary: dict[str, Any] = {"dir": str(path), "status": "damaged"}
    summary |= dict.fromkeys(("steps", "total_steps", "progress", "score", "latest", "started", "age_seconds", "error"))
    try:
        folder = RunFolder.open(path)
        config = flatten(stored_config(folder))
    except UsageError as error:
        return Listed(summary | {"error": str(error)}, {}, {})
    record = folder.record
    status = record["status"]
    steps = record["steps"]
    if status != "finished":
        rows = last_rows(folder.metrics_file, until=RETURN)
        logged = (row[key] for key in (config.get("eval.metric"), RETURN, "train/return") for row in rows if key in row)
        summary["latest"] = next(logged, None)
        if status == "running":  # run.json then lags behind the metrics
            status = "running" if folder.is_busy() else "killed"
            steps = max(steps, rows[0]["step"]) if rows else steps
    total = config.get("total_steps")
    judged = record.get("eval_metric")
    summary |= {
        "status": status,
        "steps": steps,
        "total_steps": total,
        "progress": min(steps / total, 1.0) if isinstance(total, int | float) and total > 0 else None,
        "score": judged.get("value") if isinstance(judged, dict) else (record["eval"] or {}).get("mean_return"),
        "error": (record["fault"] or {}).get("message") or record.get("error"),
    }
    with contextlib.suppress(KeyError, TypeError, ValueError):
        started = datetime.fromisoformat(record["started"]).timestamp()
        summary["started"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started))
        summary["age_seconds"] = round(time.time() - started)
    return Listed(summary, config, record)


def last_rows(path: Path, until: str) -> list[dict[str, Any]]:
    """The last rows of a metrics.jsonl that may be long and growing, from the newest to one with the key `until`."""
    rows = []
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        for line in reversed(file.read().splitlines()):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                if isinstance((row := json.loads(line))["step"], int | float):
                    rows.append(row)
                    if until in row:
                        break
    return rows


def _canonical(value: str) -> str:
    """One spelling for `1e-3` and `0.001`, for `True` and `true`, and for `[1, 2]` and `[1,2]`."""
    with contextlib.suppress(ValueError):
        return text(int(value))
    with contextlib.suppress(ValueError):
        return text(float(value))
    with contextlib.suppress(yaml.YAMLError, ValueError):
        return text(yaml.safe_load(value))
    return value
