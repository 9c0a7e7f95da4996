name: shared_trunk
hidden: ${model.hidden}
activation: ${model.activation}
init: ${model.init}
layer_norm: true
count: 2
