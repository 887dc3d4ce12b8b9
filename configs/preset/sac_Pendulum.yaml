# @package _global_
steps: 5000
eval:
  every: 2500
algo:
  hidden: [64, 64]
  batch_size: 128
  lr: 3e-3
  gamma: 0.98
  tau: 0.02
  warmup_steps: 200
