# @package algo
# Settings that DQN and IQN share.
defaults:
  - off_policy
  - _self_

lr: 1e-3
hidden: [128, 128]
batch_size: 64
buffer_size: 100_000
updates_per_step: 0.25
tau: 0.02

double: false # let the online network choose the target's action
epsilon_start: 1.0 # the fraction of random actions at first,
epsilon_end: 0.1 # in the end,
epsilon_steps: 10_000 # and the env steps from one to the other
epsilon_hold: 0.0 # the chance that a step repeats the last one's draw, so random actions come in runs
sequence_length: 16 # steps that a recurrent encoder is trained over
burn_in: 8 # earlier steps that warm up its state
