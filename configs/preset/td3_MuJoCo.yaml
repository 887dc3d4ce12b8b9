# @package _global_
# For any MuJoCo task: TD3 as published (Fujimoto et al. 2018), with its longer random start.
steps: 1_000_000
eval:
  every: 50_000
algo:
  warmup_steps: 10_000
