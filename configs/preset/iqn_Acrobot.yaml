# @package _global_
steps: 100_000
env:
  num_envs: 4
algo:
  lr: 1e-3
  lr_schedule: linear
  buffer_size: 50_000
  warmup_steps: 3000
  updates_per_step: 0.6
  munchausen: 0.3
  kappa: 10.0
  acting_fractions: 8
  epsilon_start: 0.5
  epsilon_end: 0.1
  epsilon_hold: 0.5
head:
  cosines: 16
  dueling: true
eval:
  every: 50_000
