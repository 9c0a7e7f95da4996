name: ensemble
hidden: ${model.hidden}
activation: ${model.activation}
layer_norm: true
count: 2
