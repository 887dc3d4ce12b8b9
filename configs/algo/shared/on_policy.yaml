# @package algo
# Settings that PPO and A2C share.
defaults:
  - rollout
  - critic
  - _self_

hidden: [64, 64]
activation: tanh
init: orthogonal
optimizer_eps: 1e-5
max_grad_norm: 0.5

normalize_advantage: true # within each minibatch
entropy_weight: 0.0 # the bonus for staying random
shared_trunk: auto # one trunk and optimiser for actor and critic; auto shares it for images
critic_outputs: one # per_action learns a value for each discrete action
