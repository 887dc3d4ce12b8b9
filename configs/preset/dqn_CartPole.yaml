# @package _global_
# Without layer norm, values overshoot once the pole stays up, and the policy collapses.
steps: 40_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  n_step: 5
  lr_schedule: linear
  layer_norm: true
  lr: 2e-3
  updates_per_step: 0.5
  tau: 0.02
  epsilon_steps: 15_000
  epsilon_end: 0.15
eval:
  every: 20_000
