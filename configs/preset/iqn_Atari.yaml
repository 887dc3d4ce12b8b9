# @package _global_
# For any Atari game: the usual IQN settings (Dabney et al. 2018), with a smoothly moving target.
steps: 10_000_000
env:
  num_envs: 4
eval:
  every: 500_000
checkpoint:
  every: 500_000
log:
  every: 10_000
algo:
  hidden: [] # the CNN ends in a dense layer of 512
  lr: 5e-5
  optimizer_eps: 3.125e-4
  batch_size: 32
  buffer_size: 1_000_000 # 7.1 GB once full
  warmup_steps: 20_000
  updates_per_step: 0.25
  n_step: 3
  tau: 5e-4 # in place of a copy every 2,000 updates
  epsilon_end: 0.01
  epsilon_steps: 250_000
head:
  hidden: [512] # after the fraction's embedding is multiplied in
