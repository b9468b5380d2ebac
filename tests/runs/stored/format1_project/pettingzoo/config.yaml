env:
  name: pettingzoo
  kind: pettingzoo
  num_envs: 2
  id: /tmp/project/mine.py:Pair
  kwargs: {}
  wrappers: []
  vectorization: sync
  timeout: 30.0
  policies: separate
model:
  name: mlp
  kind: mlp
  normalize_obs: false
  init_log_std: 0.0
  hidden_sizes:
  - 4
  activation: tanh
algo:
  name: ppo
  kind: policy_gradient
  rollout_steps: 16
  whole_episodes: null
  max_episode_steps: 10000
  minibatch_size: 16
  epochs: 2
  gamma: 0.95
  gae_lambda: 0.95
  clip_range: 0.2
  target_kl: null
  entropy_coef: 0.0
  value_coef: 0.5
  baseline: critic
  baseline_decay: 0.8
  baseline_every: 100
  baseline_instances: 1000
  normalize_advantages: true
  normalize_returns: true
optim:
  name: adamw
  kind: adamw
  lr: 0.001
  weight_decay: 0.0
  schedule: linear
  warmup_iterations: 0
  decay_start: 0.0
  max_grad_norm: 0.5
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
