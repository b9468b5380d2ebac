"""What a stored run's files say about its learning, with one function for each kind. Imports no torch."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from rlrun.diagnosis.case import Case, Evidence, noise
from rlrun.guards.watchers import exploration_key, explore_more, or_normalize_obs, scaling_key
from rlrun.runs.baseline import difference_text

# The others, such as an unseeded env, do not keep a policy from learning.
WEIGHTS = {
    0.99: ("action_bounds_equal", "logits_are_probabilities", "no_updates"),
    0.97: ("copies_share_state", "action_bounds_wide", "obs_range_unused", "actions_ignored", "logits_all_masked"),
    0.95: ("obs_constant", "reset_leaves_state", "outputs_squashed", "policy_not_repeatable"),
    0.93: ("judge_ties", "time_limit_shadowed", "agents_look_alike"),
    0.9: ("step_too_large", "obs_badly_scaled", "no_learning_signal", "value_drowns_policy", "q_diverged"),
    0.85: ("kl_runaway", "entropy_exploding", "value_loss_runaway", "weights_not_moving", "not_optimized"),
    0.8: ("entropy_collapsed", "no_gradient", "seed_ignored", "no_episode_end", "eval_gap", "clone_fits_poorly"),
    0.7: ("weighted_adjacency", "temperature_runaway", "wrapper_statistics"),
    0.4: ("obs_outside_bounds", "ratio_overflow", "gradient_overflow", "update_skipped"),
}
_BY_CODE = {code: weight for weight, codes in WEIGHTS.items() for code in codes}


def warned(case: Case) -> Iterator[Evidence]:
    """The warnings that the run gave, weighed as causes."""
    for warning in case.record["warnings"]:
        if weight := _BY_CODE.get(warning["code"]):
            if warning["code"] == "eval_gap" and case.failed:
                weight /= 2  # of a policy that has learnt nothing, it is a symptom
            said = (warning["message"], warning["hint"], warning.get("field"), warning["source"])
            yield Evidence(warning["code"], weight, *said, agent=warning.get("agent"))


# These say how the policy did, and not why.
OUTCOMES = ("worse_than_baseline", "constant_as_good")


def yardsticks(case: Case) -> Iterator[Evidence]:
    """Does the baseline do better, or a constant action as well?"""
    baseline = case.evaluation.get("baseline") or {}
    if baseline.get("verdict") == "worse":
        message = (
            f"the policy is worse than the baseline: {case.evaluation['mean_return']:.4g} against "
            f"{baseline['mean_return']:.4g} on the same episodes ({difference_text(baseline)})."
        )
        hint = "Raise total_steps."
        if case.setting("env.kind") != "problem" and not case.record.get("pretrain"):
            hint = "Raise total_steps, or start from the baseline by naming it as pretrain.expert too."
        yield Evidence(
            "worse_than_baseline", 1.0, message, hint, "total_steps", "model", baseline["difference"], RETURN
        )
    if case.has_constant_peer and not case.diagnosis["at_chance"]:
        constant = case.diagnosis["constant"]
        message = (
            f"a constant action does at least as well as the policy: {constant['text']} returns "
            f"{constant['mean_return']:.4g}, and the policy {case.evaluation['mean_return']:.4g}."
        )
        hint = (
            "If no state calls for another action, that is the right answer. Otherwise check that the observation "
            "tells which action pays, and in time; or explore more and train longer."
        )
        yield Evidence("constant_as_good", 0.77, message, hint, "obs", "env", constant["mean_return"], RETURN)


PARTS = 5
ERRORS = 3.0
# Of all that the run gained: what its last fifth must add to be rising, and what it must lose to have fallen.
RISING = 0.08
FALLEN = 0.4
RETURN = "train/return"
SCORE = "eval/score"


def curve(case: Case) -> Iterator[Evidence]:
    """Was the return still rising at the end, or had it fallen from its peak?"""
    # In self-play the training return is against opponents that improve too, so it shows no progress.
    self_play = case.is_game or len(case.series(SCORE)[0]) > 0
    metric, name = (SCORE, "score") if self_play else (RETURN, "return")
    steps, returns = case.series(metric)
    parts = [returns[np.ceil(steps / steps[-1] * PARTS) == part + 1] for part in range(PARTS)] if len(steps) else []
    if len(returns) < 2 * PARTS or not all(len(part) for part in parts):
        return
    means = [float(part.mean()) for part in parts]
    error = ERRORS * noise(returns[-2 * max(len(parts[-1]), 3) :]) * (2 / len(parts[-1])) ** 0.5
    start = min(float(returns[0]), means[0])
    peak = max(means)
    before = means[-2]
    last = means[-1]
    if last == peak and last - before > max(error, RISING * (last - start)):
        message = f"the {name} was still rising: from {before:.4g} to {last:.4g} over the last two fifths of the run."
        hint = f"Raise total_steps, to {2 * case.setting('total_steps', case.steps):,} or so."
        yield Evidence("still_rising", 0.55, message, hint, "total_steps", figure=last - before, metric=RETURN)
    elif peak - start > 2 * error and peak - last > max(2 * error, FALLEN * (peak - start)):
        message = f"the {name} rose to {peak:.4g}, and then fell to {last:.4g}."
        hint = "Lower optim.lr. The best weights are kept: use --checkpoint best."
        yield Evidence("return_fell", 0.76, message, hint, "optim.lr", figure=peak - last, metric=RETURN)


LENGTH = "train/episode_length"


def episodes(case: Case) -> Iterator[Evidence]:
    """Do episodes end before an action can matter?

    A bandit's do too, and it learns.
    """
    lengths = case.series(LENGTH)[1]
    if case.struggling and len(lengths) and lengths.max() <= 1:
        hint = "Unless the task is one decision, check when step() sets `terminated` and `truncated`."
        yield Evidence("episodes_one_step", 0.6, "every episode ends at its first step.", hint, None, "env", 1, LENGTH)


def experiments(case: Case) -> Iterator[Evidence]:
    """What the experiments on the env noted. Sound envs show most of it too, so it counts if the run struggles."""
    facts = case.facts
    # An agent may well see one thing all episode, or be paid only through what others make of its actions.
    weight = 0.25 if case.agents else 0.84
    shown = "Check that step() returns the present state."
    # A policy can gain much without seeing, by finding the best constant action.
    if facts.get("still_within_episodes") and (case.struggling or not case.agents):
        message = "the observation changes at reset() only, and never within an episode."
        yield Evidence("obs_stale", weight + 0.02, message, shown, "obs", "env")
    if not case.struggling:
        return
    if facts.get("blind"):
        message = "the observation has never varied, so the policy cannot tell one state from another."
        yield Evidence("obs_constant", 0.85, message, shown, "obs", "env")
    elif facts.get("constant"):
        names = ", ".join(facts["constant"])
        yield Evidence("obs_part_constant", 0.5, f"{names} never varied before training.", shown, names, "env")
    if dim := facts.get("dim"):
        message = f"{dim['field']} is divided by its declared 255, but reached only {dim['largest']:g}."
        hint = "Declare the range that it really has, or scale it up in a wrapper."
        yield Evidence("obs_range_unused", 0.55, message, hint, dim["field"], "env", dim["largest"])
    if facts.get("actions_ignored"):
        message = "before training, other actions on one seed gave the very same observations and rewards."
        hint = "Check that step() uses its argument, and computes the reward."
        yield Evidence("actions_ignored", 0.84, message, hint, "action", "env")
    if facts.get("rewards_ignore_actions"):
        message = "before training, other actions on one seed changed the observations, but not one reward."
        hint = "Check that the reward is computed from the state after the action."
        yield Evidence("reward_ignores_actions", weight, message, hint, "reward", "env")


POOR = 0.1
LARGE_LOSS = 100.0
DROWNING = 30.0
REMEMBER = "give the policy its past, by model.memory=lstm or FrameStackObservation in env.wrappers"
LONGER = "raise model.sequence_length and algo.rollout_steps, so that gradients reach further back"


def critic(case: Case) -> Iterator[Evidence]:
    """Does the critic explain the returns, and does its loss leave the policy room?"""
    metric = "train/explained_variance"
    explained = case.late(metric)
    loss = case.late("loss/value")
    key = scaling_key(case.setting("algo", {}))
    if not case.struggling:
        return
    ratio = case.late("guards/value_gradient_ratio", 1.0)
    if ratio > DROWNING and loss > 1 and key:
        message = f"in shared layers the value loss's gradient is {ratio:,.0f} times the policy's."
        yield Evidence("value_drowns_policy", 0.65, message, f"Set {key}=true.", key, "model", ratio)
    if explained < POOR and loss >= 0:
        message = f"the critic's explained variance is {explained:.2f}, where 1 is perfect and 0 a constant's"
        if loss > LARGE_LOSS and key:
            message = f"{message}, and its loss of {loss:,.0f} shows returns too large for it."
            yield Evidence("critic_poor", 0.6, message, f"Set {key}=true.", key, "model", explained, metric)
        else:
            remedy = LONGER if case.setting("model.memory") in ("lstm", "gru") else REMEMBER
            hint = f"If the observation hides part of the state, add it, or {remedy}."
            yield Evidence("critic_poor", 0.3, f"{message}.", hint, "env.wrappers", "env", explained, metric)


UNMOVED = 0.9
LARGE_BONUS = 0.05


def entropy(case: Case) -> Iterator[Evidence]:
    """Did the policy ever commit to anything?"""
    bonus = case.setting("algo.entropy_coef", 0.0)
    first = case.first("loss/entropy")
    last = case.late("loss/entropy", 0.1)
    # A Gaussian's entropy has no natural zero, so its std is compared.
    std = case.late("guards/std_min", 0.1)
    kept = std / case.first("guards/std_min") if std > 0 else last / first if first > 0 else math.nan
    if not kept > UNMOVED or len(case.series("loss/entropy")[0]) < 3:
        return
    message = f"entropy hardly fell: it went from {first:.3g} to {last:.3g}"
    if bonus >= LARGE_BONUS:
        message = f"{message}, under a bonus of algo.entropy_coef={bonus:g}."
        hint = "Lower algo.entropy_coef to 0.01 or less."
        yield Evidence("entropy_flat", 0.75, message, hint, "algo.entropy_coef", "model", last, "loss/entropy")
    elif case.struggling:
        message = f"{message}, so no action has looked better than another."
        hint = "Check that the observation tells which action pays. If it does, raise total_steps or optim.lr."
        yield Evidence("entropy_flat", 0.35, message, hint, "total_steps", "model", last, "loss/entropy")


KL_HIGH = 0.1
CLIPPED_HIGH = 0.4
FEW_UPDATES = 50
FEW_STEPS = 20_000
# Adam and Lion move a weight by at most the rate in each update, and weights are of size 0.1 or so.
LEAST_TRAVEL = 0.02


def updates(case: Case) -> Iterator[Evidence]:
    """Were the updates too large, too small or too few?"""
    rate = case.first("train/lr")
    kl = case.late("loss/kl", 1.0)
    clipped = case.late("loss/clip_fraction", 1.0)
    if kl > KL_HIGH or (clipped > CLIPPED_HIGH and case.struggling):
        share = f", and {clipped:.0%} of the ratios are clipped" if clipped > 0 else ""
        message = f"updates are too large: KL is typically {kl:.2g}, where 0.02 is usual{share}."
        if not kl > KL_HIGH:
            message = f"updates are too large: {clipped:.0%} of the ratios are clipped."
        hint = f"Lower optim.lr={case.setting('optim.lr', rate):g} or algo.epochs, or set algo.target_kl=0.03."
        yield Evidence("updates_too_large", 0.7, message, hint, "optim.lr", figure=kl, metric="loss/kl")
    counts = case.series("train/updates")[1]
    rates = case.series("train/lr")[1]
    if not len(counts) or not len(rates):
        return
    travel = float(counts[-1] * np.mean(rates))
    if counts[-1] < FEW_UPDATES and case.struggling:
        message = f"{case.steps:,} steps made only {counts[-1]:,.0f} update{'s' * int(counts[-1] != 1)}."
        hint = "Raise total_steps, or lower env.num_envs or algo.rollout_steps."
        if case.setting("algo.updates_per_step"):  # which alone sets their number, whatever a rollout's size
            hint = "Raise total_steps or algo.updates_per_step, or lower algo.learning_starts."
        yield Evidence("few_updates", 0.72, message, hint, "total_steps", figure=float(counts[-1]))
    elif travel < LEAST_TRAVEL and counts[-1] >= FEW_UPDATES and rates.max() < 5e-5 and not case.setting("init_from"):
        message = f"{counts[-1]:,.0f} updates at a rate of {rates.max():.2g} can move a weight by only {travel:.2g}."
        weight = 0.8 if case.struggling else 0.5
        yield Evidence("updates_too_small", weight, message, "Raise optim.lr.", "optim.lr", figure=travel)
    elif case.steps < FEW_STEPS and case.struggling:
        message = f"{case.steps:,} steps are few: most envs need ten times as many, or more."
        yield Evidence("short_run", 0.4, message, "Raise total_steps.", "total_steps", figure=case.steps)


GRADIENT = "guards/gradient_norm"


def gradient(case: Case) -> Iterator[Evidence]:
    """Has the gradient died?"""
    steps, norms = case.series(GRADIENT)
    if case.struggling and case.late(GRADIENT) == 0 and norms[-1] == 0:
        since = f"since step {steps[norms > 0][-1]:,.0f}" if norms.any() else "from the start"
        message = f"every gradient has been 0 {since}, so the weights have stopped learning."
        hint = "Look for dead ReLUs or a saturated last layer, and lower optim.lr. Check that rewards differ too."
        yield Evidence("gradient_zero", 0.65, message, hint, "optim.lr", "model", 0.0)


RARE = 0.002
REWARD_RATE = "train/reward_rate"
WRAPPED_RETURN = "train/info/wrapped_return"  # what the policy learns from, where a wrapper changes the rewards


def rewards(case: Case) -> Iterator[Evidence]:
    """How rare are the rewards that tell actions apart?"""
    rates = case.series(REWARD_RATE)[1]
    lengths = case.series("train/episode_length")[1]
    if not case.struggling or not len(rates):
        return
    rate = float(rates.mean())
    usual = case.late(WRAPPED_RETURN if len(case.series(WRAPPED_RETURN)[1]) else RETURN, 1.0)
    # With one reward at every step, as in CartPole, it is the episode's length that tells.
    lengths_tell = usual != 0 and len(lengths) > 0 and np.mean(lengths != np.median(lengths)) > 0.25
    if rate < RARE and not lengths_tell:
        seen = f"one step in {1 / rate:,.0f}" if rate else "no step that was looked at"
        message = f"rewards are rare: {seen} earned anything but the usual amount."
        algo = case.setting("algo", {})
        hint = f"Reward progress towards the goal, or start nearer to it; or {explore_more(algo)} and train longer."
        yield Evidence("rewards_rare", 0.7, message, hint, exploration_key(algo), "env", rate, REWARD_RATE)


# An untrained policy has a third of its actions there.
STUCK = 0.85
AT_BOUNDS = "train/actions_at_bounds"


def bounds(case: Case) -> Iterator[Evidence]:
    """Are Box actions stuck at their bounds, where the gradient no longer tells them apart?"""
    share = case.late(AT_BOUNDS, 0.2)
    if not share > STUCK:
        return
    message = f"one element of the action is clipped to its bounds in {share:.0%} of the late steps."
    if case.first("guards/std_max") > 2:
        hint = f"Lower model.init_log_std={case.setting('model.init_log_std', 0):g}; 0 spans the bounds."
        yield Evidence("actions_at_bounds", 0.88, message, hint, "model.init_log_std", "model", share, AT_BOUNDS)
    else:
        normalize = or_normalize_obs(case.setting("model.normalize_obs", False))
        hint = f"Unless the extremes are best, widen action_space or lower optim.lr{normalize}."
        weight = 0.7 if case.struggling else 0.3
        yield Evidence("actions_at_bounds", weight, message, hint, "optim.lr", "model", share, AT_BOUNDS)


GAMMA = "algo.gamma"
FADED = 0.02
SHORT_SIGHTED = 0.85
LEAST_LENGTH = 3


def discount(case: Case) -> Iterator[Evidence]:
    """Does the discount suit the delay between an action and its reward?"""
    gamma = case.setting(GAMMA)
    length = case.late("train/episode_length", 1.0)
    if gamma is None or not length >= LEAST_LENGTH:
        return
    horizon = min(length, 1 / max(1 - gamma, 1e-9))
    if case.facts.get("rewards_immediate"):
        # A critic takes most of that noise out.
        lacks_critic = not len(case.series("loss/value")[0]) and case.setting("algo.baseline") is not None
        if horizon >= LEAST_LENGTH and (lacks_critic or case.struggling):
            message = (
                f"each reward depends on that step's action alone, yet with {GAMMA}={gamma:g} an action is judged by "
                f"the rewards of up to {horizon:.0f} steps, and all but the first are noise."
            )
            weight = 0.8 if lacks_critic else 0.32
            yield Evidence("discount_too_long", weight, message, f"Set {GAMMA}=0.", GAMMA, figure=horizon)
        return
    rates = case.series("train/reward_rate")[1]
    rate = float(rates.mean()) if len(rates) else 0.0
    # An episode's end is the latest that an action can pay.
    delay = min(1 / rate, length) if rate else length
    faded = gamma**delay < FADED and delay >= LEAST_LENGTH
    suited = min(1 - 1 / (2 * max(delay, 10)), 0.9999)
    if faded and (gamma < SHORT_SIGHTED or (case.struggling and rate > 0)):
        message = (
            f"what an action earns shows about {delay:,.0f} steps later, and {GAMMA}={gamma:g} keeps "
            f"{gamma**delay:.1g} of it by then."
        )
        yield Evidence(
            "discount_too_short", 0.78, message, f"Raise {GAMMA} to {suited:.4g} or more.", GAMMA, figure=delay
        )
    elif gamma < SHORT_SIGHTED and length > 5 * horizon and case.facts.get("actions_move_state"):
        message = (
            f"actions change later states, yet {GAMMA}={gamma:g} looks {horizon:.2g} steps ahead in episodes of "
            f"{length:,.0f}."
        )
        weight = 0.74 if case.struggling else 0.45
        yield Evidence("discount_too_short", weight, message, f"Raise {GAMMA} to 0.95 or more.", GAMMA, figure=horizon)


OF_THE_RUN = (warned, yardsticks, curve, episodes)
OF_EACH_POLICY = (experiments, critic, entropy, updates, gradient, rewards, bounds, discount)


def ranked(case: Case) -> list[Evidence]:
    """All the evidence of a run, the weightiest first."""
    found = [item for kind in OF_THE_RUN for item in kind(case)]
    for policy in case.policies():
        who = ", ".join(policy.agents) or None
        found += [dataclasses.replace(item, agent=who) for kind in OF_EACH_POLICY for item in kind(policy)]
    strongest: dict[tuple[str, str | None], Evidence] = {}
    for item in sorted(found, key=lambda item: -item.weight):
        strongest.setdefault((item.code, item.agent), item)
    return list(strongest.values())
