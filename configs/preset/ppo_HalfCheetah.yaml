# @package _global_
# A fast gait needs only a short horizon, and the squashed head keeps actions within bounds. Layer
# norm and the entropy bonus keep a run from settling on a slow gait.
defaults:
  - override /head: squashed

steps: 999_000
env:
  num_envs: 8
  normalize_obs: true
  normalize_reward: true
algo:
  hidden: [128, 128]
  activation: relu
  layer_norm: true
  rollout_steps: 256
  batch_size: 256
  lr: 6e-4
  lr_schedule: linear
  gamma: 0.97
  gae_lambda: 0.9
  entropy_weight: 0.02
head:
  init_log_std: -0.8
eval:
  every: 100_000
log:
  every: 8192
