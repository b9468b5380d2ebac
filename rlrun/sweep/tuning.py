"""`rlrun tune`: a search, and then its winner against the defaults on new seeds, whose figures alone are reported."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlrun.analysis.stats import ALPHA, Estimate, estimate, p_value
from rlrun.config.overrides import parse_single
from rlrun.config.user_code import with_absolute_paths
from rlrun.runs.code import CodeSource
from rlrun.runs.files import strict_json, write_atomically
from rlrun.sweep.cases import StudyCase, carry_out
from rlrun.sweep.plan import brief
from rlrun.sweep.record import Sweep
from rlrun.sweep.report import shown
from rlrun.sweep.trials import TrialResult
from rlrun.sweep.tuner import SEED_BLOCK, Tuner, Winner

BEST = "best.yaml"
RESULT = "tuning.json"
MIN_SEEDS = 5
# A key is named if it has this share of the importance.
NOTABLE = 0.15
GAIN = "The tuned settings are better than the defaults."
NO_GAIN = "The defaults are as good."


def tune(sweep: Sweep, code: CodeSource, out: Path | None) -> tuple[dict[str, Any], int]:
    """Run what the tuning in `out` lacks, and return what `--json` prints and the exit code."""
    tuner = Tuner(sweep.overrides, sweep.sources, code)
    count = sweep.command["seeds"] or max(MIN_SEEDS, min(tuner.runs // 4, 16))
    seeds = [tuner.first_seed + SEED_BLOCK // 2 + number for number in range(count)]
    case = StudyCase(tuner.plan, tuner.samples, seeds, "confirm/tuned", phase="confirm", tuner=tuner)
    case.trials_folder = "tuning"
    case.control_folder = "confirm/default"
    print("Searching", shlex.join(str(entry.input_line) for entry in tuner.plan.swept.values()))
    with carry_out(sweep, [case], code, out or tuner.plan.folder(tuner.default.config)) as outcome:
        result: dict[str, Any] = dict.fromkeys(["best", "confirmed", "default", "verdict", "importances"])
        result |= {"dir": str(sweep.folder), "runs": tuner.runs, "ran": outcome.ran}
        if case.winner and not outcome.signal:
            result = sweep.secrets.hide(result | _judge(sweep, case, tuner, case.winner))
            _write_best(sweep, tuner, case.winner.point if result["gain"] else {}, result["verdict"])
            write_atomically(sweep.folder / RESULT, strict_json(result, indent=1).encode())
            print("\n".join(_lines(result, sweep.folder)))
        elif not outcome.signal:
            print("The search did not finish with a result, so there is nothing to confirm.")
    return result, outcome.exit_code


def is_gain(tuned: Estimate, default: Estimate, mode: str) -> bool:
    """Whether the seeds show that the tuned settings are better. The test has two sides, so chance passes 1 in 40."""
    p = p_value(tuned, default)
    return p is not None and p <= ALPHA and (tuned.mean > default.mean) == (mode == "max")


def overrides_of(point: Mapping[str, Any]) -> list[str]:
    """A setting as it is typed."""
    return [f"{key}={value}" for key, value in point.items()]


def by_share(shares: Mapping[str, float]) -> dict[str, float]:
    """The keys with the largest share first."""
    return {key: round(share, 3) for key, share in sorted(shares.items(), key=lambda item: -item[1])}


def _judge(sweep: Sweep, case: StudyCase, tuner: Tuner, winner: Winner) -> dict[str, Any]:
    default = _scores(sweep, case, case.control_folder, tuner.mode)
    tuned = _scores(sweep, case, case.folder, tuner.mode) if winner.point else default
    count = len(case.seeds)
    if len(tuned) < count:
        gain = False
        verdict = f"No gain is shown: the best setting found has no result on {count - len(tuned)} of {count} seeds."
    elif len(default) < 2:
        gain = True
        verdict = f"Only the tuned settings work: the defaults fail on {count - len(default)} of {count} seeds."
    else:
        gain = is_gain(estimate([tuned]), estimate([default]), tuner.mode)
        verdict = GAIN if gain else NO_GAIN
    explains_gain = gain and any(winner.contributions.values())
    return {
        "best": overrides_of(winner.point) if gain else [],
        "candidate": overrides_of(winner.point),
        "confirmed": _figures(tuned),
        "default": _figures(default),
        "metric": tuner.default.config.eval.metric,
        "gain": gain,
        "verdict": verdict,
        "importances": by_share(winner.contributions if explains_gain else winner.importances),
    }


def _scores(sweep: Sweep, case: StudyCase, folder: str, mode: str) -> dict[int, float]:
    """By seed, the final score of each run that has one from whole episodes."""
    scores = {}
    for seed in case.seeds:
        trial = TrialResult.read(sweep, job, mode) if (job := case.jobs.get(f"{folder}/{seed}")) else None
        if trial and not trial.metric.cut_episodes(trial.final):
            scores[seed] = trial.metric.value(trial.final)
    return {seed: score for seed, score in scores.items() if score is not None}


def _figures(scores: Mapping[int, float]) -> dict[str, Any]:
    found = estimate([scores]) if scores else None
    return {name: getattr(found, name, None) for name in ("mean", "ci_low", "ci_high")} | {"seeds": list(scores)}


def _write_best(sweep: Sweep, tuner: Tuner, point: Mapping[str, Any], verdict: str) -> None:
    """The overrides as a file of settings. Where they need other files too, the whole config, as a run stores it."""
    overrides = [parse_single(line) for line in tuner.plan.overrides(point)]
    if sweep.sources.flags() or any(override.is_delete() for override in overrides):
        settings = dataclasses.asdict(with_absolute_paths(tuner.plan.compose(point).config))
    else:
        settings = {override.key_or_group: override.value() for override in overrides}
    text = OmegaConf.to_yaml(sweep.secrets.hide(settings))
    write_atomically(sweep.folder / BEST, f"# {verdict}\n{text}".encode())


def _lines(result: Mapping[str, Any], folder: Path) -> Iterator[str]:
    yield f"\n{result['verdict']}"
    yield f"Mean {result['metric']} on new seeds, with its 95% interval:"
    for name, key in [("tuned", "confirmed")] * bool(result["candidate"]) + [("defaults", "default")]:
        figures = result[key]
        mean, low, high = (brief(figures[name]) for name in ("mean", "ci_low", "ci_high"))
        found = f"{mean} ({low} to {high})" if figures["ci_low"] is not None else "too few results"
        yield f"  {name:<9}{found}, from {len(figures['seeds'])} seeds"
    if not result["candidate"]:
        yield "The search found no setting that looked better."
    elif result["gain"]:
        notable = [f"{key} ({share:.0%})" for key, share in result["importances"].items() if share >= NOTABLE]
        yield f"Tuned settings: {shlex.join(result['best'])}"
        yield f"What mattered: {', '.join(notable) or 'no key stands out'}"
    else:
        yield f"The best setting found, which is not shown to be better: {shlex.join(result['candidate'])}"
        yield "More seeds can show a smaller gain: run it again with --seeds N and this folder as --out."
    yield f"Next: rlrun --config {shown(folder / BEST)}"
