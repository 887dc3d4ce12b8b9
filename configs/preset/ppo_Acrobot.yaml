# @package _global_
steps: 100_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 64
  batch_size: 512
  lr_schedule: linear
  lr: 3e-3
  gae_lambda: 0.9
  epochs: 8
eval:
  every: 50_000
