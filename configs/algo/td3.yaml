# Twin delayed DDPG: off-policy, for bounded continuous actions.
defaults:
  - shared/q_actor_critic
  - _self_

_target_: rlcli.algos.TD3
lr: 1e-3
hidden: [400, 300]
batch_size: 100
policy_delay: 2
target_noise: 0.2 # standard deviation of the noise on the target's action, where bounds are -1 and 1
target_noise_clip: 0.5 # the most that this noise can be
