# Implicit quantile networks: off-policy, for discrete actions.
defaults:
  - shared/q_learning
  - _self_

_target_: rlcli.algos.IQN
fractions: 8 # quantiles learned for each transition
target_fractions: 8 # samples of the target return
acting_fractions: 32 # evenly spaced quantiles that an action's score is the mean of
kappa: 1.0 # errors below this are squared in the quantile Huber loss
cvar: 1.0 # act on this worst fraction of outcomes; 1 is risk-neutral
munchausen: 0.0 # the weight of the log-policy bonus; 0.9 as published, 0 is off
munchausen_temperature: 0.03 # of the softmax policy behind that bonus
