# @package _global_
# What the general presets of all off-policy algorithms share.
env:
  normalize_obs: true
  normalize_reward: true
algo:
  max_return: 4.0
  hidden: [128, 128]
  layer_norm: true
  unit_weights: true
  lr: 2e-3
  lr_schedule: cosine
  buffer_size: 1_000_000
  updates_per_step: 0.5
  overlap: true
  n_step: 4
  n_step_lambda: 0.6
  hindsight: auto
  tau: 0.03
  warmup_steps: 1500
  noise_hold: 32
when:
  images:
    algo:
      buffer_size: 200_000
    encoder:
      cnn_features: 256
  # A batch of envs makes steps cheap, so each is replayed less, in larger batches. Several steps
  # in a row let a simulator on the GPU run ahead of the host.
  num_envs>=32:
    algo: {batch_size: 256, updates_per_step: 0.125, update_every: 4, overlap: false}
  num_envs>=256:
    algo: {batch_size: 512, updates_per_step: 0.0156, warmup_steps: 8192}
  num_envs>=2048:
    algo: {batch_size: 2048, updates_per_step: 0.00195, warmup_steps: 32_768}
  num_envs>=16384:
    algo: {batch_size: 8192, updates_per_step: 0.00024, warmup_steps: 262_144, buffer_size: 4_000_000}
