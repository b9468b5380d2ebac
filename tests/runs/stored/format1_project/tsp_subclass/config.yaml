env:
  name: problem
  kind: problem
  num_envs: 4
  id: /tmp/project/mine.py:Strip
  kwargs: {}
  num_nodes: 5
  num_starts: 2
  decode: greedy
model:
  name: graph_attn
  kind: graph_attn
  normalize_obs: false
  init_log_std: 0.0
  embed_dim: 4
  num_layers: 1
  num_heads: 1
  feedforward_dim: null
  logit_clip: 10.0
  norm: auto
  coordinates: null
algo:
  name: reinforce
  kind: policy_gradient
  rollout_steps: 32
  whole_episodes: true
  max_episode_steps: 10000
  minibatch_size: 2
  epochs: 1
  gamma: 1.0
  gae_lambda: 1.0
  clip_range: null
  target_kl: null
  entropy_coef: 0.0
  value_coef: 0.5
  baseline: starts_mean
  baseline_decay: 0.8
  baseline_every: 100
  baseline_instances: 1000
  normalize_advantages: true
  normalize_returns: false
optim:
  name: adamw
  kind: adamw
  lr: 0.001
  weight_decay: 0.0
  schedule: linear
  warmup_iterations: 1
  decay_start: 0.5
  max_grad_norm: 1.0
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-05
trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  threads: 1
  backend: auto
  max_time: null
  checkpoint_seconds: 30.0
  log_every: null
guards:
  enabled: true
  on_env_fault: stop
  max_skipped_updates: 10
  max_env_resets: 10
eval:
  every: 64
  episodes: 2
  final_episodes: 3
  deterministic: true
  max_episode_steps: null
logger:
  name: ''
  kind: none
  mode: auto
  project: rlrun
  entity: null
  tags: []
  group: null
  dir: null
  upload_checkpoint: false
sweep:
  devices: auto
  jobs_per_device: 1
seed: 0
total_steps: 128
init_from: null
