# @package _global_
# For head=gaussian and head=squashed. The entropy bonus keeps the latter's tanh from saturating.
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
  gamma: 0.95
  gae_lambda: 0.9
  entropy_weight: 0.02
eval:
  every: 50_000
log:
  every: 3200
