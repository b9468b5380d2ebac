"""`rlrun study`: methods on envs from one file, each tuned with the same budget, run on the same seeds and reported."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlrun.config import pinned
from rlrun.config.overrides import key_of, literal
from rlrun.config.yaml_files import read_config
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.code import CodeSource
from rlrun.runs.files import short_path
from rlrun.sweep.cases import StudyCase, carry_out
from rlrun.sweep.jobs import check_names
from rlrun.sweep.plan import MAX_JOBS, STEERING, make_plan
from rlrun.sweep.record import Sweep
from rlrun.sweep.report import shown
from rlrun.sweep.tuner import DEFAULT_RUNS, FIRST_SEED, MAX_RUNS, Tuner
from rlrun.sweep.tuning import by_share, overrides_of

KEYS = ("methods", "envs", "seeds", "tune", "settings")
EXAMPLES = {"methods": "PPO: {algo: ppo}", "envs": "CartPole: {env.id: CartPole-v1}"}
# What a study decides itself, and the place for it.
OWN = {"seed": "the study's `seeds`", "hydra.sweep.": "--out", "hydra.run.dir": "--out"}
OWN |= dict.fromkeys(["hydra/sweeper", "hydra.sweeper", "hydra.mode"], "the study's `tune`")
SHARED = (*STEERING, "sweep.", "logger.group")


@dataclass(frozen=True)
class Study:
    """A study file, checked. Settings are held as overrides."""

    methods: dict[str, list[str]]
    envs: dict[str, list[str]]
    settings: list[str]
    seeds: list[int]
    runs: int  # of tuning, for each method on each env
    space: list[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file. An error names its key."""
        if not pinned.is_file(path):
            raise UsageError(f"There is no study file {short_path(path)}.")
        content = read_config(path)
        try:
            content = _mapping(content, "The file", KEYS)
            tune = {"runs": 0} if content.get("tune") is None else _mapping(content["tune"], "tune", ("runs", "space"))
            runs = tune.get("runs", DEFAULT_RUNS)
            if type(runs) is not int or not (runs == 0 or 2 <= runs <= MAX_RUNS):
                raise UsageError(f"tune.runs must be 0, or a whole number between 2 and {MAX_RUNS:,}, not {runs!r}.")
            space = [_range(key, sweep) for key, sweep in _mapping(tune.get("space") or {}, "tune.space").items()]
            settings = _overrides(content.get("settings"), "settings")
            return cls(_named(content, "methods"), _named(content, "envs"), settings, _seeds(content), runs, space)
        except UsageError as error:
            raise UsageError(f"{short_path(path)}: {error}") from error


def run_study(sweep: Sweep, code: CodeSource, dry_run: bool = False) -> tuple[dict[str, Any], int]:
    """Run what the study's folder lacks and report. Returns what `--json` prints, and the exit code."""
    file = Path(sweep.command["file"])
    study = Study.read(file)
    _refuse_own(sweep.overrides, "The command line")
    cases = [_case(study, method, env, sweep, code) for method in study.methods for env in study.envs]
    with carry_out(sweep, cases, code, sweep.folder, dry_run) as outcome:
        planned = [{"dir": str(sweep.folder / place), "reason": why} for place, why in outcome.planned.items()]
        result = {"dir": str(sweep.folder), "ran": outcome.ran, "planned": planned, "report": None}
        if dry_run:
            for place, why in outcome.planned.items():
                print(f"{why:<13}{place}")
            print(f"{len(planned):,} job{'s' * (len(planned) != 1)} would run, in {shown(sweep.folder)}")
        elif not outcome.signal and any(job.status == "finished" for case in cases for job in case.jobs.values()):
            result["report"] = str(_report(sweep, cases))
    return result, outcome.exit_code


def _case(study: Study, method: str, env: str, sweep: Sweep, code: CodeSource) -> StudyCase:
    where = f"{short_path(Path(sweep.command['file']))}: methods.{method} on envs.{env}"
    of_env = {key_of(line): line for line in study.envs[env]}
    for line in study.methods[method]:
        if of_env.get(key_of(line), line) != line:
            raise UsageError(f"{where}: both set {key_of(line)}, to different values. Leave it to one of them.")
    overrides = [*study.settings, *study.envs[env], *study.methods[method], *sweep.overrides]
    place = f"{_folder_name(method)}/{_folder_name(env)}"
    try:
        plan = make_plan(["seed=0", *overrides], sweep.sources)
        if key := next(iter(plan.swept), None):
            raise UsageError(f"{key} has several values. Make each a method or an env, or put it in tune.space.")
        case = StudyCase(plan, [plan.compose({})], study.seeds, f"runs/{place}", {"method": method, "env": env})
        if not code.kept.files:  # else its copy may stand in for a file
            check_names([case.samples[0].config])
        if study.runs:
            fixed = set(map(key_of, overrides))
            space = [line for line in study.space if key_of(line) not in fixed]
            if study.space and not space:
                raise UsageError("It fixes every key of tune.space, so it could not be tuned as the others are.")
            case.tuner = Tuner([f"hydra.sweeper.n_trials={study.runs}", *overrides, *space], sweep.sources, code)
            case.plan = case.tuner.plan
            case.samples = case.tuner.samples
            case.trials_folder = f"tuning/{place}"
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error
    return case


def _report(sweep: Sweep, cases: list[StudyCase]) -> Path:
    from rlrun.analysis.report import StudyCell, report_study, show  # slow to import

    cells = []
    for case in cases:
        tuning = None
        if case.tuner and case.winner:
            tuning = {
                "best": overrides_of(sweep.secrets.hide(case.winner.point)),
                "importances": by_share(case.winner.importances),
                "runs": case.tuner.spent,
                "dir": str(sweep.folder / case.trials_folder),
            }
        # A folder that no current job has may hold a stale run.
        runs = {seed: sweep.folder / f"{case.folder}/{seed}" for seed in case.seeds}
        runs = {seed: run if f"{case.folder}/{seed}" in case.jobs else run / "not run" for seed, run in runs.items()}
        cells.append(StudyCell(case.labels["method"], case.labels["env"], runs, tuning))
    words = ["rlrun", "study", short_path(Path(sweep.command["file"])), "--out", short_path(sweep.folder)]
    command = sweep.secrets.scrub(shlex.join([*words, *sweep.sources.flags(), *sweep.overrides]))
    logger = cases[0].samples[0].config.logger
    group = (logger.group or sweep.group) if logger.uses("wandb") else None
    out = sweep.folder / "report"
    show(report_study(cells, command=command, out=out, wandb_group=group))
    print(f"Report: {shown(out / 'report.html')}")
    return out / "report.html"


def _mapping(value: Any, key: str, known: tuple[str, ...] = ()) -> Mapping[Any, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{key} must be a mapping{f' of {_listed(known)}' if known else ''}, not {value!r}.")
    for name in map(str, value if known else ()):
        if name not in known:
            hint = did_you_mean(name, known) or f" Its keys are {_listed(known)}."
            raise UsageError(f"{key} has an unknown key, {name}.{hint}")
    return value


def _listed(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _named(content: Mapping[str, Any], key: str) -> dict[str, list[str]]:
    if not content.get(key) or not isinstance(content[key], dict):
        raise UsageError(f"{key} must map at least one name to its settings, as in `{EXAMPLES[key]}`.")
    named = {}
    folders: dict[str, str] = {}
    for name, settings in content[key].items():
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise UsageError(f"{key} has the name {name!r}. A name is one line of text; put a number in quotes.")
        if (other := folders.setdefault(_folder_name(name).lower(), name)) != name:
            raise UsageError(f"{key}.{other} and {key}.{name} would share a folder. Rename one.")
        named[name] = _overrides(settings, f"{key}.{name}")
        if shared := next((key_of(line) for line in named[name] if key_of(line).startswith(SHARED)), None):
            raise UsageError(f"{key}.{name} sets {shared}, which applies to the whole study. Move it to `settings`.")
    return named


def _seeds(content: Mapping[str, Any]) -> list[int]:
    seeds = content.get("seeds")
    if type(seeds) is int and 1 <= seeds <= MAX_JOBS:
        return list(range(seeds))
    is_list = isinstance(seeds, list) and all(type(seed) is int and seed >= 0 for seed in seeds)
    if not (seeds and is_list and len(set(seeds)) == len(seeds)):
        raise UsageError(f"seeds must be a count, such as 5, or a list of different seeds, not {seeds!r}.")
    if content.get("tune") and any(FIRST_SEED <= seed < FIRST_SEED + MAX_RUNS for seed in seeds):
        raise UsageError(f"seeds: tuning has those from {FIRST_SEED:,} on, and final runs need others.")
    return list(seeds)


def _overrides(settings: Any, where: str) -> list[str]:
    lines = list(_lines({} if settings is None else _mapping(settings, where), ""))
    _refuse_own(lines, where)
    return lines


def _lines(settings: Mapping[Any, Any], prefix: str) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict) and value and all(re.fullmatch(r"[^\W\d]\w*", str(inner)) for inner in value):
            yield from _lines(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={value if '/' in str(name) else literal(value)}"


def _range(key: str, sweep: Any) -> str:
    if isinstance(sweep, list) and len(sweep) > 1:
        return f"{key}={','.join(map(literal, sweep))}"
    if not isinstance(sweep, str) or "," not in sweep:
        raise UsageError(f"tune.space.{key} must be a list of values, or a range such as 'interval(0,1)'.")
    return f"{key}={sweep}"


def _refuse_own(lines: list[str], where: str) -> None:
    for key in map(key_of, lines):
        for own, place in OWN.items():
            if key == own or (own != "seed" and key.startswith(own)):
                raise UsageError(f"{where} sets {key}. Use {place} instead.")


def _folder_name(name: str) -> str:
    """A name that loses more than its spaces gets a hash, to keep it apart from others."""
    plain = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60]
    return plain if plain == name.replace(" ", "-") else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
