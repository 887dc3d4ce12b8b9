# @package _global_
# Only smooth noise swings the car far enough to find the goal.
steps: 20_000
env:
  num_envs: 4
  normalize_obs: true
algo:
  hidden: [64, 64]
  batch_size: 128
  n_step: 5
  lr_schedule: linear
  policy_delay: 2
  lr: 2e-3
  gamma: 0.999
  tau: 0.02
  updates_per_step: 0.5
  warmup_steps: 6000
  temperature: 0.05
head:
  smoothing: 0.95
eval:
  every: 10_000
