# @package _global_
# For any MuJoCo task: the PPO paper's settings (Schulman et al. 2017), with the usual normalisation.
steps: 1_000_000
env:
  normalize_obs: true
  normalize_reward: true
eval:
  every: 100_000
log:
  every: 4096
algo:
  lr_schedule: linear
