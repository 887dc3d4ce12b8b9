# @package _global_
# Only random actions that come in long runs swing the car far enough to find the goal.
steps: 70_000
env:
  num_envs: 4
  normalize_obs: true
algo:
  hidden: [64, 64]
  n_step: 5
  acting_fractions: 8
  lr_schedule: linear
  epsilon_hold: 0.95
  lr: 3e-3
  tau: 0.03
  epsilon_end: 0.02
  epsilon_steps: 25_000
  warmup_steps: 10_000
  kappa: 5.0
head:
  cosines: 16
