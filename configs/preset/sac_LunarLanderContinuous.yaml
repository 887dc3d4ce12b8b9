# @package _global_
# Hovering is safe and never lands. One optimistic critic and smoothed noise get past it, and a
# small buffer then forgets the slow first landings.
steps: 200_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  critic_hidden: [256, 256]
  critics: 1
  batch_size: 128
  buffer_size: 80_000
  warmup_steps: 4000
  updates_per_step: 0.7
  n_step: 4
  lr: 5e-4
  critic_lr: 1.5e-3
  lr_schedule: linear
  gamma: 0.995
  tau: 0.04
  target_entropy: -4.0
head:
  smoothing: 0.6
eval:
  every: 50_000
