# @package _global_
steps: 8000
algo:
  hidden: [64, 64]
  batch_size: 128
  lr_schedule: linear
  lr: 5e-3
  gamma: 0.98
  tau: 0.04
  warmup_steps: 500
head:
  noise: 0.2
eval:
  every: 4000
log:
  every: 500
