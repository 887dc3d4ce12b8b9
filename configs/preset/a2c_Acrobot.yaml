# @package _global_
steps: 160_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 16
  lr_schedule: linear
  optimizer: adam
  lr: 2e-3
  max_grad_norm: 0.5
  normalize_advantage: true
  gae_lambda: 0.9
eval:
  every: 80_000
