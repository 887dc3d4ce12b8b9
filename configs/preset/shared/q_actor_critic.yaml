# @package _global_
# What the general presets of SAC, TQC, TD3 and DDPG share.
defaults:
  - replay
  - _self_

algo:
  critic_hidden: [192, 192]
  batch_size: 128
  policy_delay: 2
  n_step_fade: 100_000
when:
  # Held noise on many joints throws a body over, and it then learns to move lying down.
  continuous>=4:
    algo: {noise_hold: 1}
  num_envs>=32:
    algo: {n_step_fade: null}
  # A clone has much to lose, so it learns more slowly than its critic.
  demos:
    algo: {lr: 2e-4, critic_lr: 2e-3}
