# @package _global_
# distilgpt2 learns to continue rlrun's openings positively. It needs the `text` extra, and downloads 620 MB.
defaults:
  - override /env: text
  - override /model: lm
  - override /algo: nash_md
  - override /optim: hybrid

total_steps: 400
model: {id: distilbert/distilgpt2}
env:
  judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  max_new_tokens: 12
  validation: 0  # eval.episodes is 0, so nothing is chosen
optim: {schedule: constant}
eval: {episodes: 0, final_episodes: 120}
