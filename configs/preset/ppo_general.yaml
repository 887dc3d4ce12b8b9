# @package _global_
# Any env, untuned: normalised inputs, large steps and held noise. See docs/untuned.md.
env:
  normalize_obs: true
  normalize_reward: true
algo:
  critic_hidden: [128, 128]
  lr: 1e-3
  lr_schedule: linear
  rollout_steps: 1024
  batch_size: 128
  epochs: 8
  gae_lambda: 0.9
when:
  continuous:
    algo:
      noise_hold: 32
  # Held noise on many joints collapses the entropy.
  continuous>=3:
    algo: {noise_hold: 1}
    head: {init_log_std: -0.5}
  # The cost of noise and the size of an update both grow with the joints. Where noise costs more
  # than staying up earns, a body learns to fall over.
  continuous>=6:
    algo: {lr: 5e-4, critic_lr: 1e-3, rollout_steps: 2048, batch_size: 256, gae_lambda: 0.93}
    head: {init_log_std: -1.0}
  discrete:
    algo:
      entropy_weight: 0.005
  images:
    algo: {hidden: [], activation: relu, lr: 5e-4, epochs: 4}
    encoder:
      cnn_features: 256
  # More envs make shorter rollouts, and then larger batches.
  num_envs>=2:
    algo: {rollout_steps: 512}
  num_envs>=4:
    algo: {rollout_steps: 256}
  num_envs>=8:
    algo: {rollout_steps: 128}
  num_envs>=16:
    algo: {rollout_steps: 64}
  num_envs>=64:
    algo: {rollout_steps: 32, batch_size: 512}
  num_envs>=512:
    algo: {rollout_steps: 16, batch_size: 2048, epochs: 4}
  num_envs>=4096:
    algo: {batch_size: 8192}
  num_envs>=32768:
    algo: {batch_size: 32_768}
  # A clone has much to lose, so it learns more slowly than its critic.
  demos:
    algo: {lr: 3e-4, critic_lr: 1e-3}
