# @package _global_
steps: 100_000
env:
  num_envs: 32
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 16
  lr_schedule: linear
  optimizer: adam
  lr: 1e-3
  critic_lr: 3e-3
  max_grad_norm: 0.5
  entropy_weight: 0.0
  normalize_advantage: true
eval:
  every: 50_000
