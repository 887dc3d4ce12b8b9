# @package _global_
# For any MuJoCo task: SAC as published (Haarnoja et al. 2018), after a longer random start.
steps: 1_000_000
eval:
  every: 50_000
algo:
  warmup_steps: 10_000
