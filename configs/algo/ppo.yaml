# Proximal policy optimisation: on-policy, for any action space.
defaults:
  - shared/on_policy
  - _self_

_target_: rlcli.algos.PPO
epochs: 10 # passes over each rollout
batch_size: 64 # steps in each minibatch; at most a whole rollout is used
clip_range: 0.2 # how far the probability ratio may stray from 1 and still gain
clip_schedule: constant # linear or cosine take the range to zero over the run
value_clip_range: null # the same for values, in units of the return
target_kl: null # end a rollout's updates once the KL estimate passes 1.5 times this
