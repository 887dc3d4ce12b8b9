# @package algo
# Settings of algorithms with an actor and a critic.
actor_hidden: null # in place of hidden, for the actor
critic_hidden: null # in place of hidden, for the critic
critic_lr: null # in place of lr, for the critic
critic_layer_norm: false # layer norm in the critic alone
critic_gain: 1.0 # scale of the critic's orthogonal output layer
critic_loss_weight: 0.5 # multiplies its mean squared error
