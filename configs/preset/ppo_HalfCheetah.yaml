# @package _global_
# A fast gait needs only a short horizon, and the squashed head keeps actions within bounds.
defaults:
  - override /head: squashed

steps: 1_000_000
env:
  num_envs: 8
  normalize_obs: true
  normalize_reward: true
algo:
  hidden: [128, 128]
  activation: relu
  rollout_steps: 256
  batch_size: 256
  lr: 4e-4
  lr_schedule: linear
  gamma: 0.97
  gae_lambda: 0.9
head:
  init_log_std: -0.5
eval:
  every: 100_000
log:
  every: 8192
