# @package _global_
# For any Atari game: A3C's settings (Mnih et al. 2016) in their usual synchronous form.
steps: 10_000_000
env:
  num_envs: 16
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
  lr_schedule: linear
  rollout_steps: 5
  max_grad_norm: 0.5
  critic_loss_weight: 0.25
