"""Does the discount suit the delay between an action and its reward?"""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

KEY = "algo.gamma"
FADED, SHORT_SIGHTED = 0.02, 0.85
LEAST_LENGTH = 3


def discount(case: Case) -> Iterator[Evidence]:
    gamma, length = case.setting(KEY), case.late("train/episode_length", 1.0)
    if gamma is None or not length >= LEAST_LENGTH:
        return
    horizon = min(length, 1 / max(1 - gamma, 1e-9))
    if case.facts.get("rewards_immediate"):
        # A critic takes most of that noise out.
        lacks_critic = not len(case.series("loss/value")[0]) and case.setting("algo.baseline") is not None
        if horizon >= LEAST_LENGTH and (lacks_critic or case.struggling):
            message = (
                f"each reward depends on that step's action alone, yet with {KEY}={gamma:g} an action is judged by "
                f"the rewards of up to {horizon:.0f} steps, and all but the first are noise."
            )
            weight = 0.8 if lacks_critic else 0.32
            yield Evidence("discount_too_long", weight, message, f"Set {KEY}=0.", KEY, figure=horizon)
        return
    rates = case.series("train/reward_rate")[1]
    rate = float(rates.mean()) if len(rates) else 0.0
    # An episode's end is the latest that an action can pay.
    delay = min(1 / rate, length) if rate else length
    faded = gamma**delay < FADED and delay >= LEAST_LENGTH
    suited = min(1 - 1 / (2 * max(delay, 10)), 0.9999)
    if faded and (gamma < SHORT_SIGHTED or (case.struggling and rate > 0)):
        message = (
            f"what an action earns shows about {delay:,.0f} steps later, and {KEY}={gamma:g} keeps "
            f"{gamma**delay:.1g} of it by then."
        )
        yield Evidence("discount_too_short", 0.78, message, f"Raise {KEY} to {suited:.4g} or more.", KEY, figure=delay)
    elif gamma < SHORT_SIGHTED and length > 5 * horizon and case.facts.get("actions_move_state"):
        message = (
            f"actions change later states, yet {KEY}={gamma:g} looks {horizon:.2g} steps ahead in episodes of "
            f"{length:,.0f}."
        )
        weight = 0.74 if case.struggling else 0.45
        yield Evidence("discount_too_short", weight, message, f"Raise {KEY} to 0.95 or more.", KEY, figure=horizon)
