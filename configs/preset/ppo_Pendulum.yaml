# @package _global_
# For head=gaussian and head=squashed. The entropy bonus keeps the latter's tanh from saturating.
steps: 180_000
env:
  num_envs: 16
  normalize_obs: true
  normalize_reward: true
algo:
  rollout_steps: 64
  batch_size: 256
  lr_schedule: linear
  lr: 3e-3
  gamma: 0.96
  gae_lambda: 0.9
  epochs: 8
  entropy_weight: 0.01
eval:
  every: 60_000
