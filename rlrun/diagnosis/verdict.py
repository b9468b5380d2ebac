"""The verdict on a finished run: does it beat random play and constant actions, and does evaluation show it?"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlrun.diagnosis.case import Case
from rlrun.diagnosis.constants import Constant, Constants
from rlrun.diagnosis.evidence import OUTCOMES, ranked
from rlrun.diagnosis.matches import (
    CLEAR,
    EVALUATED,
    FEW_EPISODES,
    RANDOM,
    REAL,
    SAMPLED,
    Gain,
    Matches,
    Round,
    Side,
)
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.runs.eval_metric import return_text

CODES = ("not_learning", "eval_gap")
# A shorter run is a trial of the setup, and nobody expects it to have learnt.
LEAST_STEPS = 5_000
# Each side plays no more steps than the run took.
MOST_EPISODES = 160
MOST_STEPS = 60_000
TRIAL_STEPS = 1_000
ENOUGH_STEPS = 10_000
MOST_AGENTS = 8
# An agent is singled out only if its gain is surely below this share of another agent's.
LAGGING = 0.25
# The search for a constant action takes the larger of this share of the run and these steps.
SEARCH_SHARE = 0.04
SEARCH_STEPS = 6_000
MOST_SEARCH_EPISODES = 32  # for each candidate
LEAST_CANDIDATES = 3
CONSTANT_EPISODES = 10
# A policy has not learnt if it stops short of this share of the way from random play to a constant action.
HALFWAY = 0.5


def is_trial(case: Case) -> bool:
    """Whether the run is too short to be expected to learn."""
    return min(case.steps, case.setting("total_steps", case.steps)) < LEAST_STEPS and not case.record.get("pretrain")


def judge(matches: Matches, case: Case, agents: Sequence[str], constants: Constants | None) -> dict[str, Any]:
    """Plays what the verdict needs. Returns its figures, as run.json holds them under `diagnosis`."""
    steps = min(max(case.steps, 4 * LEAST_STEPS * bool(case.record.get("pretrain"))), MOST_STEPS)
    found = _against_random(matches, case, agents, steps)
    if not found["random"] and not matches.stopped:  # the task has yardsticks of its own
        return found
    doubt = f"under {LEAST_STEPS:,} steps are too few to judge" if is_trial(case) else None
    said = [_random_verdict(found, case, doubt or matches.stopped)]
    if constants and found["random"] and not doubt:
        matches.stopped = None
        found |= _against_constant(matches, case, constants, found["random"], steps)
        said += [] if found["at_chance"] else [_constant_verdict(found, matches.stopped)]
    return found | {"verdict": "; ".join(said)}


def _random_verdict(found: Mapping[str, Any], case: Case, doubt: str | None) -> str:
    if found.get("better"):
        return "beats random play" + " only slightly" * case.is_slight_gain(found)
    if found.get("at_chance"):
        return "no better than random play"
    return f"could not tell it from random play, since {doubt or 'its episodes are too few or vary too much'}"


def _constant_verdict(found: Mapping[str, Any], doubt: str | None) -> str:
    if "constant" not in found and not doubt:
        return "no constant action plays an episode to its end"
    text = found.get("constant", {}).get("text")
    return {
        "better": "beats the best constant action",
        "equal": f"a constant action does as well: {text}. That is right if no state calls for another",
        "worse": f"a constant action does better: {text}",
        None: f"could not tell it from a constant action, since {doubt or 'its episodes are too few or vary too much'}",
    }[found.get("against_constant")]


def _against_random(matches: Matches, case: Case, agents: Sequence[str], steps: int) -> dict[str, Any]:
    trial = is_trial(case)
    _measure(matches, case, RANDOM, case.evaluation["episodes"], TRIAL_STEPS if trial else steps // 2)
    random = matches.figures(RANDOM)
    if trial or not random:
        return {"random": random} | ({"better": True} if random and _clearly_better(case.evaluation, random) else {})
    better = _clearly_better(case.evaluation, random)
    if not better or may_have_gap(case, random):
        sides = [EVALUATED, SAMPLED] if case.setting("eval.deterministic", True) else [SAMPLED]
        matches.run([*sides, RANDOM], MOST_EPISODES, steps, lambda: _decided(matches, sides))
        gains = [matches.gain(side, RANDOM) for side in sides]
        better = better or any(gain.exceeds(REAL) for gain in gains)
        at_chance = not better and all(gain.absent for gain in gains)
    else:
        at_chance = False
    by_agent = _agents(matches, agents[:: -(-len(agents) // MOST_AGENTS)], steps) if len(agents) > 1 else {}
    # Opponents' returns cancel in the mean, so there each must be tried against the others as they were trained.
    at_chance = at_chance and all(gain.absent for gain in by_agent.values())
    best = max((gain.size for gain in by_agent.values() if gain.exceeds(REAL)), default=0.0)
    return {
        "random": matches.figures(RANDOM),
        "sampled": matches.figures(SAMPLED),
        "evaluated": matches.figures(EVALUATED),
        "better": better or bool(best),
        "at_chance": at_chance,
        "agents": {
            agent: {"return": gain.ours, "at_random": gain.theirs, "at_chance": _lags(gain, best)}
            for agent, gain in by_agent.items()
            if gain.episodes > 1
        },
    }


def _against_constant(
    matches: Matches, case: Case, constants: Constants, random: Mapping[str, float], steps: int
) -> dict[str, Any]:
    """The best constant action is chosen on episodes of its own, so that the reported ones do not flatter it."""
    best = _best_constant(matches, case, constants, random)
    if not best:
        return {}
    side = Side(constant=best)
    ours = EVALUATED if case.setting("eval.deterministic", True) else SAMPLED

    def decided() -> bool:
        gain = matches.gain(ours, side)
        return gain.episodes >= FEW_EPISODES and abs(gain.size) >= CLEAR * gain.error

    matches.restart_clock(0.5)
    _measure(matches, case, side, CONSTANT_EPISODES, steps // 2)
    if not (figures := matches.figures(side)):
        return {}
    outcome: str | None = "better"
    if not _clearly_better(case.evaluation, figures):
        matches.run([ours, side], MOST_EPISODES, steps, decided)
        gain = matches.gain(ours, side)
        outcome = "better" if gain.is_real else "worse" if gain.reversed.is_real else "equal" if gain.absent else None
    return {"constant": {**(matches.figures(side) or {}), **constants.describe(best)}, "against_constant": outcome}


def _best_constant(matches: Matches, case: Case, constants: Constants, random: Mapping[str, float]) -> Constant:
    """Every candidate plays the same episodes. One that breaks the env, or never gets to an end, is out."""
    length = max(random["mean_episode_length"], case.evaluation["mean_episode_length"])
    steps = max(SEARCH_SHARE * case.steps, SEARCH_STEPS)
    episodes = min(math.ceil(steps / constants.candidates / length), MOST_SEARCH_EPISODES)
    matches.restart_clock(0.5)
    match = Round(-1, matches.deadline.check, episodes, max_steps=round(10 * length))
    scores: dict[Constant, float] = {}
    with matches.until_stopped():
        for constant in constants.search(scores):
            scores[constant] = -math.inf
            with contextlib.suppress(Fault):
                played = matches.play(Side(constant=constant), match)
                steps -= sum(episode.length for episode in played)
                if case.evaluation.get("cut_episodes") or all(one.total >= 0 for one in played if one.cut):
                    scores[constant] = sum(episode.total for episode in played) / len(played)
            if steps <= 0 and len(scores) >= LEAST_CANDIDATES:
                break
    return max((one for one in scores if scores[one] > -math.inf), key=scores.__getitem__, default=())


def _measure(matches: Matches, case: Case, side: Side, episodes: int, steps: int) -> None:
    """Play a yardstick. Of long episodes a few are enough, where the policy is clearly better."""

    def decided() -> bool:
        own = matches.figures(side)
        assert own
        return own["episodes"] * own["mean_episode_length"] >= ENOUGH_STEPS and _clearly_better(case.evaluation, own)

    matches.run([side], episodes, steps, decided)


def _clearly_better(ours: Mapping[str, float], random: Mapping[str, float]) -> bool:
    if min(ours["episodes"], random["episodes"]) < 5:
        return False
    error = math.sqrt(sum(side["std_return"] ** 2 / (side["episodes"] - 1) for side in (ours, random)))
    return ours["mean_return"] - random["mean_return"] > CLEAR * error + 1e-9 * abs(random["mean_return"])


def _decided(matches: Matches, sides: Sequence[Side]) -> bool:
    gains = [matches.gain(side, RANDOM) for side in sides]
    if gains[0].episodes < FEW_EPISODES:
        return False
    flat = all(not gain.spread for gain in gains) and gains[0].episodes >= 2 * FEW_EPISODES
    return flat or any(gain.exceeds(CLEAR) for gain in gains)


def _agents(matches: Matches, agents: Sequence[str], steps: int) -> dict[str, Gain]:
    """Each agent's own return, against that of random play in its place alone."""

    def gains() -> dict[str, Gain]:
        return {agent: matches.gain(SAMPLED, Side(sampled=True, agent=agent), agent) for agent in agents}

    def decided() -> bool:
        return all(gain.episodes >= 10 and gain.exceeds(CLEAR) for gain in gains().values())

    sides = [SAMPLED, *(Side(sampled=True, agent=agent) for agent in agents)]
    matches.run(sides, MOST_EPISODES, min(steps, 3 * steps // len(sides)), decided)
    return gains()


def _lags(gain: Gain, best: float) -> bool:
    return gain.absent and gain.episodes >= FEW_EPISODES and gain.size + 2 * gain.error < LAGGING * best


def verdict_records(case: Case) -> Iterator[Diagnostic]:
    """The verdict's warnings. `case` holds what `judge` returned."""
    gap = eval_gap(case)
    if gap:
        yield gap
    found = case.diagnosis
    # Where training did well, the gap is the whole story.
    if found.get("at_chance") and not (gap and gap.field != "eval.deterministic"):
        ours = case.evaluation["mean_return"]
        random = found["random"]
        sampled = f" (sampled {found['sampled']['mean_return']:.4g})" if found.get("evaluated") else ""
        agents = [agent for policy in case.policies() for agent in policy.agents]
        who = f"the agents ({', '.join(agents[:MOST_AGENTS])}) are" if len(agents) > 1 else "the policy is"
        result = (
            f"after {case.steps:,} steps {who} no better than random play: return {ours:.4g}{sampled} against "
            f"{return_text(random, digits=4)}."
        )
        yield _not_learning(case, result, None)
    elif found.get("against_constant") == "worse" and not gap:
        ours = case.evaluation["mean_return"]
        constant = found["constant"]
        if constant["mean_return"] - ours > HALFWAY * (constant["mean_return"] - found["random"]["mean_return"]) > 0:
            result = (
                f"after {case.steps:,} steps a constant action does far better than the policy: {constant['text']} "
                f"returns {return_text(constant, digits=4)}, against {ours:.4g}."
            )
            yield _not_learning(case, result, None)
    for agent, own in found.get("agents", {}).items():
        if own["at_chance"]:
            result = (
                f"agent {agent} stays at chance while others have learnt: its return is {own['return']:.4g}, and "
                f"{own['at_random']:.4g} with random play in its place."
            )
            yield _not_learning(case, result, agent)


def _not_learning(case: Case, result: str, agent: str | None) -> Diagnostic:
    causes = [item for item in ranked(case) if item.code not in ("eval_gap", *OUTCOMES) and item.concerns(agent)]
    if not causes:
        hint = "Check that the observation tells what to do and that the reward follows the action, or train longer."
        return Diagnostic("not_learning", f"{result} Nothing measured points to a cause.", hint, "env", agent=agent)
    cause = causes[0]
    message = f"{result} The likeliest cause ({cause.code}): {cause.message}"
    return Diagnostic(
        "not_learning", message, f"{cause.hint} `rlrun explain` has more.", cause.source, cause.key, agent
    )


# A gap counts from this share of what training gained over random play, and from this many standard errors.
FAR = 0.3
ERRORS = 3.0
LEAST_EPISODES = 10
# With this chance of a random action, training's returns say little about the greedy policy.
EXPLORING = 0.2


def may_have_gap(case: Case, random: Mapping[str, float]) -> bool:
    """Whether the evaluation is low enough for more episodes to be worth playing."""
    trained, episodes = case.late_return()
    gap = trained - case.evaluation["mean_return"]
    return episodes >= LEAST_EPISODES and gap > FAR * abs(trained - random["mean_return"])


def eval_gap(case: Case) -> Diagnostic | None:
    """Does the final evaluation fall far below the last episodes of training?"""
    random, sampled, greedy = (case.diagnosis.get(side) for side in ("random", "sampled", "evaluated"))
    if not random or not sampled or sampled["episodes"] < 5 or not may_have_gap(case, random):
        return None
    trained, episodes = case.late_return()
    gained = trained - random["mean_return"]
    figures = (
        f"evaluation returned {case.evaluation['mean_return']:.4g}, far below the {trained:.4g} of training's last "
        f"episodes. With sampled actions it returns {sampled['mean_return']:.4g}"
    )
    unfinished = _still_exploring(case)
    if greedy and _far_below(greedy, sampled, FAR * abs(gained)):
        # An untrained policy's likeliest action means nothing, so there the gap must be plain.
        if not case.diagnosis["better"] and not _far_below(greedy, sampled, 2 * sampled["std_return"]):
            return None
        message = f"{figures}: always taking the likeliest action fails where chance gets the policy through."
        hint = (
            "Set eval.deterministic=false to score it as it was trained. If it goes round in circles, it may lack "
            "information or training."
        )
        return Diagnostic("eval_gap", message, unfinished or hint, "model", "eval.deterministic")
    # Where success is rare, the sampled episodes may all fail, and so show no spread.
    deviation = sampled["std_return"] or case.late_deviation()
    late = {"mean_return": trained, "std_return": deviation, "episodes": episodes}
    # While few episodes have ended in each copy, those that have are the short ones.
    seasoned = case.steps / case.setting("env.num_envs", 1) >= 3 * sampled["mean_episode_length"]
    expected = case.setting("eval.max_episode_steps") or case.evaluation.get("cut_episodes")
    if case.setting("eval.env") and not case.diagnosis["at_chance"]:
        expected = True  # another env has other returns
    if expected or not seasoned or not _far_below(random, late, 0) or not _far_below(sampled, late, gained / 2):
        return None
    message = f"{figures}, so eval.deterministic=false would not help."
    hint = (
        "Look for what training's envs have and new ones lack: eval.env, a normalising wrapper, a curriculum, or one "
        "fixed level. If the last updates ruined the policy, use --checkpoint best."
    )
    return Diagnostic("eval_gap", message, unfinished or hint, "env")


def _still_exploring(case: Case) -> str | None:
    epsilon = case.policies()[0].late("train/epsilon", 0.1)
    if not epsilon > EXPLORING:
        return None
    return (
        f"Training still took {epsilon:.0%} of its actions at random. Raise total_steps, or lower "
        "algo.epsilon_steps or algo.epsilon_end."
    )


def _far_below(low: Mapping[str, float], high: Mapping[str, float], margin: float) -> bool:
    if min(low["episodes"], high["episodes"]) < 2:
        return False
    error = math.sqrt(sum(side["std_return"] ** 2 / side["episodes"] for side in (low, high)))
    return high["mean_return"] - low["mean_return"] > max(margin, ERRORS * error, high["std_return"] / 2)
