name: flow
hidden: ${model.hidden}
activation: ${model.activation}
init: ${model.init}
layer_norm: false
