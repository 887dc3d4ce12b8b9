# @package _global_
# An actor that learns more slowly than its critic is less apt to settle on a poor gait, and one
# critic is optimistic where a pair would be wary.
steps: 300_000
env:
  num_envs: 2
algo:
  actor_hidden: [128, 128]
  critics: 1
  batch_size: 128
  lr: 4e-4
  critic_lr: 1.3e-3
  lr_schedule: linear
  gamma: 0.98
  tau: 0.01
  warmup_steps: 10_000
eval:
  every: 50_000
