# @package _global_
# Any env, untuned: normalised inputs, and a critic that learns faster than the actor.
env:
  normalize_obs: true
  normalize_reward: true
algo:
  lr: 7e-4
  critic_lr: 2e-3
  lr_schedule: linear
  rollout_steps: 32
  gae_lambda: 0.95
  entropy_weight: 0.001
when:
  continuous:
    algo:
      noise_hold: 32
  continuous>=3:
    algo: {noise_hold: 1}
    head: {init_log_std: -0.5}
  images:
    algo: {hidden: [], activation: relu}
    encoder:
      cnn_features: 256
  num_envs>=8:
    algo: {rollout_steps: 8}
  # A clone has much to lose, so it learns more slowly than its critic.
  demos:
    algo: {lr: 2e-4}
