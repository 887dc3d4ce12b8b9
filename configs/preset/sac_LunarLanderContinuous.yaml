# @package _global_
# Hovering is safe and never lands, and a learned temperature falls too low to get past it. A fixed
# one does, with one optimistic critic, and a small buffer then forgets the slow first landings.
steps: 200_000
env:
  num_envs: 4
algo:
  hidden: [64, 64]
  critic_hidden: [128, 128]
  critics: 1
  batch_size: 128
  buffer_size: 80_000
  warmup_steps: 4000
  updates_per_step: 0.75
  policy_delay: 2
  n_step: 3
  lr: 1e-3
  critic_lr: 2e-3
  lr_schedule: linear
  gamma: 0.995
  tau: 0.03
  temperature: 0.25
  learn_temperature: false
eval:
  every: 50_000
