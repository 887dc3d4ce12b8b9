# @package algo
# Settings of algorithms that learn from rollouts.
defaults:
  - agent
  - _self_

rollout_steps: 2048 # steps of each env between updates
gae_lambda: 0.95 # 0 trusts the critic, 1 trusts the rewards
sequence_length: 16 # steps that a recurrent encoder is trained over
