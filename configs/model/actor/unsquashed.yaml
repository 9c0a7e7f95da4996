name: deterministic
hidden: ${model.hidden}
activation: ${model.activation}
init: ${model.init}
layer_norm: false
tanh: false
head_gain: 1.0
