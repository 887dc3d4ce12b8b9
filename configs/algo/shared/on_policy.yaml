# @package algo
# Settings that PPO and A2C share.
defaults:
  - agent
  - critic
  - _self_

hidden: [64, 64]
activation: tanh
init: orthogonal
optimizer_eps: 1e-5
max_grad_norm: 0.5

rollout_steps: 2048 # steps of each env between updates
gae_lambda: 0.95 # 0 trusts the critic, 1 trusts the rewards
normalize_advantage: true # within each minibatch
entropy_weight: 0.0 # the bonus for staying random
shared_trunk: auto # one trunk and optimiser for actor and critic; auto shares it for images
critic_outputs: one # per_action learns a value for each discrete action
sequence_length: 16 # steps that a recurrent encoder is trained over
