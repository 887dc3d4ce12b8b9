# @package _global_
# What the general presets of SAC, TQC, TD3 and DDPG share.
defaults:
  - replay
  - _self_

algo:
  critic_hidden: [192, 192]
  batch_size: 128
  policy_delay: 2
