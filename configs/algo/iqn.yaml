# Implicit quantile networks: off-policy, for discrete actions.
defaults:
  - shared/off_policy
  - _self_

_target_: rlcli.algos.IQN
lr: 1e-3
hidden: [128, 128]
batch_size: 64
buffer_size: 100_000
updates_per_step: 0.25
tau: 0.02
fractions: 8 # quantiles learned for each transition
target_fractions: 8 # samples of the target return
acting_fractions: 32 # evenly spaced quantiles that an action's score is the mean of
kappa: 1.0 # errors below this are squared in the quantile Huber loss
cvar: 1.0 # act on this worst share of outcomes; 1 is risk-neutral
double: false # let the online network choose the target's action
munchausen: 0.0 # the weight of the log-policy bonus; 0.9 as published, 0 is off
munchausen_temperature: 0.03 # of the softmax policy behind that bonus
epsilon_start: 1.0 # the share of random actions at first,
epsilon_end: 0.1 # in the end,
epsilon_steps: 10_000 # and the env steps from one to the other
epsilon_hold: 0.0 # the chance that a step repeats the last one's draw, so random actions come in runs
sequence_length: 16 # steps that a recurrent encoder is trained over
burn_in: 8 # earlier steps that warm up its state
