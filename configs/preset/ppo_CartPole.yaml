# @package _global_
steps: 25_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 32
  batch_size: 512
  lr_schedule: linear
  lr: 2e-3
  gae_lambda: 0.9
