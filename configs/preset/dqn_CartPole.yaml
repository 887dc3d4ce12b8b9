# @package _global_
steps: 40_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  n_step: 5
  lr_schedule: linear
  lr: 5e-3
  updates_per_step: 0.5
  tau: 0.04
  epsilon_steps: 15_000
  epsilon_end: 0.15
  gamma: 0.997
eval:
  every: 20_000
