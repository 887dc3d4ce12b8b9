# @package _global_
# It is near its final return by 100,000 steps; the rest removes the rare episodes that get stuck.
steps: 400_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 128
  batch_size: 512
  lr_schedule: linear
  lr: 3e-3
  gae_lambda: 0.85
eval:
  every: 100_000
