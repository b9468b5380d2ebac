env:
  name: preference
  kind: preference
  num_envs: 2
  data: /tmp/project/votes.csv
  smoothing: 1.0
  num_prompts: 4
  num_responses: 3
  game_seed: 0
model:
  name: mlp
  kind: mlp
  normalize_obs: false
  init_log_std: 0.0
  hidden_sizes: []
  activation: tanh
algo:
  name: nash_md
  kind: nash_md
  rollout_steps: 16
  whole_episodes: null
  max_episode_steps: 10000
  minibatch_size: null
  epochs: 1
  gamma: 0.99
  gae_lambda: 1.0
  clip_range: null
  target_kl: null
  entropy_coef: 0.0
  value_coef: 0.5
  baseline: none
  baseline_decay: 0.8
  baseline_every: 100
  baseline_instances: 1000
  normalize_advantages: false
  normalize_returns: false
  mixture: 0.125
  kl_coef: 0.05
  reference: uniform
  exploration: 0.5
optim:
  name: adamw
  kind: adamw
  lr: 0.003
  weight_decay: 0.0
  schedule: cosine
  warmup_iterations: 0
  decay_start: 0.0
  max_grad_norm: null
  betas:
  - 0.0
  - 0.99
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
