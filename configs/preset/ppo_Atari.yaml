# @package _global_
# For any Atari game: the settings of the PPO paper (Schulman et al. 2017), as commonly run.
steps: 10_000_000
env:
  num_envs: 8
  life_loss_ends: true
eval:
  every: 500_000
checkpoint:
  every: 500_000
log:
  every: 10_000
algo:
  hidden: [] # the CNN ends in a dense layer of 512
  activation: relu
  lr: 2.5e-4
  lr_schedule: linear
  rollout_steps: 128
  batch_size: 256
  epochs: 4
  clip_range: 0.1
  entropy_weight: 0.01
