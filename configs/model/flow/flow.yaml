name: flow
hidden: ${model.hidden}
activation: ${model.activation}
layer_norm: false
