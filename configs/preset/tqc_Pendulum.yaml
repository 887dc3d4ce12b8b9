# @package _global_
steps: 10_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  batch_size: 128
  lr_schedule: linear
  updates_per_step: 0.5
  lr: 5e-3
  gamma: 0.98
  tau: 0.03
  temperature: 0.3
eval:
  every: 5000
