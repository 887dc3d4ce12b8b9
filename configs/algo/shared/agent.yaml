# @package algo
# Settings that every algorithm has.
lr: 3e-4 # learning rate
lr_schedule: constant # linear or cosine take it to zero over the run
gamma: 0.99 # discount
hidden: [256, 256] # widths of the dense layers after the encoder
activation: relu # a torch.nn class by its name, or any class by its import path
layer_norm: false # after each dense layer
unit_weights: false # keep each hidden unit's incoming weights at length 1; best with layer_norm
residual: false # make each width after the first the inner layer of a residual block
dense: linear # the dense layer's class, named like the activation
init: torch # torch's own initialisation, or orthogonal weights with zero biases
hidden_gain: 1.4142135623730951 # scale of orthogonal hidden layers
noise_hold: 1 # the most steps that a draw of exploration noise lasts; most draws last one
optimizer: adam # adamw, rmsprop and sgd compile too; any other torch.optim class runs eagerly
optimizer_eps: null # its epsilon; null is torch's default
optimizer_options: {} # its other arguments, such as weight_decay
max_grad_norm: null # clips the gradient of each optimiser
