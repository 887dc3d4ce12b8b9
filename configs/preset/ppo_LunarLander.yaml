# @package _global_
steps: 350_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 256
  batch_size: 256
  lr_schedule: linear
  lr: 1.5e-3
  gamma: 0.997
  gae_lambda: 0.97
  epochs: 8
  entropy_weight: 0.005
eval:
  every: 100_000
