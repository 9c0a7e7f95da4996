name: one_step
hidden: ${model.hidden}
activation: ${model.activation}
layer_norm: false
