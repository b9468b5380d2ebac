# @package _global_
# The usual preprocessing (Mnih et al., 2015). Losing a life ends no episode, as Machado et al. (2018) advise.
env:
  kind: gym
  id: ALE/Pong-v5
  kwargs: {frameskip: 1} # AtariPreprocessing skips the frames
  wrappers:
    - AtariPreprocessing
    - {id: ClipReward, kwargs: {min_reward: -1.0, max_reward: 1.0}}
    - {id: FrameStackObservation, kwargs: {stack_size: 4}}
  score: own
  vectorization: auto
# A game has at most 108,000 frames, of which the policy sees every fourth.
eval: {max_episode_steps: 27_000}
