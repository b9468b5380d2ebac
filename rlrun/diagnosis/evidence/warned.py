"""The warnings that the run gave, weighed as causes."""

from collections.abc import Iterator

from rlrun.diagnosis.evidence.case import Case, Evidence

# The others, such as an unseeded env, do not keep a policy from learning.
WEIGHTS = {
    0.99: ("action_bounds_equal", "logits_are_probabilities", "no_updates"),
    0.97: ("copies_share_state", "action_bounds_wide", "obs_range_unused", "actions_ignored", "logits_all_masked"),
    0.95: ("obs_constant", "reset_leaves_state", "outputs_squashed", "policy_not_repeatable"),
    0.9: ("step_too_large", "obs_badly_scaled", "no_learning_signal", "value_drowns_policy", "q_diverged"),
    0.85: ("kl_runaway", "entropy_exploding", "value_loss_runaway", "weights_not_moving", "not_optimized"),
    0.8: ("entropy_collapsed", "no_gradient", "seed_ignored", "no_episode_end", "eval_gap"),
    0.7: ("weighted_adjacency", "temperature_runaway", "wrapper_statistics"),
    0.4: ("obs_outside_bounds", "ratio_overflow", "gradient_overflow", "update_skipped"),
}
_BY_CODE = {code: weight for weight, codes in WEIGHTS.items() for code in codes}


def warned(case: Case) -> Iterator[Evidence]:
    for warning in case.record["warnings"]:
        if weight := _BY_CODE.get(warning["code"]):
            if warning["code"] == "eval_gap" and case.failed:
                weight /= 2  # of a policy that has learnt nothing, it is a symptom
            said = (warning["message"], warning["hint"], warning.get("field"), warning["source"])
            yield Evidence(warning["code"], weight, *said, agent=warning.get("agent"))
