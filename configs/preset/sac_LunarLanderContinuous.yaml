# @package _global_
# One critic halves the cost, and a small buffer lets it forget the early crashes.
steps: 200_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  critic_hidden: [128, 128]
  n_step: 3
  buffer_size: 50_000
  lr_schedule: linear
  policy_delay: 2
  critics: 1
  lr: 1.5e-3
  updates_per_step: 0.5
  tau: 0.02
  warmup_steps: 4000
  temperature: 0.3
  gamma: 0.992
  target_entropy: -4.0
eval:
  every: 50_000
