env:
  name: gym
  kind: gym
  num_envs: 2
  id: /tmp/project/own.py:Slider
  kwargs: {}
  wrappers: []
  vectorization: compiled
  workers: null
  timeout: 30.0
  max_nodes: null
  score: null
  log_info: {}
model:
  name: mlp
  kind: mlp
  normalize_obs: false
  init_log_std: 0.0
  memory: none
  memory_size: 64
  sequence_length: 64
  hidden_sizes:
  - 4
  activation: tanh
algo:
  name: ppo
  kind: policy_gradient
  rollout_steps: 16
  whole_episodes: null
  max_episode_steps: 10000
  gamma: 0.99
  minibatch_size: 16
  epochs: 2
  gae_lambda: 0.95
  clip_range: 0.2
  target_kl: null
  entropy_coef: 0.0
  value_coef: 0.5
  baseline: critic
  critic_input: auto
  baseline_decay: 0.8
  baseline_every: 100
  baseline_instances: 1000
  normalize_advantages: true
  normalize_returns: false
  entropy_schedule: constant
  clip_schedule: constant
  objective: null
  estimator: null
optim:
  name: adamw
  kind: adamw
  lr: 0.0005
  part_lr: {}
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
  callbacks: []
  stop_at: null
  keep_every: null
  env_set: {}
  chdir: false
  verbose: []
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
  metric: eval/return
  mode: max
  env: {}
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
  wandb: null
  tensorboard: null
  id: null
  kwargs: {}
  others: []
sweep:
  devices: auto
  jobs_per_device: 1
seed: 0
total_steps: 128
init_from: null
per_policy: {}
