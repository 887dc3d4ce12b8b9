# @package _global_
steps: 6000
algo:
  hidden: [64, 64]
  batch_size: 128
  lr_schedule: linear
  policy_delay: 2
  lr: 5e-3
  gamma: 0.98
  tau: 0.03
  warmup_steps: 400
  temperature: 0.3
eval:
  every: 3000
log:
  every: 200
