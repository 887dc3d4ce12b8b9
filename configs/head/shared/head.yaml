# @package head
# Settings that every head has. Its layers are in the style that the algorithm's settings give.
hidden: [] # widths of the head's own dense layers
output_activation: null # after its output layer
gain: 0.01 # scale of its output layer, with algo.init=orthogonal
loss_weight: 1.0 # multiplies its loss
