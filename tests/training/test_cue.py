import pytest

from rlrun.config.compose import compose


def test_only_reinforce_on_a_cnn_gets_an_entropy_bonus_and_presets_keep_their_own():
    def bonus(*overrides):
        return compose(overrides).config.algo.entropy_coef or 0  # null is 0 for choices

    assert bonus("model=cnn", "algo=reinforce") > bonus("algo=reinforce") == bonus("model=cnn", "algo=ppo") == 0
    assert bonus("env=lamps", "model=cnn", "algo=reinforce") == bonus("env=lamps", "algo=reinforce")


@pytest.mark.slow
def test_reinforce_on_general_defaults_solves_a_cue_in_noisy_frames(train):
    settings = ["env.id=tests.cues:NoisyCue", "model=cnn", "algo=reinforce", "total_steps=60000"]
    # One choice of the twelve that is dropped for good costs 0.083.
    assert train(*settings, "eval.final_episodes=200").record["eval"]["mean_return"] >= 0.98
