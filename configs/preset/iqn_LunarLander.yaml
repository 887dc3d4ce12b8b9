# @package _global_
# Munchausen targets and long exploration get it past hovering, which is safe but never lands.
steps: 200_000
env:
  num_envs: 4
  normalize_obs: true
algo:
  hidden: [128, 128]
  lr: 2e-3
  lr_schedule: linear
  buffer_size: 200_000
  n_step: 3
  updates_per_step: 0.35
  tau: 0.04
  munchausen: 0.9
  kappa: 3.0
  acting_fractions: 8
  epsilon_start: 0.5
  epsilon_end: 0.02
  epsilon_steps: 60_000
head:
  cosines: 16
  dueling: true
eval:
  every: 50_000
